"""The results that TorchRec's planner takes. Most are dicts by table name."""

import ast
from typing import Any

from embsim._errors import optional
from embsim._results import Result

_SHARDING_TYPES = {"tw": "table_wise", "rw": "row_wise", "cw": "column_wise"}
_COMPUTE_KERNELS = {"device": "fused", "host": "fused_uvm", "cached": "fused_uvm_caching"}


def _torchrec(module: str) -> Any:
    return optional(f"torchrec.distributed.{module}", "this conversion")


class Curves(Result):
    """What `curve` returns."""

    def offload_stats(self) -> dict[str, Any]:
        """Each table's `EmbeddingOffloadStats`."""
        stats = _torchrec("planner.shard_estimators").EmbeddingOffloadStats
        tensor = optional("torch", "this conversion").tensor
        return {
            table["name"]: stats(
                table["cacheability"],
                table["expected_lookups"],
                tensor(table["mrc_hist_counts"]),
                table["height"],
            )
            for table in self["tables"]
        }

    def cache_params(self, load_factor: float = 0.01) -> dict[str, Any]:
        """`CacheParams` with those. `EmbeddingOffloadScaleupProposer` raises the load factor."""
        params = _torchrec("types").CacheParams
        return {
            name: params(load_factor=load_factor, stats=stats)
            for name, stats in self.offload_stats().items()
        }

    def constraints(self, load_factor: float = 0.01) -> dict[str, Any]:
        """`ParameterConstraints` that put each table behind a cache with those."""
        constraints = _torchrec("planner").ParameterConstraints
        return {
            name: constraints(compute_kernels=[_COMPUTE_KERNELS["cached"]], cache_params=params)
            for name, params in self.cache_params(load_factor).items()
        }


class Plan(Result):
    """What `plan` returns."""

    def fused_params(self) -> dict[str, Any]:
        """For TorchRec's sharder. Without them, it merges the caches that the plan keeps apart."""
        assigned = self["fused_params"].partition("fused_params = ")[2]
        return dict(ast.literal_eval(assigned.splitlines()[0]))

    def cache_params(self) -> dict[str, Any]:
        """The `CacheParams` of the tables that it caches."""
        params = _torchrec("types").CacheParams
        return {
            table["name"]: params(
                load_factor=table["cache_load_factor"],
                prefetch_pipeline=self["prefetch_pipeline"] or None,
            )
            for table in self["tables"]
            if table["placement"] == "cached"
        }

    def constraints(self) -> dict[str, Any]:
        """`ParameterConstraints` with each table's sharding, placement and cache."""
        constraints = _torchrec("planner").ParameterConstraints
        caches = self.cache_params()
        return {
            table["name"]: constraints(
                sharding_types=[_SHARDING_TYPES[table["sharding"]]],
                compute_kernels=[_COMPUTE_KERNELS[table["placement"]]],
                min_partition=table["shard_dim"] if table["sharding"] == "cw" else None,
                cache_params=caches.get(table["name"]),
            )
            for table in self["tables"]
        }

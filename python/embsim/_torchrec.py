"""The results that TorchRec's planner takes. Most are dicts by table name."""

import ast
import math
from typing import Any

from embsim._errors import optional
from embsim._results import Result

_SHARDING_TYPES = {"tw": "table_wise", "rw": "row_wise", "cw": "column_wise"}


def _torchrec(module: str) -> Any:
    return optional(f"torchrec.distributed.{module}", "this conversion")


class Curves(Result):
    """What `curve` returns."""

    def offload_stats(self) -> dict[str, Any]:
        """Gives each table's miss curve as TorchRec's `EmbeddingOffloadStats`."""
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
        """Gives `CacheParams` with the `offload_stats`, for `EmbeddingOffloadScaleupProposer`."""
        params = _torchrec("types").CacheParams
        return {
            name: params(load_factor=load_factor, stats=stats)
            for name, stats in self.offload_stats().items()
        }

    def constraints(self, load_factor: float = 0.01) -> dict[str, Any]:
        """Gives `ParameterConstraints` with the `cache_params` and the trace's pooling factors.

        The planner keeps in HBM what fits there, and puts the other tables behind a cache.
        """
        constraints = _torchrec("planner").ParameterConstraints
        caches = self.cache_params(load_factor)
        return {
            table["name"]: constraints(
                pooling_factors=table["pooling_factors"],
                **_choices_for(table, caches[table["name"]]),
            )
            for table in self["tables"]
        }


def _choices_for(table: dict[str, Any], cache: Any) -> dict[str, Any]:
    if not table["virtual"]:
        return {"compute_kernels": ["dense", "fused", "fused_uvm_caching"], "cache_params": cache}
    # A share of a space of ids is no size. No rank needs more rows than the trace has ids.
    rows = min(cache.load_factor * table["height"], table["cold_misses"])
    return {
        "sharding_types": ["row_wise"],
        "compute_kernels": ["dram_virtual_table"],
        "key_value_params": _l1_cache(max(1, math.ceil(rows * table["row_bytes"] / 2**20))),
    }


def _l1_cache(mib: int | None) -> Any:
    return None if mib is None else _torchrec("types").KeyValueParams(max_l1_cache_size=mib)


class Plan(Result):
    """What `plan` returns."""

    def fused_params(self) -> dict[str, Any]:
        """Gives the sharder's `fused_params`, without which it would merge separate caches."""
        assigned = self["fused_params"].partition("fused_params = ")[2]
        return dict(ast.literal_eval(assigned.splitlines()[0]))

    def cache_params(self) -> dict[str, Any]:
        """Gives the `CacheParams` of the tables that the plan caches."""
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
        """Gives `ParameterConstraints` with each table's sharding, placement and cache."""
        constraints = _torchrec("planner").ParameterConstraints
        caches = self.cache_params()
        return {
            table["name"]: constraints(
                sharding_types=[_SHARDING_TYPES[table["sharding"]]],
                compute_kernels=[table["compute_kernel"]],
                pooling_factors=table["pooling_factors"],
                key_value_params=_l1_cache(table["max_l1_cache_size"]),
                min_partition=table["shard_dim"] if table["sharding"] == "cw" else None,
                cache_params=caches.get(table["name"]),
            )
            for table in self["tables"]
        }

"""Converts plans and curves for TorchRec, and TorchRec's plans for embsim."""

import ast
import math
from collections.abc import Container, Iterable, Iterator
from typing import Any

from embsim._errors import Error, optional
from embsim._results import Result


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
    mib = max(1, math.ceil(rows * table["row_bytes"] / 2**20))
    return {
        "sharding_types": ["row_wise"],
        "compute_kernels": ["dram_virtual_table"],
        "key_value_params": _torchrec("types").KeyValueParams(max_l1_cache_size=mib),
    }


class Plan(Result):
    """What `plan` returns. Its methods run the code that it prints, and so agree with that."""

    def sharding_plan(
        self, model: Any, sharders: Iterable[Any] | None = None, *, device: Any = "cuda"
    ) -> Any:
        """Gives the `ShardingPlan` of `model`'s embedding modules, for `DistributedModelParallel`.

        It needs no GPU and no process group. `device` is the kind of device that the job will run
        on, and `sharders` are needed only for modules that TorchRec has no default sharder for.
        """
        torchrec = _torchrec("sharding_plan")
        generators = self._printed()["per_param_sharding"]
        by_type = {own.module_type: own for own in sharders or torchrec.get_default_sharders()}
        plans = {}
        for path, module in _outermost(model, by_type):
            sharder = by_type[type(module)]
            tables = sharder.shardable_parameters(module)
            for name, table in tables.items():
                self._require_table(name, tuple(table.shape))
            plans[path] = torchrec.construct_module_sharding_plan(
                module,
                {name: generators[name] for name in tables},
                sharder,
                local_size=self["ranks_per_host"],
                world_size=self["ranks"],
                device_type=optional("torch", "this conversion").device(device).type,
            )
            _require_types(plans[path], module, sharder)
        if not plans:
            hint = "pass the model before it is sharded, and `sharders` for modules of your own"
            raise Error("model", "has no embedding module that TorchRec can shard", hint)
        return _torchrec("types").ShardingPlan(plans)

    def sharders(self, **fused_params: Any) -> list[Any]:
        """Gives sharders with the plan's `fused_params`, optimizer and codecs.

        Keywords are added to the `fused_params`, and replace those of the plan.
        """
        settings = (self._printed()["fused_params"] | fused_params, self.qcomm_codecs_registry())
        bags = _torchrec("embeddingbag").EmbeddingBagCollectionSharder(*settings)
        sequences = _torchrec("embedding").EmbeddingCollectionSharder(*settings)
        return [
            bags,
            sequences,
            _torchrec("fp_embeddingbag").FeatureProcessedEmbeddingBagCollectionSharder(bags),
            _torchrec("mc_embeddingbag").ManagedCollisionEmbeddingBagCollectionSharder(bags),
            _torchrec("mc_embedding").ManagedCollisionEmbeddingCollectionSharder(sequences),
        ]

    def fused_params(self) -> dict[str, Any]:
        """Gives the sharder's `fused_params` for the caches. They leave the optimizer to you."""
        assigned = self["fused_params"].partition("fused_params = ")[2]
        return dict(ast.literal_eval(assigned.splitlines()[0]))

    def qcomm_codecs_registry(self) -> Any:
        """Gives the sharder's codecs for the plan's `comm_dtype`, or None if that is fp32."""
        return self._printed().get("qcomm_codecs_registry")

    def cache_params(self) -> dict[str, Any]:
        """Gives the `CacheParams` of the tables whose caches are sized by a load factor."""
        params = {name: own.cache_params for name, own in self.constraints().items()}
        return {name: own for name, own in params.items() if own}

    def constraints(self) -> dict[str, Any]:
        """Gives `ParameterConstraints` with each table's sharding type, kernel and cache.

        TorchRec's planner chooses the ranks anew, and counts memory in its own way, so it may
        refuse them. `sharding_plan` does not go through that planner.
        """
        return dict(self._printed()["constraints"])

    def _printed(self) -> dict[str, Any]:
        _torchrec("planner")  # This says what to install, if TorchRec is missing.
        names: dict[str, Any] = {}
        exec(self["fused_params"], names)
        return names

    def _require_table(self, name: str, shape: tuple[int, ...]) -> None:
        planned = {table["name"]: (table["rows"], table["dim"]) for table in self["tables"]}
        if name not in planned:
            hint = f"the trace must name its tables as the model does; it has {', '.join(planned)}"
            raise Error(f"table {name!r}", "is in the model, but not in the plan", hint)
        if shape != planned[name]:
            cause = f"has the shape {shape}, but was planned as {planned[name]}"
            hint = "record this model, or import its ids with `tables`, giving its rows and dim"
            raise Error(f"table {name!r}", cause, hint)


def _outermost(module: Any, kinds: Container[type], path: str = "") -> Iterator[tuple[str, Any]]:
    """Finds the modules of these kinds, with their paths, but not those that they wrap."""
    if type(module) in kinds:
        yield path, module
        return
    for name, child in module.named_children():
        yield from _outermost(child, kinds, f"{path}.{name}" if path else name)


def _require_types(plan: Any, module: Any, sharder: Any) -> None:
    for name, table in plan.items():
        if table.sharding_type not in sharder.sharding_types("cuda"):
            cause = f"is {table.sharding_type}, which {type(module).__name__} does not allow"
            hint = "the trace must give the table's `pooling` and `module`, as a recording does"
            raise Error(f"table {name!r}", cause, hint)


def without_plan_classes(value: Any) -> Any:
    """Opens a TorchRec `ShardingPlan` or `ParameterSharding` into a dict, and keeps anything else.

    The keys are those of TorchRec's own JSON, with the settings of the cache added.
    """
    if hasattr(value, "get_plan_for_module"):
        return value.plan
    if not hasattr(value, "sharding_spec"):
        return value
    shards = getattr(value.sharding_spec, "shards", [])
    return _members(value, "sharding_type", "compute_kernel", "ranks") | {
        "shards": [
            _members(shard, "shard_offsets", "shard_sizes") | {"placement": str(shard.placement)}
            for shard in shards
        ],
        "cache_params": _members(value.cache_params, "load_factor", "prefetch_pipeline"),
        "key_value_params": _members(
            getattr(value, "key_value_params", None), "max_l1_cache_size", "l2_cache_size"
        ),
    }


def _members(value: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(value, name, None) for name in names}

"""TorchRec's table configs, as the dicts that describe a trace's tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from embsim._errors import Error
from embsim.settings import Table


class EmbeddingConfig(Protocol):
    """What embsim asks of TorchRec's `EmbeddingBagConfig` or `EmbeddingConfig`."""

    name: str
    num_embeddings: int
    embedding_dim: int
    feature_names: list[str]


class Model(Protocol):
    """A `torch.nn.Module` with TorchRec's collections in it."""

    def modules(self) -> Iterator[Any]: ...


Tables: TypeAlias = Sequence[EmbeddingConfig | Table] | Model


def table_dicts(tables: Tables) -> list[dict[str, Any]]:
    """Gives a dict for each table, with the `features` that read it and its mode of `ids`."""
    found = _in_model(tables) if hasattr(tables, "modules") else [_as_dict(t) for t in tables]
    if not found:
        raise Error("tables", "has no table", "give TorchRec's configs, or a model not yet sharded")
    for table in found:
        # Every 64-bit id is a key of a virtual or managed-collision table, -1 too.
        takes_raw_ids = table.get("module", "dense") != "dense" and table.get("rows")
        table.setdefault("ids", "modulo" if takes_raw_ids else "checked")
    return found


def _in_model(model: Any) -> list[dict[str, Any]]:
    tables: dict[str, dict[str, Any]] = {}
    maps: dict[str, Any] = {}
    weighted: dict[str, bool] = {}
    for module in model.modules():
        maps |= getattr(module, "_managed_collision_modules", {}).items()
        for getter in ("embedding_bag_configs", "embedding_configs"):
            if callable(configs := getattr(module, getter, None)):
                tables |= {config.name: _as_dict(config) for config in configs()}
                if callable(is_weighted := getattr(module, "is_weighted", None)):
                    weighted |= {config.name: is_weighted() for config in configs()}
    for name, table in tables.items():
        table["weighted"] = False if table["pooling"] == "none" else weighted.get(name)
    for name, remapper in maps.items():
        tables[name]["module"] = "hash" if "Hash" in type(remapper).__name__ else "mch"
        tables[name]["buckets"] = remapper.buckets()
    return list(tables.values())


def _as_dict(table: Any) -> dict[str, Any]:
    if isinstance(table, Mapping):
        return {"features": [table.get("name")], **table}
    if not hasattr(table, "feature_names"):
        raise Error("tables", f"has a {type(table).__name__}", "give TorchRec's configs, or dicts")
    return {
        "name": table.name,
        "features": table.feature_names or [table.name],
        "rows": table.num_embeddings,
        "dim": table.embedding_dim,
        "dtype": table.data_type.name.lower(),
        "pooling": table.pooling.name.lower() if hasattr(table, "pooling") else "none",
        "module": "kv" if getattr(table, "use_virtual_table", False) else "dense",
        "buckets": getattr(table, "total_num_buckets", None),
    }

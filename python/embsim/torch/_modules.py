"""A class for each of embsim's modules. Their `options` are those of the class of the same name."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import torch

from embsim import _modules, _native
from embsim._arrays import to_tensor
from embsim._batch import Batch
from embsim._calls import call, stream
from embsim._configs import EmbeddingConfig, table_dicts
from embsim._errors import Caution, Error
from embsim.settings import Path, Table
from embsim.torch._collection import Collection, ReadOnlyLookup
from embsim.torch._trained import State, Trained

Tables: TypeAlias = Sequence[EmbeddingConfig | Table]
Device: TypeAlias = torch.device | str | None

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class TableBatchedEmbedding(Trained):
    """Dense tables. If `cache` is given, they lie on the host behind that cache.

    Its `state_dict` has the keys of TorchRec's collection, and so that collection's can be loaded.
    """

    def __init__(
        self, tables: Tables, is_weighted: bool = False, device: Device = None, **options: Any
    ) -> None:
        dicts = _completed(tables, "dense", placement=_placement(options))
        super().__init__(dicts, tables, is_weighted, device, options)
        for table, config in zip(dicts, tables, strict=True):
            if (init_fn := getattr(config, "init_fn", None)) is not None:
                weights = torch.empty(table["rows"], table["dim"], dtype=_DTYPES[table["dtype"]])
                init_fn(weights)
                self.unwrap(table["name"]).set_table(table["name"], weights)

    def _make_part(self, tables: Any, options: dict[str, Any]) -> Any:
        return _modules.TableBatchedEmbedding(tables, **options)

    def _key(self, table: dict[str, Any], array: str) -> str:
        return f"{'embedding_bags' if self._is_pooled else 'embeddings'}.{table['name']}.{array}"

    def _widths(self, table: dict[str, Any]) -> dict[str, int]:
        """Gives the width of each of a table's arrays, the weights first."""
        widths = call(_native.state_widths, stream({}), optimizer=self._optimizer, dim=table["dim"])
        return {"weight": table["dim"]} | {key: width for key, width in widths.items() if width}

    def _table_state(self) -> State:
        state = {}
        for table in self._tables:
            arrays = self.unwrap(table["name"]).table(table["name"])
            for name, array in {"weight": arrays.pop("weights"), **arrays}.items():
                state[self._key(table, name)] = to_tensor(array)
        return state | {"step": torch.tensor(self.step)}

    def _keys_wanted(self, state: State) -> list[str]:
        keys = [self._key(table, array) for table in self._tables for array in self._widths(table)]
        weights = [self._key(table, "weight") for table in self._tables]
        whole = [*keys, "step", "learning_rate"]
        return whole if state.keys() & (set(whole) - set(weights)) else weights

    def _restore_tables(self, state: State) -> None:
        """A table that comes without its optimizer's state starts that state afresh."""
        given = [table for table in self._tables if self._key(table, "weight") in state]
        for table in given:
            for array, width in self._widths(table).items():
                key, shape = self._key(table, array), (table["rows"], width)
                if key in state and state[key].shape != shape:
                    raise Error(key, f"has the shape {tuple(state[key].shape)}, not {shape}")
        for table in given:
            arrays = [
                state.get(self._key(table, array), torch.zeros(()))
                .to("cpu", _DTYPES[table["dtype"] if array == "weight" else "fp32"])
                .expand(table["rows"], width)
                for array, width in self._widths(table).items()
            ]
            self.unwrap(table["name"]).set_table(table["name"], *arrays)
        if "step" in state or len(given) == len(self._tables):
            for part in self._parts.values():
                part.step = int(state.get("step", 0))


class KeyValueEmbedding(Trained):
    """Tables in which every 64-bit id is a key, whose row appears on first use."""

    def __init__(
        self,
        tables: Tables,
        is_weighted: bool = False,
        device: Device = None,
        *,
        clock: Callable[[], float] | None = None,
        **options: Any,
    ) -> None:
        policies = (getattr(table, "virtual_table_eviction_policy", None) for table in tables)
        if "eviction" not in options and any(policies):
            message = "a config's virtual_table_eviction_policy is not used: give `eviction`"
            warnings.warn(message, Caution, stacklevel=2)
        options["clock"] = clock
        super().__init__(_completed(tables, "kv"), tables, is_weighted, device, options)

    def _make_part(self, tables: Any, options: dict[str, Any]) -> Any:
        return _modules.KeyValueEmbedding(tables, **options)


class ManagedCollisionEmbedding(Trained):
    """Tables for whose rows raw ids compete. `module` is the map of those that name none."""

    def __init__(
        self,
        tables: Tables,
        is_weighted: bool = False,
        device: Device = None,
        *,
        module: Literal["mch", "hash"] = "mch",
        clock: Callable[[], float] | None = None,
        **options: Any,
    ) -> None:
        options["clock"] = clock
        dicts = _completed(tables, module, placement=_placement(options))
        super().__init__(dicts, tables, is_weighted, device, options)

    def _make_part(self, tables: Any, options: dict[str, Any]) -> Any:
        if len(collision := options.get("collision") or []) == len(self._tables):
            own = [collision[self._tables.index(table)] for table in tables]
            options = options | {"collision": own}
        return _modules.ManagedCollisionEmbedding(tables, **options)


class QuantizedCollection(Collection):
    """Serves the tables of a checkpoint, quantised. Its `state_dict` is empty."""

    def __init__(
        self, checkpoint: Path, is_weighted: bool = False, device: Device = None, **options: Any
    ) -> None:
        super().__init__(is_weighted, device, options)
        self._checkpoint = checkpoint
        self._build(self._device)
        (part,) = self._parts.values()
        self._tables = _completed(part._tables, "dense")
        self._name_features(self._tables)

    def _make_parts(self, options: dict[str, Any]) -> dict[str, Any]:
        part = _modules.QuantizedCollection(self._checkpoint, **options)
        return {part._tables[0]["pooling"]: part}

    def _look_up(self, part: Any, batch: Batch) -> torch.Tensor:
        return ReadOnlyLookup.apply(lambda: part.forward(batch), batch.per_sample_weights)


def _placement(options: dict[str, Any]) -> str:
    return "device" if options.get("cache") is None else "cached"


def _completed(tables: Tables, module: str, **defaults: str) -> list[dict[str, Any]]:
    """Gives a dict for each table, with every key that the PyTorch modules read."""
    if not isinstance(tables, Sequence):
        hint = "give a list of configs, such as a collection's embedding_bag_configs()"
        raise Error("tables", f"is a {type(tables).__name__}", hint)
    usual: dict[str, Any] = {"rows": 0, "dim": 128, "dtype": "fp32", "pooling": "sum", **defaults}
    dicts = [usual | table for table in table_dicts(tables)]
    for table, given in zip(dicts, tables, strict=True):
        if not table.get("name"):
            raise Error("tables", "has one without a name", "give each table its own name")
        keys = table["features"] or table["name"]
        table["features"] = [keys] if isinstance(keys, str) else list(keys)
        table["module"] = given.get("module", module) if isinstance(given, dict) else module
    return dicts

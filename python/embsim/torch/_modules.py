"""A class for each of embsim's modules. Their `options` are those of the class of the same name."""

import functools
import hashlib
import pathlib
import time
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import torch

from embsim import _modules, _native
from embsim._arrays import Output, to_tensor
from embsim._batch import Batch
from embsim._calls import call, stream
from embsim._configs import EmbeddingConfig, table_dicts
from embsim._errors import Caution, Error
from embsim.settings import Path, Table
from embsim.torch._collection import Collection
from embsim.torch._eviction import eviction_of
from embsim.torch._options import make_in_own_folder
from embsim.torch._trained import State, Trained

Tables: TypeAlias = Sequence[EmbeddingConfig | Table]
Device: TypeAlias = torch.device | str | None

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_TRIGGERS = ("every_steps", "max_rows", "max_bytes", "min_free_bytes")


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

    def _arrays(self, table: dict[str, Any]) -> State:
        arrays = self.unwrap(table["name"]).table(table["name"])
        arrays = {"weight": arrays.pop("weights"), **arrays}
        return {name: to_tensor(array) for name, array in arrays.items()}

    def _set_arrays(self, table: dict[str, Any], given: State) -> None:
        """Replaces all of a table's arrays. Those that are not given become zeros."""
        arrays = [
            given.get(array, torch.zeros((), device="cpu"))
            .to("cpu", _DTYPES[table["dtype"] if array == "weight" else "fp32"])
            .expand(table["rows"], width)
            for array, width in self._widths(table).items()
        ]
        self.unwrap(table["name"]).set_table(table["name"], *arrays)

    def _table_state(self) -> State:
        state = {
            self._key(table, name): array
            for table in self._tables
            for name, array in self._arrays(table).items()
        }
        return state | {"step": torch.tensor(self.step)}

    def _keys_wanted(self, state: State) -> list[str]:
        keys = [self._key(table, array) for table in self._tables for array in self._widths(table)]
        weights = [self._key(table, "weight") for table in self._tables]
        whole = [*keys, "step", "learning_rate"]
        return whole if state.keys() & (set(whole) - set(weights)) else weights

    def _restore_tables(self, state: State) -> None:
        """Weights that come without their optimizer's state start that state afresh."""
        for table in self._tables:
            for array, width in self._widths(table).items():
                key, shape = self._key(table, array), (table["rows"], width)
                if key in state and state[key].shape != shape:
                    raise Error(key, f"has the shape {tuple(state[key].shape)}, not {shape}")
        for table in self._tables:
            keys = {array: self._key(table, array) for array in self._widths(table)}
            if given := {array: state[key] for array, key in keys.items() if key in state}:
                self._set_arrays(table, given if "weight" in given else self._arrays(table) | given)
        if "step" in state or all(self._key(table, "weight") in state for table in self._tables):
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
        dicts, eviction = _completed(tables, "kv"), options.get("eviction") or {}
        self._clock = clock
        self._policies: dict[str, dict[str, Any]] = {}
        """By table, the eviction that its config asks for, unless `eviction` has a rule."""
        if isinstance(eviction, Mapping) and "rule" not in eviction:
            self._policies = {
                table["name"]: policy
                for table, config in zip(dicts, tables, strict=True)
                if (policy := eviction_of(config))
            }
        for name, policy in self._policies.items():
            if not any((policy | dict(eviction)).get(key) for key in _TRIGGERS):
                message = (
                    f"table {name!r} evicts only when you call `evict`: give its policy a "
                    "training_id_eviction_trigger_count, or give eviction={'every_steps': N}"
                )
                warnings.warn(message, Caution, stacklevel=2)
        super().__init__(dicts, tables, is_weighted, device, options)

    def _kind_of(self, table: dict[str, Any]) -> Hashable:
        evicts_alone = table["name"] if table["name"] in self._policies else None
        return table["pooling"], table["dim"], table["dtype"], evicts_alone

    def _make_part(self, tables: Any, options: dict[str, Any]) -> Any:
        options = options | {"clock": self._clock}
        if policy := self._policies.get(tables[0]["name"]):
            options["eviction"] = policy | (options.get("eviction") or {})
            options["clock"] = self._clock or (time.time if "ttl" in policy else None)
        elif self._policies:
            options.pop("eviction", None)
        if options.get("folder"):
            return make_in_own_folder(
                functools.partial(_modules.KeyValueEmbedding, tables), options
            )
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
        self._clock = clock
        dicts = _completed(tables, module, placement=_placement(options))
        super().__init__(dicts, tables, is_weighted, device, options)

    def _make_part(self, tables: Any, options: dict[str, Any]) -> Any:
        return _modules.ManagedCollisionEmbedding(tables, clock=self._clock, **options)


class QuantizedCollection(Collection):
    """Serves the tables of a checkpoint, quantised. Its `state_dict` is empty."""

    def __init__(
        self, checkpoint: Path, is_weighted: bool = False, device: Device = None, **options: Any
    ) -> None:
        tables = _completed(_modules.served_tables(checkpoint, options), "dense")
        self._checkpoint = pathlib.Path(checkpoint).absolute()
        self._digest: bytes | None = None
        super().__init__(tables, tables, is_weighted, device, options)

    def _kind_of(self, table: dict[str, Any]) -> Hashable:
        return table["pooling"], table["dim"] if table["pooling"] == "none" else None

    def _build(self, device: torch.device) -> None:
        digest = _digest_of(self._checkpoint)
        if self._digest not in (None, digest):
            cause = "has changed or gone, and a copy of the module would be made from it"
            raise Error(str(self._checkpoint), cause, "keep the file, or make a new module")
        super()._build(device)
        self._digest = digest

    def _make_part(self, tables: Any, options: dict[str, Any]) -> Any:
        options = options | {"tables": [table["name"] for table in tables]}
        return _modules.QuantizedCollection(self._checkpoint, **options)

    def _read(self, part: _modules.QuantizedCollection, batch: Batch) -> Output:
        return part.forward(batch)


def _digest_of(path: pathlib.Path) -> bytes | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _placement(options: dict[str, Any]) -> str:
    return "device" if options.get("cache") is None else "cached"


def _completed(tables: Tables, module: str, **defaults: str) -> list[dict[str, Any]]:
    """Gives a dict for each table, with every key that the PyTorch modules read."""
    if not isinstance(tables, Sequence):
        hint = "give a list of configs, such as a collection's embedding_bag_configs()"
        raise Error("tables", f"is a {type(tables).__name__}", hint)
    dicts = [_modules.TABLE_DEFAULTS | defaults | table for table in table_dicts(tables)]
    for table, given in zip(dicts, tables, strict=True):
        if not table.get("name"):
            raise Error("tables", "has one without a name", "give each table its own name")
        keys = table["features"] or table["name"]
        table["features"] = [keys] if isinstance(keys, str) else list(keys)
        table["module"] = given.get("module", module) if isinstance(given, dict) else module
    return dicts

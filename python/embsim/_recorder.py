"""Writing a trace from a running job."""

import collections
import dataclasses
import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from embsim import _native
from embsim._arrays import Array, on_host, take, view
from embsim._batch import Batch, BatchLike, require_shape, settled
from embsim._errors import Caution, Error
from embsim.ops import permute_features
from embsim.settings import Path, RecordedTable


class EmbeddingConfig(Protocol):
    """What embsim asks of TorchRec's `EmbeddingBagConfig` or `EmbeddingConfig`."""

    name: str
    num_embeddings: int
    embedding_dim: int
    feature_names: list[str]


class Recorder:
    """Writes the batches that it is handed as a trace, which appears when it is closed.

    `tables` are TorchRec's configs, or dicts. Keys that none of them reads are left out. Without
    them each key is a table, whose height is inferred. The first batch decides whether the trace
    has variable batch sizes, weights, labels, timestamps and dense features.
    """

    def __init__(
        self, path: Path, tables: Sequence[EmbeddingConfig | RecordedTable] | None = None
    ) -> None:
        self._path = os.path.abspath(path)
        self._tables = None if tables is None else [_as_dict(table) for table in tables]
        self._keys: list[str] = []
        self._vbe_ranks = 0
        self._dense_features = 0
        self._folding_keys: list[str] = []
        self._writer: Any = None
        self._is_open = True
        self._turn = threading.Lock()
        self.batches = 0
        if not os.access(os.path.dirname(self._path), os.W_OK):
            raise Error(os.fspath(path), "is not in a folder that can be written")

    def record(
        self,
        batch: BatchLike,
        *,
        labels: ArrayLike | None = None,
        timestamps: ArrayLike | None = None,
        dense: ArrayLike | None = None,
    ) -> None:
        """Tensors may be on a GPU. A batch that is refused leaves the others as they are."""
        with self._turn:
            if not self._is_open:
                raise Error(self._path, "has been closed")
            try:
                self._append(_on_host(batch, labels=labels, timestamps=timestamps, dense=dense))
            except Error as error:
                raise Error(f"batch {self.batches}: {error.place}", *error.args[1:]) from None
            self.batches += 1

    def close(self) -> None:
        with self._turn:
            was_open, self._is_open = self._is_open, False
            writer, self._writer = self._writer, None
            if self.batches == 0 and was_open:
                raise Error(self._path, "was handed no batch, so there is no trace")
            if was_open:
                writer.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        """What was recorded before an exception is kept."""
        if failure is None or self.batches > 0:
            self.close()

    def __fspath__(self) -> str:
        return self._path

    def _append(self, batch: Batch) -> None:
        if batch.keys is None:
            if self._tables is None:
                raise Error("keys", "are missing", "name the batch's features, or give `tables`")
            keys = [key for table in self._tables for key in table["features"]]
            batch = dataclasses.replace(batch, keys=keys)
        batch = settled(batch)
        if self.batches == 0:
            self._start(batch)
        self._warn_of_surprises(batch)
        batch = _in_vbe_ranks(_select(batch, self._keys), self._vbe_ranks)
        samples = _samples(batch)
        if batch.dense is not None and view(batch.dense, "dense").ndim == 2:
            require_shape(batch.dense, (samples, self._dense_features), "dense")
        self._writer.append(
            batch=batch,
            samples=samples,
            labels=batch.labels,
            timestamps=batch.timestamps,
            dense=batch.dense,
        )

    def _warn_of_surprises(self, batch: Batch) -> None:
        if self._tables is None and (new := sorted(set(batch.keys or ()) - set(self._keys))):
            message = f"{', '.join(new)} will be left out, since the first batch had no such key"
            warnings.warn(message, Caution, stacklevel=4)
        if not self._folding_keys or -1 not in view(batch.indices, "indices"):
            return
        if -1 in view(_select(batch, self._folding_keys).indices, "indices"):
            message = (
                f"batch {self.batches} has the id -1, which is folded into a table's last row; "
                'if it means a pruned id, give the table "ids": "identity"'
            )
            self._folding_keys = []
            warnings.warn(message, Caution, stacklevel=4)

    def _start(self, batch: Batch) -> None:
        tables = self._tables or [{"name": key, "features": [key]} for key in batch.keys or ()]
        readers = [(key, t) for t, table in enumerate(tables) for key in table["features"]]
        self._keys = [key for key, _ in readers]
        uses = collections.Counter(self._keys)
        sizes = batch.batch_size_per_feature_per_rank
        self._vbe_ranks = 0 if sizes is None else len(sizes[0])
        dense = None if batch.dense is None else view(batch.dense, "dense")
        self._dense_features = 0 if dense is None else int(np.prod(dense.shape[1:]))
        specs = [_spec(table, batch) for table in tables]
        self._folding_keys = [
            key for key, t in readers if specs[t]["ids"] == "modulo" and "ids" not in tables[t]
        ]
        schema = {
            "tables": specs,
            "features": [
                # TorchRec's name for a key that several tables read.
                {"name": key if uses[key] == 1 else f"{key}@{tables[t]['name']}", "table": t}
                for key, t in readers
            ],
            "vbe_ranks": self._vbe_ranks,
            "has_weights": batch.per_sample_weights is not None,
            "has_labels": batch.labels is not None,
            "has_timestamps": batch.timestamps is not None,
            "dense_features": self._dense_features,
        }
        self._writer = _native.TraceWriter(self._path, schema)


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
    }


def _spec(table: dict[str, Any], first: Batch) -> dict[str, Any]:
    """Ids become rows by the rules of an import."""
    ids = view(_select(first, table["features"]).indices, "indices")
    are_rows = ids.size == 0 or (ids.min() >= -1 and ids.max() < (table.get("rows") or 2**62))
    if table.get("rows"):
        mode = "identity" if are_rows and -1 in ids else "modulo"
    else:
        mode = "identity" if are_rows else "dense"
    spec = {"ids": mode, **table}
    del spec["features"]
    return spec


def _on_host(given: BatchLike, **more: ArrayLike | None) -> Batch:
    batch = given if isinstance(given, Batch) else Batch.of(given)
    fields = {name: on_host(value) for name, value in vars(batch).items()}
    fields |= {name: on_host(value) for name, value in more.items() if value is not None}
    for name in ("per_sample_weights", "labels", "dense"):
        if fields[name] is not None:
            fields[name] = _as_floats(fields[name], name)
    if fields["timestamps"] is not None:
        fields["timestamps"] = _as_seconds(fields["timestamps"])
    return Batch(**fields)


def _as_seconds(times: ArrayLike) -> ArrayLike:
    array = times if isinstance(times, np.ndarray) else view(times, "timestamps")
    if array.dtype.kind not in "fM":
        return times
    if not np.isfinite(array).all():
        raise Error("timestamps", "has one that is missing or infinite")
    whole = array.astype("datetime64[s]") if array.dtype.kind == "M" else np.floor(array)
    return np.asarray(whole, np.int64)


def _as_floats(value: ArrayLike, name: str) -> Array:
    try:
        return view(value, name).astype(np.float32, copy=False)
    except (TypeError, ValueError) as error:
        raise Error(name, f"are not numbers: {error}") from error


def _select(batch: Batch, keys: list[str]) -> Batch:
    present = list(batch.keys or ())
    if missing := [key for key in keys if key not in present]:
        raise Error("keys", f"lack {missing[0]!r}", f"the batch has {', '.join(present)}")
    if present == keys:
        return batch
    return permute_features(batch, [present.index(key) for key in keys], threads=1)


def _bags_per_feature(batch: Batch) -> int:
    return (take(batch.offsets, "offsets", ["int64", "int32"]).size - 1) // (batch.features or 1)


def _in_vbe_ranks(batch: Batch, ranks: int) -> Batch:
    sizes = batch.batch_size_per_feature_per_rank
    if sizes is None and ranks == 1:
        sizes = [[_bags_per_feature(batch)]] * (batch.features or 0)
    if ranks != (0 if sizes is None else len(sizes[0])):
        first = f"variable ones of {ranks} ranks" if ranks else "fixed ones"
        raise Error("batch sizes", f"differ in kind from the first batch's, which were {first}")
    return dataclasses.replace(batch, batch_size_per_feature_per_rank=sizes)


def _samples(batch: Batch) -> int:
    sizes = batch.batch_size_per_feature_per_rank
    if sizes is None:
        return _bags_per_feature(batch)
    if batch.inverse_indices is not None:
        return int(view(batch.inverse_indices, "inverse_indices").shape[-1])
    for by_sample in (batch.labels, batch.timestamps, batch.dense):
        if by_sample is not None:
            return len(np.atleast_1d(view(by_sample, "labels")))
    return max(sum(by_rank) for by_rank in sizes)

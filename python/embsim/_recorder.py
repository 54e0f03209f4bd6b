"""Writing a trace from a running job."""

import collections
import dataclasses
import errno
import hashlib
import os
import sys
import threading
import uuid
import warnings
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from embsim import _native
from embsim._arrays import FP32, INT64, Array, exposed, on_host, view
from embsim._batch import Batch, BatchLike, jagged, joined, normalized, require_shape
from embsim._calls import call, plain
from embsim._configs import Tables, table_dicts
from embsim._errors import Caution, Error
from embsim.ops import permute_features
from embsim.settings import Path

# Launchers give these one value on all of a job's ranks, and mostly another in the next job.
_JOB_VARIABLES = (
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT",
    "MASTER_PORT",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "PMIX_NAMESPACE",
)
_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
_IN_A_WORKER = "record in the training loop, where batches come in the order that they are trained"

_opened: collections.Counter[tuple[str, int, int]] = collections.Counter()
"""By path, rank and world size, the recorders so far. The ranks' n-th ones belong together."""


class Recorder:
    """Writes the batches that it is handed as a trace, which can be read however the job ends.

    In a distributed job, every rank gives the same `path`, and the trace has the global batches.
    `rank` and `world_size` come from `torch.distributed` or the launcher, unless they are given.

    `tables` are TorchRec's configs, a model that has such, or dicts. Keys that none of them reads
    are left out. Without them each key is a table, whose height is inferred. The first batch
    decides whether the trace has weights, labels, timestamps and dense features.

    What cannot be recorded gets a warning and does not stop your job, unless `strict` is set.
    """

    def __init__(
        self,
        path: Path,
        tables: Tables | None = None,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        overwrite: bool = False,
        strict: bool = False,
    ) -> None:
        self._path = os.path.abspath(path)
        data = sys.modules.get("torch.utils.data")
        if data is not None and data.get_worker_info() is not None:
            raise Error(self._path, "cannot be recorded in a DataLoader's worker", _IN_A_WORKER)
        self.rank, self.world_size = _place_in_job(rank, world_size)
        self.batches = 0
        """The number of batches that have been stored."""
        self.skipped = 0
        """The number of batches that could not be stored. Each cause gets one warning."""

        self._tables = None if tables is None else table_dicts(tables)
        self._keys: list[str] = []
        self._dense_features = 0
        self._process = os.getpid()
        self._turn = threading.RLock()  # A signal's handler may call `close` during `record`.
        self._has_stopped = False
        self._strict = strict
        self._warned_of: set[str] = set()
        own = (self._path, self.rank, self.world_size)
        job = _job_name(self.world_size, _opened[own])
        self._share: Any = None
        try:
            self._share = _native.Recorder(plain(path), self.rank, self.world_size, job, overwrite)
        except Error as error:
            if strict or not error.cause.endswith(_NO_ROOM):
                raise
            self._has_stopped = True
            self._warn("empty", f"nothing will be recorded: {error}")
        _opened[own] += 1
        self._close = weakref.finalize(self, _close, self._share, self._process, self._turn)
        if self._tables is not None and not self._has_stopped:
            try:
                call(self._share.describe, **_schema(self._tables))
            except Error:
                self._close()
                raise

    def record(
        self,
        batch: BatchLike | Sequence[BatchLike],
        *,
        labels: ArrayLike | None = None,
        timestamps: ArrayLike | None = None,
        dense: ArrayLike | None = None,
    ) -> None:
        """Stores a batch, whose tensors may be on a GPU, or else skips it with a warning.

        A list of batches is one step, such as the inputs of an unweighted and a weighted
        collection. They are joined by key, and ids that have no weights get weights of 1.
        """
        if os.getpid() != self._process:
            cause = "cannot be recorded in a worker or other child of the process that opened it"
            raise Error(self._path, cause, _IN_A_WORKER)
        with self._turn:
            if not self._close.alive:
                self._warn("closed", "the recorder is closed, so later batches are left out")
            step = self.batches + self.skipped
            columns = {"labels": labels, "timestamps": timestamps, "dense": dense}
            self.skipped += 1
            if not self._has_stopped and self._close.alive and self._store(step, batch, columns):
                self.batches, self.skipped = self.batches + 1, self.skipped - 1

    def close(self) -> None:
        """Ends the recording, as Python's exit does. The last rank to close joins the shares."""
        if self._close.alive and self.batches == 0 and os.getpid() == self._process:
            self._close()
            self._warn("empty", "no batch was recorded, so there is no trace")
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self.close()
        self._close()

    def __fspath__(self) -> str:
        return self._path

    def __reduce__(self) -> NoReturn:
        raise Error(self._path, "its recorder cannot be sent to a worker process", _IN_A_WORKER)

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            warnings.warn(f"{self._path}: {message}", Caution, stacklevel=3)

    def _store(self, step: int, given: Any, columns: dict[str, ArrayLike | None]) -> bool:
        try:
            is_list = isinstance(given, list | tuple)
            batch = joined([_on_host(part) for part in given]) if is_list else given
            self._take(_on_host(batch, **columns))
        except (Error, ArithmeticError, LookupError, MemoryError, TypeError, ValueError) as error:
            if self._strict:
                raise Error(f"batch {step}", str(error)) from error
            topic = error.place.partition("[")[0] if isinstance(error, Error) else repr(type(error))
            self._warn(topic, f"batch {step} is left out: {error}")
            return False
        try:
            self._share.write(step)
        except Error as error:
            self._has_stopped = True
            if self._strict:
                raise
            self._warn("stopped", f"recording stops, and keeps its {self.batches} batches: {error}")
            return False
        return True

    def _take(self, batch: Batch) -> None:
        if batch.keys is None:
            if self._tables is None:
                raise Error("keys", "are missing", "name the batch's features, or give `tables`")
            keys = [key for table in self._tables for key in table["features"]]
            batch = dataclasses.replace(batch, keys=keys)
        batch = normalized(batch)
        if self.batches == 0:
            self._describe(batch)
        if self._tables is None and (new := sorted(set(batch.keys or ()) - set(self._keys))):
            names = ", ".join(new)
            self._warn(names, f"{names} will be left out, since the first batch had no such key")
        batch = _select(batch, self._keys)
        samples = _samples(batch)
        if batch.dense is not None and view(batch.dense, "dense").ndim == 2:
            require_shape(batch.dense, (samples, self._dense_features), "dense")
        columns = exposed(FP32, labels=batch.labels, dense=batch.dense)
        columns |= exposed(INT64, timestamps=batch.timestamps)
        call(self._share.take, samples=samples, **jagged(batch, INT64), **columns)

    def _describe(self, first: Batch) -> None:
        tables = self._tables or table_dicts([{"name": key} for key in first.keys or ()])
        self._keys = [key for table in tables for key in table["features"]]
        sizes = first.batch_size_per_feature_per_rank
        dense = None if first.dense is None else view(first.dense, "dense")
        self._dense_features = 0 if dense is None else int(np.prod(dense.shape[1:]))
        call(
            self._share.describe,
            **_schema(tables),
            vbe_ranks=0 if sizes is None else len(sizes[0]),
            has_weights=first.per_sample_weights is not None,
            has_labels=first.labels is not None,
            has_timestamps=first.timestamps is not None,
            dense_features=self._dense_features,
        )


def _close(share: Any, process: int, turn: threading.RLock) -> None:
    if share is None or os.getpid() != process:
        return  # A forked child leaves its parent's recording alone.
    with turn:
        try:
            messages = share.close()
        except Error as error:
            messages = [f"the recording stays in its folder: {error}"]
    for message in messages:
        warnings.warn(message, Caution, stacklevel=4)


def _process_group() -> Any:
    """Gives `torch.distributed` if the job has started it, and otherwise None."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def _place_in_job(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if world_size == 1 and rank is None:
        return 0, 1
    group = _process_group()
    own, ranks = (group.get_rank(), group.get_world_size()) if group else _native.launch()
    if world_size is None and ranks == 0:
        raise Error("world_size", "is not among the launcher's variables", "give it")
    if rank is None and ranks == 1 and world_size is not None:
        raise Error("rank", "is not among the launcher's variables", "give it")
    return own if rank is None else rank, ranks if world_size is None else world_size


def _job_name(world_size: int, opened_before: int) -> str:
    """Gives a name that all ranks find without waiting, and that no earlier recording has."""
    marks: list[object] = [*map(os.environ.get, _JOB_VARIABLES)]
    if os.environ.get("LOCAL_WORLD_SIZE") == str(world_size):
        # On one host, torchrun gives each attempt a new folder, with one for each rank in it.
        marks.append(os.environ.get("TORCHELASTIC_ERROR_FILE", "").rsplit("/", 2)[0])
    if (group := _process_group()) and group.get_world_size() == world_size:
        key = f"embsim-job-{os.environ.get('TORCHELASTIC_RESTART_COUNT')}"
        marks = [group.distributed_c10d._get_default_store().compare_set(key, "", uuid.uuid4().hex)]
    marks += [world_size, opened_before]

    return hashlib.sha256(repr(marks).encode()).hexdigest()[:8]


def _schema(tables: Sequence[dict[str, Any]]) -> dict[str, Any]:
    readers = [(key, t) for t, table in enumerate(tables) for key in table["features"]]
    uses = collections.Counter(key for key, _ in readers)
    return {
        "tables": [{k: v for k, v in table.items() if k != "features"} for table in tables],
        "features": [
            # TorchRec's name for a key that several tables read.
            {"name": key if uses[key] == 1 else f"{key}@{tables[t]['name']}", "table": t}
            for key, t in readers
        ],
    }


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


def _samples(batch: Batch) -> int:
    sizes = batch.batch_size_per_feature_per_rank
    if sizes is None:
        return (view(batch.offsets, "offsets").size - 1) // (batch.features or 1)
    if batch.inverse_indices is not None:
        return int(view(batch.inverse_indices, "inverse_indices").shape[-1])
    for by_sample in (batch.labels, batch.timestamps, batch.dense):
        if by_sample is not None:
            return len(np.atleast_1d(view(by_sample, "labels")))
    return max(sum(by_rank) for by_rank in sizes)

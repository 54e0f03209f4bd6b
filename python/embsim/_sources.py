"""What a job reads in place of a trace, where the library cannot read it by itself."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from embsim import _native, _torch_files
from embsim._arrays import is_tensor, on_host, view
from embsim._batch import Batch, BatchLike
from embsim._calls import call
from embsim._errors import Error
from embsim._keywords import Path, Some
from embsim._recorder import Recorder


class Frame(Protocol):
    """A data frame of pandas, Polars, Arrow or the like."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Ids: TypeAlias = Some[Path | Frame | ArrayLike | Mapping[str, Any] | BatchLike]
"""A trace; or files, frames, arrays, dicts of arrays or batches, which are imported first."""


ArraySet: TypeAlias = tuple[str, dict[str, tuple[str, tuple[int, ...], memoryview]]]
"""A name, and by key each array's type as NumPy spells it, its shape and its bytes."""


class Inputs(NamedTuple):
    """A job's files. The name of something in memory stands in for a path."""

    paths: list[Any]
    options: dict[str, str]
    """For what is in memory, the `format` whose options suit it."""
    opened: list[Any] | None = None
    """What is in memory, as the importer reads it."""


def with_foreign_files(job: Any, *handles: object, opened: object = None, **arguments: Any) -> Any:
    """Calls a compiled function that runs a command, with a `_native.Foreign` as its last handle.

    A job ends early at files that only Python can open. They are then opened, and it starts again.
    """
    foreign = _native.Foreign()
    if opened is not None:
        foreign.opened = opened
    result = call(job, *handles, foreign, **arguments)
    if not foreign.files:
        return result
    try:
        foreign.opened = _open(foreign.format, foreign.files)
    except Error as error:
        foreign.opened = error  # The job reports it, in the way of its front end.
    return call(job, *handles, foreign, **arguments)


def _open(file_format: str, files: Sequence[tuple[str, str]]) -> list[Any]:
    if file_format == "torch":
        return [_array_set(name, tensors) for name, tensors in _torch_files.array_sets(files)]
    from embsim import _arrow as arrow  # pyarrow takes long to import.

    return [table for path, name in files for table in arrow.parquet_tables(path, name)]


def _open_in_memory(kind: str, name: str, item: Any) -> Any:
    if kind == "torch":
        return _array_set(name, item if isinstance(item, Mapping) else {"sparse": item})
    from embsim import _arrow as arrow

    return arrow.frame_table(item, name)


@contextlib.contextmanager
def inputs_of(given: Any) -> Iterator[Inputs]:
    """Readies one or several paths, data frames, arrays, dicts of arrays or batches for a job."""
    items = iter([given] if _kind_of(given) else given if isinstance(given, Iterable) else ())
    first = list(itertools.islice(items, 1))
    kind = _kind_of(first[0]) if first else "path" if isinstance(given, Iterable) else None
    if kind is None:
        hint = "give paths, a data frame, arrays, or batches"
        raise Error("trace", f"is a {type(given).__name__} that holds no ids to read", hint)
    if kind == "batch":
        with tempfile.TemporaryDirectory() as folder:
            yield Inputs([_recorded(itertools.chain(first, items), folder)], {})
        return
    everything = [*first, *items]
    if any(_kind_of(item) != kind for item in everything):
        raise Error("trace", "mixes files, frames, arrays or batches", "give one kind")
    if kind == "path":
        yield Inputs(everything, {})
        return
    named = {
        f"<{type(item).__name__}{f' {number}' if len(everything) > 1 else ''}>": item
        for number, item in enumerate(everything)
    }
    opened = [_open_in_memory(kind, name, item) for name, item in named.items()]
    yield Inputs(list(named), {"format": kind}, opened)


def _kind_of(item: Any) -> str | None:
    if isinstance(item, str | bytes | os.PathLike):
        return "path"
    if isinstance(item, Batch) or hasattr(item, "variable_stride_per_key"):
        return "batch"
    if hasattr(item, "columns") or hasattr(item, "__arrow_c_stream__"):
        return "parquet"
    if isinstance(item, Mapping):
        return "torch" if all(map(_is_numbers, item.values())) else "parquet"
    return "torch" if _is_numbers(item) else None


def _is_numbers(item: Any) -> bool:
    return is_tensor(item) or (isinstance(item, np.ndarray) and item.dtype.kind in "biuf")


def _array_set(name: str, arrays: Mapping[Any, Any]) -> ArraySet:
    members = {}
    for key, given in arrays.items():
        array = view(on_host(given), name)
        is_bf16 = array.dtype.kind == "V"
        array = np.ascontiguousarray(array, np.float32 if is_bf16 else None)
        members[str(key)] = array.dtype.str, array.shape, array.reshape(-1).view(np.uint8).data
    return name, members


def _recorded(batches: Iterable[Any], folder: str) -> str:
    with Recorder(os.path.join(folder, "batches.h5"), world_size=1, strict=True) as recorder:
        for batch in batches:
            recorder.record(batch)
    return os.fspath(recorder)

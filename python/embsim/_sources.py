"""What a job reads in place of a trace, where the library cannot read it by itself."""

import contextlib
import dataclasses
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from embsim import _torch_files
from embsim._arrays import Array, is_tensor, on_host, view
from embsim._batch import Batch, BatchLike
from embsim._errors import Error
from embsim._keywords import Path, Some
from embsim._recorder import Recorder


class Frame(Protocol):
    """A data frame of pandas, Polars, Arrow or the like."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Ids: TypeAlias = Some[Path | Frame | ArrayLike | Mapping[str, Any] | BatchLike]
"""A trace; or files, frames, arrays, dicts of arrays or batches, which are imported first."""


@dataclasses.dataclass
class Inputs:
    """A job's files. The name of something in memory stands in for a path."""

    paths: list[Any]
    format: str | None = None
    """The format whose options suit what is in memory."""
    in_memory: dict[str, Any] = dataclasses.field(default_factory=dict)

    def open(self, file_format: str, files: Sequence[tuple[str, str]]) -> list[Any]:
        """For the importer: each is an `ArrowTable`, or a name with a dict of arrays."""
        if file_format == "torch":
            held = [(name, self.in_memory[name]) for _, name in files if self.in_memory]
            sets = held or _torch_files.array_sets(files)
            return [
                (name, {str(k): _contiguous(v, name) for k, v in of.items()}) for name, of in sets
            ]
        from embsim import _arrow as arrow  # pyarrow takes long to import.

        if self.in_memory:
            return [arrow.frame_table(self.in_memory[name], name) for _, name in files]
        return [table for path, name in files for table in arrow.parquet_tables(path, name)]


@contextlib.contextmanager
def inputs_of(given: Any) -> Iterator[Inputs]:
    """Takes paths, data frames, arrays, dicts of arrays or batches; one of them, or several."""
    items = iter([given] if _kind_of(given) else given if isinstance(given, Iterable) else ())
    first = list(itertools.islice(items, 1))
    kind = _kind_of(first[0]) if first else "path" if isinstance(given, Iterable) else None
    if kind is None:
        hint = "give paths, a data frame, arrays, or batches"
        raise Error("trace", f"is a {type(given).__name__} that holds no ids to read", hint)
    if kind == "batch":
        with tempfile.TemporaryDirectory() as folder:
            yield Inputs([_recorded(itertools.chain(first, items), folder)])
        return
    everything = [*first, *items]
    if any(_kind_of(item) != kind for item in everything):
        raise Error("trace", "mixes files, frames, arrays or batches", "give one kind")
    if kind == "path":
        yield Inputs(everything)
        return
    in_memory = {
        f"<{type(item).__name__}{f' {number}' if len(everything) > 1 else ''}>": (
            item if kind == "parquet" or isinstance(item, Mapping) else {"sparse": item}
        )
        for number, item in enumerate(everything)
    }
    yield Inputs(list(in_memory), kind, in_memory)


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


def _contiguous(array: Any, name: str) -> Array:
    if is_tensor(array):
        array = view(on_host(array), name)
    is_bf16 = array.dtype.kind == "V"
    return np.ascontiguousarray(array, np.float32 if is_bf16 else None)


def _recorded(batches: Iterable[Any], folder: str) -> str:
    with Recorder(os.path.join(folder, "batches.h5"), world_size=1, strict=True) as recorder:
        for batch in batches:
            recorder.record(batch)
    return os.fspath(recorder)

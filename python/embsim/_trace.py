"""Reading a trace."""

import operator
import os
import threading
import warnings
from collections.abc import Iterator

from embsim import _native
from embsim._arrays import with_arrays
from embsim._batch import Batch
from embsim._calls import plain
from embsim._errors import Caution
from embsim.settings import Path, Table


class Trace:
    """A trace's batches, in any order. Their indices are rows, or with `raw` the ids as they came.

    Every job takes it in place of its path.
    """

    def __init__(self, path: Path, *, raw: bool = False) -> None:
        self._reader = _native.TraceReader(plain(path))
        self._path = os.path.abspath(path)
        self._raw = raw
        self._turn = threading.Lock()
        for message in self._reader.warnings():
            warnings.warn(message, Caution, stacklevel=2)
        self._batches: int = self._reader.batches()
        self.samples: int = self._reader.samples()
        schema = self._reader.schema()
        for number, table in enumerate(schema["tables"]):
            table["features"] = [f["name"] for f in schema["features"] if f["table"] == number]
            del table["rows_inferred"]  # It is not one of a `Table`'s settings.
        self.tables: list[Table] = schema["tables"]
        self.keys: list[str] = [feature["name"] for feature in schema["features"]]
        self.feature_table_map: list[int] = [feature["table"] for feature in schema["features"]]

    def __len__(self) -> int:
        return self._batches

    def __getitem__(self, index: int) -> Batch:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"{self._path} has {len(self)} batches, and no batch {index}")
        with self._turn:
            fields = self._reader.read(index % len(self), self._raw)
        return Batch(**with_arrays(fields), keys=self.keys)

    def __iter__(self) -> Iterator[Batch]:
        return (self[index] for index in range(len(self)))

    def __fspath__(self) -> str:
        return self._path

    def __repr__(self) -> str:
        return f"<Trace {self._path}: {len(self):,} batches of {', '.join(self.keys)}>"

"""Parquet's columns as cells of text, which the importer reads as it does those of JSON Lines."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from embsim._arrays import Array
from embsim._errors import Error, optional

_ROWS_IN_A_BLOCK = 16384


@dataclasses.dataclass(frozen=True)
class Cells:
    rows: Array
    """Where each row starts among the cells, and then their number."""
    cells: Array
    """Where each cell starts in the text, and then its length."""
    text: bytes


class ParquetFile:
    """A column is a path of names, such as events.aid, which passes through lists."""

    def __init__(self, path: str, name: str) -> None:
        self._name = name
        self._arrow = optional("pyarrow", name)
        self._compute = optional("pyarrow.compute", name)
        with self._blaming(name):
            self._file = optional("pyarrow.parquet", name).ParquetFile(path)
            self._paths = [
                leaf for field in self._file.schema_arrow for leaf in self._leaves(field)
            ]
        self.columns = [".".join(leaf) for leaf in self._paths]
        self.rows: int = self._file.metadata.num_rows

    def sample(self, column: int) -> list[str]:
        """Its first cells, by which a role is guessed. None if it can have no role."""
        try:
            (first,) = next(self.blocks([(column, False)], rows=100))
        except (Error, StopIteration):
            return []
        bounds = zip(first.cells[:100], first.cells[1:], strict=False)
        return [first.text[start:end].decode(errors="replace") for start, end in bounds]

    def blocks(
        self, wanted: Sequence[tuple[int, bool]], rows: int = _ROWS_IN_A_BLOCK
    ) -> Iterator[list[Cells]]:
        """`wanted` has columns, each with whether it holds keys, which must keep every digit."""
        names = list(dict.fromkeys(self._paths[column][0] for column, _ in wanted))
        with self._blaming(self._name):
            for block in self._file.iter_batches(rows, columns=names):
                if block.num_rows > 0:
                    yield [self._cells(block, column, is_key) for column, is_key in wanted]

    @contextlib.contextmanager
    def _blaming(self, place: str) -> Iterator[None]:
        try:
            yield
        except (self._arrow.ArrowException, OSError, ValueError, KeyError) as error:
            reason = str(error).partition("\n")[0]
            raise Error(place, f"cannot be read: {reason}") from error

    def _is_list(self, kind: Any) -> bool:
        types = self._arrow.types
        return any(
            is_(kind)
            for is_ in (
                types.is_list,
                types.is_large_list,
                types.is_fixed_size_list,
                types.is_list_view,
                types.is_large_list_view,
            )
        )

    def _leaves(self, field: Any) -> list[tuple[str, ...]]:
        kind = field.type
        while self._is_list(kind):
            kind = kind.value_type
        if not self._arrow.types.is_struct(kind):
            return [(field.name,)]
        return [(field.name, *leaf) for inner in kind for leaf in self._leaves(inner)]

    def _cells(self, block: Any, column: int, is_key: bool) -> Cells:
        place = f'{self._name}: column "{self.columns[column]}"'
        with self._blaming(place):
            names = iter(self._paths[column])
            values = block.column(next(names))
            rows = np.arange(len(values) + 1)
            while self._is_list(values.type) or self._arrow.types.is_struct(values.type):
                if self._is_list(values.type):
                    lengths = self._compute.list_value_length(values).fill_null(0).to_numpy()
                    rows = np.concatenate([[0], np.cumsum(lengths)])[rows]
                    values = self._compute.list_flatten(values)
                else:
                    values = self._compute.struct_field(values, [next(names)])
            text = self._spelt(values, is_key, place).cast("large_binary").fill_null(b"")
            _, starts, data = text.buffers()
            cells = np.frombuffer(starts, np.int64, len(text) + 1, 8 * text.offset)
            return Cells(rows, cells, data.to_pybytes() if data else b"")

    def _spelt(self, values: Any, is_key: bool, place: str) -> Any:
        types = self._arrow.types
        if types.is_dictionary(values.type):
            values = values.dictionary_decode()
        values = getattr(values, "storage", values)  # Of an extension type, such as UUID.
        kind = values.type
        if types.is_map(kind):
            raise Error(place, "is a map", "save its keys or its values as a list column")
        if types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
            return values
        if types.is_boolean(kind):
            values = values.cast("int8")
        elif types.is_timestamp(kind):
            values = values.cast("int64")
            if not is_key:
                per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
                values = self._compute.divide(values.cast("float64", safe=False), per_second)
        elif types.is_decimal(kind) and is_key:
            values = values.cast(self._arrow.decimal256(76, 0))
        elif types.is_floating(kind) and is_key:
            values = self._whole(values, place)
        return values.cast("large_string")

    def _whole(self, values: Any, place: str) -> Any:
        """pandas turns a column of ids into floats if one of them is missing."""
        numbers = values.to_numpy(zero_copy_only=False)
        missing = np.isnan(numbers)
        exact_below = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        bad = ~missing & ((np.abs(numbers) >= exact_below) | (numbers != np.floor(numbers)))
        if bad.any():
            cause = f"has {numbers[bad][0]}, which is a fraction or may have lost digits"
            raise Error(place, cause, "save the column as integers or strings")
        return self._arrow.array(np.where(missing, 0, numbers).astype(np.int64), mask=missing)

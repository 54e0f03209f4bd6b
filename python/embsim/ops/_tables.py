"""Tables as the compiled module takes them: their memory, their width, and any format."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from embsim._arrays import is_tensor, view
from embsim._errors import Error
from embsim.settings import QuantizedTable

TableLike: TypeAlias = ArrayLike | QuantizedTable


def describe(table: TableLike, name: str) -> tuple[Any, ...]:
    if isinstance(table, Mapping):
        row_format = dict(table)
        if "bytes" not in row_format:
            raise Error(name, "has no `bytes`", "give what `quantize_rows` returns")
        return row_format.pop("bytes"), row_format.pop("dim", None), row_format
    shape = view(table, name).shape
    if len(shape) != 2:
        raise Error(name, f"has the shape {shape}", "give an array of [rows, width]")
    return table, shape[1]


def describe_all(tables: Sequence[TableLike]) -> list[tuple[Any, ...]]:
    if is_tensor(tables) or not isinstance(tables, Sequence):
        raise Error("tables", "is not a list", "give a list of arrays, even for one table")
    return [describe(table, f"tables[{t}]") for t, table in enumerate(tables)]


def feature_tables(feature_table_map: Sequence[int] | None, tables: int) -> list[int]:
    if feature_table_map is None:
        return list(range(tables))
    for f, table in enumerate(feature_table_map):
        if table not in range(tables):
            raise Error(f"feature_table_map[{f}]", f"is {table}, but there are {tables} tables")
    return [int(table) for table in feature_table_map]

"""Tables as the compiled module takes them: their memory, their width, and any format."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import ArrayLike

from embsim._arrays import BYTES, FLOATS, expose, is_tensor, view
from embsim._errors import Error
from embsim.settings import QuantizedTable

TableLike: TypeAlias = ArrayLike | QuantizedTable


class Described(NamedTuple):
    memory: memoryview
    dim: Any
    row_format: dict[str, object] | None = None


def describe(table: TableLike, name: str, writable: bool = False) -> Described:
    if isinstance(table, Mapping) and not writable:
        row_format = dict(table)
        if "bytes" not in row_format:
            raise Error(name, "has no `bytes`", "give what `quantize_rows` returns")
        memory = expose(row_format.pop("bytes"), name, BYTES)
        return Described(memory, row_format.pop("dim", None), row_format)
    shape = view(table, name).shape
    if len(shape) != 2:
        raise Error(name, f"has the shape {shape}", "give an array of [rows, width]")
    return Described(expose(table, name, FLOATS, writable), shape[1])


def describe_all(tables: Sequence[TableLike], writable: bool = False) -> list[Described]:
    if is_tensor(tables) or not isinstance(tables, Sequence):
        raise Error("tables", "is not a list", "give a list of arrays, even for one table")
    return [describe(table, f"tables[{t}]", writable) for t, table in enumerate(tables)]


def feature_tables(feature_table_map: Sequence[int] | None, tables: int) -> list[int]:
    if feature_table_map is None:
        return list(range(tables))
    for f, table in enumerate(feature_table_map):
        if table not in range(tables):
            raise Error(f"feature_table_map[{f}]", f"is {table}, but there are {tables} tables")
    return [int(table) for table in feature_table_map]

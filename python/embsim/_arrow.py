"""Parquet files and data frames, as the typed columns that the importer reads."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from embsim._arrays import Array
from embsim._errors import Error

_ROWS_IN_A_BLOCK = 16384


@dataclasses.dataclass(frozen=True)
class Column:
    starts: Array
    """Where each row starts among the values, and then their number."""
    values: Array
    """Integers or floats; or where each string starts in `text`, and then its length."""
    text: bytes | None = None
    exact_below: float = 2.0**53
    """The bound below which the floats' own type tells all whole numbers apart."""


class ArrowTable:
    """An opened table, over which the importer iterates once for each of its passes.

    A column is a path of names, such as events.aid, which passes through lists.
    """

    def __init__(self, name: str, description: str, scan: Callable[..., Any]) -> None:
        """`scan` takes the options of a `pyarrow.dataset.Scanner`, and gives one."""
        self.name = name
        self.description = description
        self._scan = scan
        self._paths = [leaf for field in scan().projected_schema for leaf in _leaves(field)]
        self.columns = [".".join(leaf) for leaf in self._paths]
        self.samples = [self._sample(column) for column in range(len(self.columns))]
        """By column, its first values as text, by which a role is guessed. They are read lazily."""
        self.wanted: list[tuple[int, str]] = []
        """The columns that a block has, each with its role. The importer sets them."""

    def __iter__(self) -> Iterator[tuple[list[Column], float]]:
        """Gives blocks of rows, each with the share of all rows that have been read by then."""
        names = list(dict.fromkeys(self._paths[column][0] for column, _ in self.wanted))
        with _blaming(self.name):
            done, rows = 0, self._scan().count_rows()
            scanner = self._scan(columns=names, batch_size=_ROWS_IN_A_BLOCK, batch_readahead=2)
            for block in scanner.to_batches():
                if block.num_rows > 0:
                    done += block.num_rows
                    columns = [self._column(block, column, role) for column, role in self.wanted]
                    yield columns, done / max(rows, done)

    def _sample(self, column: int) -> Iterator[str]:
        with _blaming(self.name):
            first = self._scan(columns=[self._paths[column][0]], batch_size=100).head(100)
            _, values = self._flattened(first.combine_chunks(), column)
        yield from ("" if value is None else str(value) for value in values[:100].to_pylist())

    def _flattened(self, block: Any, column: int) -> tuple[Array, Any]:
        names = iter(self._paths[column])
        values = block.column(next(names))
        starts = np.arange(len(values) + 1)
        while _is_list(values.type) or pa.types.is_struct(values.type):
            if _is_list(values.type):
                lengths = pc.list_value_length(values).fill_null(0).to_numpy()
                starts = np.concatenate([[0], np.cumsum(lengths)])[starts]
                values = pc.list_flatten(values)
            else:
                values = pc.struct_field(values, [next(names)])
        return starts, values

    def _column(self, block: Any, column: int, role: str) -> Column:
        place = f'{self.name}: column "{self.columns[column]}"'
        with _blaming(place):
            starts, values = self._flattened(block, column)
            if pa.types.is_map(values.type):
                raise Error(place, "is a map", "save its keys or its values as a list column")
            values = _as_numbers_or_bytes(values, role)
            if pa.types.is_floating(values.type):  # A null becomes NaN.
                floats = values.to_numpy(zero_copy_only=False)
                exact_below = 2.0 ** (np.finfo(floats.dtype).nmant + 1)
                return Column(starts, floats.astype(np.float64), exact_below=exact_below)
            if values.null_count > 0:
                is_valid = values.is_valid().to_numpy(zero_copy_only=False)
                starts = np.concatenate([[0], np.cumsum(is_valid)])[starts]
                values = values.drop_null()
            if pa.types.is_integer(values.type):
                return Column(starts, values.to_numpy().astype(np.int64, copy=False))
            _, bounds, text = values.buffers()
            bounds = np.frombuffer(bounds, np.int64, len(values) + 1, 8 * values.offset)
            return Column(starts, bounds, text.to_pybytes() if text else b"")


def frame_table(frame: Any, name: str) -> ArrowTable:
    """Opens a data frame of pandas, Polars, Arrow or the like, or a dict of columns."""
    if hasattr(frame, "to_frame"):  # A series is one column.
        frame = frame.to_frame()
    with _blaming(name):
        return ArrowTable(name, "a data frame", ds.dataset(pa.table(frame)).scanner)


def parquet_tables(path: str, name: str) -> list[ArrowTable]:
    """Opens a file, or a folder's files by the numbers in their paths: day=2 before day=10."""
    checked = ds.ParquetFragmentScanOptions(page_checksum_verification=True)
    parquet = ds.ParquetFileFormat(default_fragment_scan_options=checked)
    with _blaming(name):
        is_folder = os.path.isdir(path)
        dataset = ds.dataset(path, format=parquet, partitioning="hive" if is_folder else None)
        fragments = sorted(dataset.get_fragments(), key=lambda part: _by_numbers(part.path))
    if not fragments:
        raise Error(name, "is a folder without Parquet files", "name the files to import")
    return [_fragment_table(part, dataset, part.path if is_folder else name) for part in fragments]


def _fragment_table(fragment: Any, dataset: Any, name: str) -> ArrowTable:
    with _blaming(name):
        # With the data set's schema, a column that this file lacks would be read as empty.
        schema = fragment.physical_schema
        for key in ds.get_partition_keys(fragment.partition_expression):
            schema = schema if key in schema.names else schema.append(dataset.schema.field(key))
        return ArrowTable(name, "Parquet", lambda **how: fragment.scanner(schema=schema, **how))


def _by_numbers(path: str) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]


@contextlib.contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, OverflowError, ValueError, KeyError) as error:
        reason = str(error).partition("\n")[0]
        raise Error(place, f"cannot be read: {reason}") from error


def _is_list(kind: Any) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    views = pa.ListViewType | pa.LargeListViewType
    return isinstance(kind, lists | views) and not pa.types.is_map(kind)


def _leaves(field: Any) -> list[tuple[str, ...]]:
    kind = field.type
    while _is_list(kind):
        kind = kind.value_type
    if not pa.types.is_struct(kind):
        return [(field.name,)]
    return [(field.name, *leaf) for inner in kind for leaf in _leaves(inner)]


def _as_numbers_or_bytes(values: Any, role: str) -> Any:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    values = getattr(values, "storage", values)  # Unwraps an extension type, such as UUID.
    kind = values.type
    if pa.types.is_date(kind):
        return values.cast(pa.timestamp("s")).cast("int64")
    if pa.types.is_timestamp(kind):
        if role == "timestamp":
            values = pc.floor_temporal(values.cast(pa.timestamp(kind.unit)), unit="second")
            values = values.cast(pa.timestamp("s"))
        return values.cast("int64")
    if pa.types.is_floating(kind):
        return values
    if pa.types.is_decimal(kind) and role in ("ids", "bag_key"):  # An id may exceed 64 bits.
        return values.cast(pa.decimal256(76, 0)).cast("large_string").cast("large_binary")
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
        if role in ("dense", "label") or pa.types.is_decimal(kind):
            return values.cast("float64", safe=False)
        return values.cast("int8") if pa.types.is_boolean(kind) else values
    return values.cast("large_binary")

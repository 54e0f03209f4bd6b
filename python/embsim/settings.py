"""The dicts that operators and modules take. A key that is left out has the C++ default."""

from typing import Literal, TypeAlias, TypedDict

from numpy.typing import ArrayLike

from embsim._keywords import (
    Backend,
    Blocks,
    Cache,
    Collision,
    Eviction,
    Optimizer,
    Path,
    RowFormat,
    ShardedTable,
    Table,
    Where,
)

__all__ = [
    "Backend",
    "Blocks",
    "BoundsCheckMode",
    "Cache",
    "Collision",
    "DType",
    "Eviction",
    "Optimizer",
    "Path",
    "Pooling",
    "QuantizedTable",
    "RecordedTable",
    "RowFormat",
    "ShardedTable",
    "State",
    "Store",
    "Table",
    "Where",
]

DType: TypeAlias = Literal["fp32", "fp16", "bf16"]
Pooling: TypeAlias = Literal["sum", "mean", "none"]
BoundsCheckMode: TypeAlias = Literal["fatal", "warning", "ignore", "none"]
Store: TypeAlias = Literal["resident", "dram", "rocksdb"]
RecordedTable: TypeAlias = Table


class State(TypedDict, total=False):
    """One table's, as far as its optimizer has them."""

    momentum1: ArrayLike
    momentum2: ArrayLike


class QuantizedTable(RowFormat):
    bytes: ArrayLike
    dim: int

"""The dicts that operators and modules take. A key that is left out has the C++ default.

Those that follow from the library's field lists, such as `Table` and `Optimizer`, are generated.
"""

from typing import Literal, TypeAlias, TypedDict

from numpy.typing import ArrayLike

from embsim._keywords import *  # noqa: F403
from embsim._keywords import RowFormat as RowFormat
from embsim._keywords import Table as Table

DType: TypeAlias = Literal["fp32", "fp16", "bf16"]
Pooling: TypeAlias = Literal["sum", "mean", "none"]
BoundsCheckMode: TypeAlias = Literal["fatal", "warning", "ignore", "none"]
Store: TypeAlias = Literal["resident", "dram", "rocksdb"]


class State(TypedDict, total=False):
    """The state that an optimizer keeps for one table. Not every optimizer has both arrays."""

    momentum1: ArrayLike
    momentum2: ArrayLike


class QuantizedTable(RowFormat):
    """A table of quantised rows, as `ops.quantize_rows` gives it."""

    bytes: ArrayLike
    dim: int

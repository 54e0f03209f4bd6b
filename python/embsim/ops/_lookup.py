"""Table-batched embeddings."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from embsim import _native
from embsim._arrays import Array
from embsim._batch import BatchLike, normalized, output_shape, require_rows, require_shape
from embsim._errors import Error
from embsim._streams import stream
from embsim.ops._tables import TableLike, describe_all, feature_tables
from embsim.settings import BoundsCheckMode, DType, Optimizer, Pooling, State, Where

__all__ = ["bounds_check_indices", "tbe_backward", "tbe_forward", "zero_state"]


def tbe_forward(
    tables: Sequence[TableLike],
    batch: BatchLike,
    *,
    pooling: Pooling = "sum",
    feature_table_map: Sequence[int] | None = None,
    output_dtype: DType = "fp32",
    **where: Unpack[Where],
) -> Array:
    """Looks up tables of [rows, width], or those of `quantize_rows`. Index -1 is skipped.

    The result is [samples, sum of the widths], or without pooling [indices, width]. Under VBE it
    is flat, and ordered by rank, feature, sample and column.
    """
    described = describe_all(tables)
    table_of = feature_tables(feature_table_map, len(tables))
    batch = normalized(batch, len(table_of))
    output: Array = _native.tbe_forward(
        stream(where),
        tables=described,
        feature_table_map=table_of,
        batch=batch,
        pooling=pooling,
        output_dtype=output_dtype,
    )[0]
    return output.reshape(output_shape(batch, [described[t][1] for t in table_of], pooling))


def zero_state(tables: Sequence[ArrayLike], optimizer: Optimizer) -> list[State]:
    """What `tbe_backward` needs before its first step."""
    states: list[State] = []
    for table, dim in describe_all(tables):
        state: State = {}
        first, second = _native.state_widths(optimizer=optimizer, dim=dim)
        if first > 0:
            state["momentum1"] = np.zeros((len(table), first), np.float32)
        if second > 0:
            state["momentum2"] = np.zeros((len(table), second), np.float32)
        states.append(state)
    return states


def tbe_backward(
    tables: Sequence[ArrayLike],
    batch: BatchLike,
    grad_output: ArrayLike,
    optimizer: Optimizer,
    *,
    state: Sequence[State] | None = None,
    step: int = 1,
    pooling: Pooling = "sum",
    feature_table_map: Sequence[int] | None = None,
    grad_per_sample_weights: ArrayLike | None = None,
    **where: Unpack[Where],
) -> None:
    """Updates the tables and their `state` in place, and fills any `grad_per_sample_weights`."""
    described = describe_all(tables)
    if state is None:
        state = [{} for _ in tables]
    if len(state) != len(tables):
        raise Error("state", f"is for {len(state)} tables, but there are {len(tables)}")
    for t, own in enumerate(state):
        if not isinstance(own, dict):
            raise Error(f"state[{t}]", "is not a dict", "start from `zero_state`")
        require_rows(own.get("momentum1"), len(described[t][0]), f"state[{t}].momentum1")
        require_rows(own.get("momentum2"), len(described[t][0]), f"state[{t}].momentum2")
    table_of = feature_tables(feature_table_map, len(tables))
    batch = normalized(batch, len(table_of))
    if table_of:
        dims = [described[t][1] for t in table_of]
        require_shape(grad_output, output_shape(batch, dims, pooling), "grad_output")
    _native.tbe_backward(
        stream(where),
        tables=[(*table[:2], own) for table, own in zip(described, state, strict=True)],
        feature_table_map=table_of,
        batch=batch,
        pooling=pooling,
        grad_output=grad_output,
        optimizer=optimizer,
        step=step,
        grad_per_sample_weights=grad_per_sample_weights,
    )


def bounds_check_indices(
    rows_per_table: Sequence[int],
    batch: BatchLike,
    mode: BoundsCheckMode = "warning",
    **where: Unpack[Where],
) -> int | None:
    """Repairs the batch in place. Under `warning`, it returns the number of repairs."""
    counts = _native.bounds_check_indices(
        stream(where),
        rows_per_table=rows_per_table,
        batch=normalized(batch, len(rows_per_table)),
        mode=mode,
    )
    return int(counts[0][0]) if counts else None

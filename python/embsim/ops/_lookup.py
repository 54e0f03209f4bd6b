"""Table-batched embeddings."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from embsim import _native
from embsim._arrays import FLOATS, FP32, INTEGERS, Array, exposed
from embsim._batch import (
    BatchLike,
    bag_counts,
    jagged,
    normalized,
    output_shape,
    require_rows,
    require_shape,
)
from embsim._calls import call, run
from embsim._errors import Error
from embsim.ops._tables import Described, TableLike, describe_all, feature_tables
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
    (output,) = run(
        _native.tbe_forward,
        where,
        tables=described,
        feature_table_map=table_of,
        **jagged(batch),
        pooling=pooling,
        output_dtype=output_dtype,
    )
    return output.reshape(output_shape(batch, [described[t].dim for t in table_of], pooling))


def zero_state(tables: Sequence[ArrayLike], optimizer: Optimizer) -> list[State]:
    """What `tbe_backward` needs before its first step."""
    states: list[State] = []
    for table, dim, _ in describe_all(tables):
        state: State = {}
        first, second = call(_native.state_widths, optimizer=optimizer, dim=dim)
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
    described = describe_all(tables, writable=True)
    if state is None:
        state = [{} for _ in tables]
    if len(state) != len(tables):
        raise Error("state", f"is for {len(state)} tables, but there are {len(tables)}")
    trained = [_with_state(table, state[t], f"state[{t}]") for t, table in enumerate(described)]
    table_of = feature_tables(feature_table_map, len(tables))
    batch = normalized(batch, len(table_of))
    if table_of:
        dims = [described[t].dim for t in table_of]
        require_shape(grad_output, output_shape(batch, dims, pooling), "grad_output")
    run(
        _native.tbe_backward,
        where,
        tables=trained,
        feature_table_map=table_of,
        **jagged(batch),
        pooling=pooling,
        **exposed(FLOATS, grad_output=grad_output),
        optimizer=optimizer,
        step=step,
        **exposed(FP32, writable=True, grad_per_sample_weights=grad_per_sample_weights),
    )


def _with_state(table: Described, state: Any, name: str) -> tuple[Any, ...]:
    """A table's memory and width, and the memory of its two moments."""
    if not isinstance(state, dict):
        raise Error(name, "is not a dict", "start from `zero_state`")
    keys = list(State.__annotations__)
    if unknown := state.keys() - keys:
        raise Error(
            name, f"has the unknown key {unknown.pop()!r}", f"choose from {', '.join(keys)}"
        )
    moments = {f"{name}.{key}": state.get(key) for key in keys}
    for place, moment in moments.items():
        require_rows(moment, len(table.memory), place)
    return table.memory, table.dim, *exposed(FP32, writable=True, **moments).values()


def bounds_check_indices(
    rows_per_table: Sequence[int],
    batch: BatchLike,
    mode: BoundsCheckMode = "warning",
    **where: Unpack[Where],
) -> int | None:
    """Repairs the batch in place. Under `warning`, it returns the number of repairs."""
    batch = normalized(batch, len(rows_per_table))
    bags = exposed(INTEGERS, writable=True, offsets=batch.offsets, indices=batch.indices)
    settings = {"rows_per_table": rows_per_table, "mode": mode}
    counts = run(_native.bounds_check_indices, where, **settings, **bags, **bag_counts(batch))
    return int(counts[0][0]) if counts else None

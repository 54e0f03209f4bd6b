"""Table-batched embeddings."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from embsim import _native
from embsim._arrays import (
    FLOATS,
    FP32,
    Memory,
    Output,
    expose_anywhere,
    expose_table,
    exposed,
    is_tensor,
    to_numpy,
    with_arrays,
)
from embsim._batch import BatchLike, as_batch, jagged, normalized, output_shape, require_shape
from embsim._calls import call, launch, run, stream
from embsim._errors import Error
from embsim._gpu import GpuArgument
from embsim.settings import BoundsCheckMode, DType, Optimizer, Pooling, QuantizedTable, State, Where

__all__ = ["bounds_check_indices", "tbe_backward", "tbe_forward", "zero_state"]


def tbe_forward(
    tables: Sequence[ArrayLike | QuantizedTable],
    batch: BatchLike,
    *,
    pooling: Pooling = "sum",
    feature_table_map: Sequence[int] | None = None,
    output_dtype: DType = "fp32",
    **where: Unpack[Where],
) -> Output:
    """Looks up tables of [rows, width], or those of `quantize_rows`. Index -1 is skipped.

    The result is [samples, sum of the widths], or without pooling [indices, width]. Under VBE it
    is flat, and ordered by rank, feature, sample and column.
    """
    batch = as_batch(batch)
    if where.get("backend", "simd") == "simd" and "device" not in where:
        arguments = (tables, batch, pooling, feature_table_map, output_dtype)
        if (output := _native.tbe_forward_directly(stream(where), *arguments)) is not None:
            return with_arrays(output)
    lookup, shape = _lookup(_expose_tables(tables), batch, pooling, feature_table_map)
    return run(_native.tbe_forward, where, **lookup, output_dtype=output_dtype)[0].reshape(shape)


def zero_state(tables: Sequence[ArrayLike], optimizer: Optimizer) -> list[State]:
    """Makes the optimizer's state that `tbe_backward` needs before its first step."""
    states: list[Any] = []
    for table in _expose_tables(tables):
        widths = call(_native.state_widths, stream({}), optimizer=optimizer, dim=table["dim"])
        shapes = {key: (len(table["bytes"]), width) for key, width in widths.items() if width > 0}
        states.append({key: _zeros(shape, table["bytes"]) for key, shape in shapes.items()})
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
    memories = _expose_tables(tables, writable=True)
    if state is None:
        state = [{} for _ in tables]
    if len(state) != len(tables):
        raise Error("state", f"is for {len(state)} tables, but there are {len(tables)}")
    moments = [
        _moments(own, len(memories[t]["bytes"]), f"state[{t}]") for t, own in enumerate(state)
    ]
    lookup, shape = _lookup(memories, batch, pooling, feature_table_map)
    require_shape(grad_output, shape, "grad_output")
    lookup |= exposed(FLOATS, grad_output=grad_output)
    lookup |= exposed(FP32, writable=True, grad_per_sample_weights=grad_per_sample_weights)
    run(_native.tbe_backward, where, **lookup, optimizer=optimizer, state=moments, step=step)


def bounds_check_indices(
    rows_per_table: Sequence[int],
    batch: BatchLike,
    mode: BoundsCheckMode = "warning",
    **where: Unpack[Where],
) -> int | None:
    """Repairs the batch in place. Under `warning`, it returns the number of repairs."""
    unweighted = replace(normalized(batch, len(rows_per_table)), per_sample_weights=None)
    bags = jagged(unweighted, writable=True)
    counts = run(
        _native.bounds_check_indices, where, **bags, rows_per_table=rows_per_table, mode=mode
    )
    return int(to_numpy(counts[0])[0]) if counts else None


def _zeros(shape: tuple[int, int], beside: Memory) -> Output:
    if not isinstance(beside, GpuArgument):
        return np.zeros(shape, np.float32)
    (flat,) = launch(_native.zeros, stream({}), device=beside.device, size=math.prod(shape))
    return flat.reshape(shape)


def _expose_tables(tables: Sequence[object], writable: bool = False) -> list[dict[str, Any]]:
    if is_tensor(tables) or not isinstance(tables, Sequence):
        raise Error("tables", "is not a list", "give a list of arrays, even for one table")
    return [expose_table(table, f"tables[{t}]", writable) for t, table in enumerate(tables)]


def _lookup(
    tables: list[dict[str, Any]], batch: BatchLike, pooling: str, table_of: Sequence[int] | None
) -> tuple[dict[str, Any], tuple[int, ...]]:
    """Gives the arguments that a forward and its backward share, and the output's shape."""
    table_of = range(len(tables)) if table_of is None else table_of
    for f, table in enumerate(table_of):
        if table not in range(len(tables)):
            raise Error(
                f"feature_table_map[{f}]", f"is {table}, but there are {len(tables)} tables"
            )
    batch = normalized(batch, len(table_of))
    shape = output_shape(batch, [tables[int(t)].get("dim") or 0 for t in table_of], pooling)
    return dict(jagged(batch), tables=tables, feature_table_map=table_of, pooling=pooling), shape


def _moments(state: Any, rows: int, name: str) -> dict[str, Memory]:
    """Exposes the optimizer's state for a table of so many rows."""
    if not isinstance(state, dict):
        raise Error(name, "is not a dict", "start from `zero_state`")
    given = {key: moment for key, moment in state.items() if moment is not None}
    for key, moment in given.items():
        require_shape(moment, (rows, -1), f"{name}.{key}")
    return {
        key: expose_anywhere(moment, f"{name}.{key}", FP32, writable=True)
        for key, moment in given.items()
    }

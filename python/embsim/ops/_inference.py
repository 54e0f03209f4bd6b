"""Quantised rows, pruning, and routing to shards."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from embsim import _native
from embsim._arrays import INT64, INTEGERS, Array, Output, expose, expose_anywhere, expose_table
from embsim._batch import BatchLike, jagged, normalized, output_shape
from embsim._calls import call, run, stream
from embsim.settings import Blocks, Pooling, QuantizedTable, RowFormat, Where

__all__ = [
    "Bucketized",
    "block_bucketize",
    "make_pruning_hash_table",
    "pruned_lookup",
    "quantize_rows",
    "unbucketize",
]


def quantize_rows(
    rows: ArrayLike,
    bits: int = 8,
    *,
    layout: Literal["tbe", "fused"] = "tbe",
    row_alignment: int = 1,
    **where: Unpack[Where],
) -> QuantizedTable:
    """Quantises a table for `tbe_forward`. Its `bytes` are those that FBGEMM would write."""
    table = expose_table(rows, "rows")
    row_format: RowFormat = {"bits": bits, "layout": layout, "row_alignment": row_alignment}
    (packed,) = run(_native.quantize_rows, where, rows=table, format=row_format)
    if packed.size > 0:
        packed = packed.reshape(len(table["bytes"]), -1)
    return {"bytes": packed, "dim": table["dim"], **row_format}


def make_pruning_hash_table(new_rows: ArrayLike) -> Array:
    """Makes FBGEMM's hash table from an array that has each row's new number, or -1."""
    rows = expose(new_rows, "new_rows", INT64)
    return np.reshape(call(_native.make_pruning_hash_table, stream({}), new_rows=rows), (-1, 2))


def pruned_lookup(
    maps: Sequence[ArrayLike | None],
    batch: BatchLike,
    *,
    hashed: bool = False,
    **where: Unpack[Where],
) -> Output:
    """Maps indices through each feature's array or hash table. A map of None changes nothing."""
    arrays = [
        m if m is None else expose_anywhere(m, f"maps[{f}]", INTEGERS) for f, m in enumerate(maps)
    ]
    bags = jagged(normalized(batch, len(maps)))
    return run(_native.pruned_lookup, where, maps=arrays, hashed=hashed, **bags)[0]


class Bucketized(NamedTuple):
    offsets: Output
    """Bags go by rank, and then as in the batch."""
    indices: Output
    unbucketize_permute: Output
    per_sample_weights: Output | None


def block_bucketize(
    blocks: Sequence[Blocks], world_size: int, batch: BatchLike, **where: Unpack[Where]
) -> Bucketized:
    """FBGEMM's `block_bucketize_sparse_features`, with `blocks` for each feature."""
    batch = normalized(batch, len(blocks))
    offsets, indices, permute, weights = run(
        _native.block_bucketize, where, blocks=blocks, world_size=world_size, **jagged(batch)
    )
    is_weighted = batch.per_sample_weights is not None
    return Bucketized(offsets, indices, permute, weights if is_weighted else None)


def unbucketize(
    rows: ArrayLike, batch: BatchLike, *, pooling: Pooling = "sum", **where: Unpack[Where]
) -> Output:
    """Puts the rows that ranks looked up back in order, and pools them.

    `batch` is the one that was routed, with `unbucketize_permute` for its indices.
    """
    table = expose_table(rows, "rows")
    batch = normalized(batch)
    (output,) = run(_native.unbucketize, where, rows=table, **jagged(batch), pooling=pooling)
    return output.reshape(output_shape(batch, [table["dim"]] * (batch.features or 0), pooling))

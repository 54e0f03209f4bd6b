"""Operators that rework a batch ahead of its lookup. Lists have an entry for each feature."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from embsim import _native
from embsim._arrays import FP32, INT64, Output, expose_anywhere, exposed, shape_of, view
from embsim._batch import Batch, BatchLike, jagged, normalized, require_shape
from embsim._calls import operate, plain, run
from embsim._errors import Error
from embsim.settings import Where

__all__ = [
    "append_negatives",
    "clamp_ids",
    "deduplicate_bags",
    "expand_pooled",
    "expand_pooled_backward",
    "hash_ids",
    "permute_features",
    "truncate_bags",
    "weigh_positions",
]


def _rework(operator: Any, batch: Batch, where: Where, **settings: object) -> Batch:
    return dataclasses.replace(batch, **operate(operator, where, **jagged(batch), **settings))


def permute_features(batch: BatchLike, order: Sequence[int], **where: Unpack[Where]) -> Batch:
    """Makes feature `order[f]` the result's feature f. Features may be left out, or repeated."""
    order = plain(order)
    result = _rework(_native.permute_features, normalized(batch), where, order=order)
    keys, inverse = result.keys, result.inverse_indices
    return dataclasses.replace(
        result,
        keys=None if keys is None else [keys[f] for f in order],
        inverse_indices=None if inverse is None else view(inverse, "inverse_indices")[order],
    )


def truncate_bags(
    batch: BatchLike,
    max_lengths: Sequence[int],
    *,
    keep: Literal["first", "last"] = "first",
    **where: Unpack[Where],
) -> Batch:
    """Cuts each bag down to its feature's entry of `max_lengths`."""
    batch = normalized(batch, len(max_lengths))
    return _rework(_native.truncate_bags, batch, where, max_lengths=max_lengths, keep=keep)


def hash_ids(batch: BatchLike, rows: Sequence[int], **where: Unpack[Where]) -> Batch:
    """Hashes ids by MurmurHash3's 64-bit finaliser, modulo the rows. 0 rows skips a feature."""
    return _rework(_native.hash_ids, normalized(batch, len(rows)), where, rows=rows)


def clamp_ids(batch: BatchLike, rows: Sequence[int], **where: Unpack[Where]) -> Batch:
    """Moves each id to the nearest row. -1 stays as it is, and so does a feature with 0 rows."""
    return _rework(_native.clamp_ids, normalized(batch, len(rows)), where, rows=rows)


def append_negatives(
    batch: BatchLike,
    rows: Sequence[int],
    count: int = 1,
    *,
    seed: int = 0,
    first_sample: int = 0,
    sample_stride: int = 1,
    **where: Unpack[Where],
) -> Batch:
    """Adds uniform rows to each bag, which depend on the seed, feature and sample alone."""
    batch = normalized(batch, len(rows))
    draws = {"seed": seed, "first_sample": first_sample, "sample_stride": sample_stride}
    return _rework(_native.append_negatives, batch, where, rows=rows, count=count, **draws)


def weigh_positions(batch: BatchLike, position_weights: ArrayLike, **where: Unpack[Where]) -> Batch:
    """Weighs ids by `position_weights[feature, position]`. Later positions take the last weight."""
    shape = shape_of(position_weights, "position_weights")
    batch = normalized(batch, shape[0] if len(shape) == 2 else None)
    weights = exposed(FP32, position_weights=position_weights)
    return _rework(_native.weigh_positions, batch, where, **weights)


def deduplicate_bags(batch: BatchLike, **where: Unpack[Where]) -> Batch:
    """Keeps the first of each feature's equal bags, as VBE with `inverse_indices`."""
    result = _rework(_native.deduplicate_bags, normalized(batch), where)
    inverse: Output = result.inverse_indices
    by_feature = (np.zeros(0, np.int64) if inverse is None else inverse).reshape(
        result.features or 1, -1
    )
    return dataclasses.replace(result, inverse_indices=by_feature)


def _expansion(
    batch: BatchLike, dims: Sequence[int]
) -> tuple[dict[str, Any], int, tuple[int, int]]:
    """Gives both operators' arguments, the pooled output's size, and the expanded one's shape."""
    batch = normalized(batch, len(dims))
    sizes = batch.batch_size_per_feature_per_rank
    if sizes is None or batch.inverse_indices is None or min(dims, default=0) < 1:
        hint = "give one from `deduplicate_bags`, and its tables' widths"
        raise Error("batch", "cannot be expanded", hint)
    samples = math.prod(shape_of(batch.inverse_indices, "inverse_indices")) // len(dims)
    pooled = sum(sum(by_rank) * dim for by_rank, dim in zip(sizes, dims, strict=True))
    arguments: dict[str, Any] = exposed(INT64, inverse_indices=batch.inverse_indices)
    return (
        arguments | {"batch_size_per_feature_per_rank": sizes, "dims": dims},
        pooled,
        (samples, sum(dims)),
    )


def expand_pooled(
    batch: BatchLike, dims: Sequence[int], pooled: ArrayLike, **where: Unpack[Where]
) -> Output:
    """Turns a deduplicated batch's output into the one that the whole batch would have given."""
    arguments, _, shape = _expansion(batch, dims)
    values = expose_anywhere(pooled, "pooled", FP32)
    (output,) = run(_native.expand_pooled, where, **arguments, values=values, size=math.prod(shape))
    return output.reshape(shape)


def expand_pooled_backward(
    batch: BatchLike, dims: Sequence[int], grad_output: ArrayLike, **where: Unpack[Where]
) -> Output:
    """Gives the gradient of `expand_pooled`: for each bag, the sum over its samples."""
    arguments, size, shape = _expansion(batch, dims)
    require_shape(grad_output, shape, "grad_output")
    values = expose_anywhere(grad_output, "grad_output", FP32)
    return run(_native.expand_pooled_backward, where, **arguments, values=values, size=size)[0]

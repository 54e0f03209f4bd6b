"""A batch of bags, and the shape of what a lookup makes of it."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from embsim._arrays import (
    FP32,
    INT64,
    INTEGERS,
    Array,
    Types,
    expose,
    expose_anywhere,
    exposed,
    shape_of,
    view,
)
from embsim._errors import Error


class KeyedJaggedTensor(Protocol):
    """What embsim asks of TorchRec's class."""

    def keys(self) -> list[str]: ...
    def values(self) -> Any: ...
    def offsets(self) -> Any: ...
    def weights_or_none(self) -> Any: ...
    def variable_stride_per_key(self) -> bool: ...
    def stride_per_key_per_rank(self) -> list[list[int]]: ...
    def inverse_indices_or_none(self) -> tuple[list[str], Any] | None: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    """Bags in FBGEMM's layout: bag b is `indices[offsets[b] : offsets[b + 1]]`.

    Bags are ordered by feature, rank and sample. Whatever takes a `Batch` also takes a
    `KeyedJaggedTensor`.
    """

    indices: ArrayLike
    offsets: ArrayLike
    _: dataclasses.KW_ONLY
    features: int | None = None
    """The number of features, where the tables or other arguments do not tell it."""
    keys: Sequence[str] | None = None
    """The features' names."""
    per_sample_weights: ArrayLike | None = None
    batch_size_per_feature_per_rank: Sequence[Sequence[int]] | None = None
    """By feature and rank, the number of bags, if batch sizes are variable (VBE)."""
    inverse_indices: ArrayLike | None = None
    """If bags were deduplicated, [features, samples]: which bag each sample has."""
    labels: ArrayLike | None = None
    timestamps: ArrayLike | None = None
    dense: ArrayLike | None = None
    """[samples, dense features]. Only traces use `labels`, `timestamps` and `dense`."""

    @classmethod
    def of(cls, tensor: KeyedJaggedTensor) -> Self:
        """Converts a `KeyedJaggedTensor`, whose memory the batch then shares."""
        if not hasattr(tensor, "variable_stride_per_key"):
            hint = "give an embsim.Batch or a KeyedJaggedTensor"
            raise Error("batch", f"is a {type(tensor).__name__}", hint)
        keys = tensor.keys()
        inverse = tensor.inverse_indices_or_none()
        return cls(
            tensor.values(),
            tensor.offsets(),
            keys=keys,
            per_sample_weights=tensor.weights_or_none(),
            batch_size_per_feature_per_rank=(
                tensor.stride_per_key_per_rank() if tensor.variable_stride_per_key() else None
            ),
            inverse_indices=inverse[1][[inverse[0].index(k) for k in keys]] if inverse else None,
        )


BatchLike: TypeAlias = Batch | KeyedJaggedTensor


def as_batch(batch: BatchLike) -> Batch:
    return batch if isinstance(batch, Batch) else Batch.of(batch)


def normalized(batch: BatchLike, features: int | None = None) -> Batch:
    """Gives a `Batch` whose `features` are set. They must agree with any that are given here."""
    batch = as_batch(batch)
    lists = (batch.keys, batch.batch_size_per_feature_per_rank)
    counts = {batch.features, features, *(len(x) for x in lists if x is not None)} - {None}
    if not counts:
        raise Error("batch", "does not say how many features it has", "give it `features`")
    if len(counts) > 1:
        numbers = " or ".join(sorted(map(str, counts)))
        raise Error("batch", f"has {numbers} features", "make it agree with the other arguments")
    return dataclasses.replace(batch, features=counts.pop())


class _Feature(NamedTuple):
    ids: Array
    lengths: Array
    weights: Array | None
    batch_sizes: Sequence[int]
    inverse: Array
    """Which bag each sample has."""


def _features_of(batch: Batch) -> Iterator[tuple[str, _Feature]]:
    if not batch.keys:
        raise Error("keys", "are missing", "name the features of each batch in the list")
    ids = np.ravel(expose(batch.indices, "indices", INT64))
    offsets = np.ravel(expose(batch.offsets, "offsets", INT64))
    weights, inverse = batch.per_sample_weights, batch.inverse_indices
    bags, keys = len(offsets) - 1, len(batch.keys)
    sizes = normalized(batch).batch_size_per_feature_per_rank
    sizes = [[bags // keys]] * keys if sizes is None else sizes
    starts = np.cumsum([0, *map(sum, sizes)])
    if starts[-1] != bags:
        raise Error("offsets", f"has {bags} bags, which do not fit the batch's {keys} features")
    for f, key in enumerate(batch.keys):
        own = offsets[starts[f] : starts[f + 1] + 1]
        span = slice(own[0], own[-1])
        feature = _Feature(
            ids[span],
            np.diff(own),
            None if weights is None else view(weights, "per_sample_weights")[span],
            sizes[f],
            np.arange(len(own) - 1) if inverse is None else view(inverse, "inverse_indices")[f],
        )
        yield key, feature


def joined(parts: Sequence[Batch]) -> Batch:
    """Gives one batch with the features of several, which have the same samples.

    A key that several have is taken once, with weights if any has them. Other weights are 1.
    """
    if not parts:
        raise Error("batch", "is an empty list")
    by_key: dict[str, _Feature] = {}
    for key, feature in (item for part in parts for item in _features_of(part)):
        if (first := by_key.get(key)) and not (
            np.array_equal(first.ids, feature.ids)
            and np.array_equal(first.lengths, feature.lengths)
        ):
            raise Error("keys", f"have {key!r} twice, with different ids", "rename one of them")
        if first is None or first.weights is None:
            by_key[key] = feature
    features = list(by_key.values())
    given = {k: value for part in parts for k, value in vars(part).items() if value is not None}
    whole: dict[str, Any] = {name: given.get(name) for name in ("labels", "timestamps", "dense")}
    if "per_sample_weights" in given:
        whole["per_sample_weights"] = np.concatenate(
            [np.ones(len(f.ids), np.float32) if f.weights is None else f.weights for f in features]
        )
    if "batch_size_per_feature_per_rank" in given:
        whole["batch_size_per_feature_per_rank"] = [f.batch_sizes for f in features]
    elif len(sizes := sorted({len(f.lengths) for f in features})) > 1:
        cause = f"has parts of {' and '.join(map(str, sizes))} samples"
        raise Error("batch", cause, "give the batches of one step")
    if "inverse_indices" in given:
        whole["inverse_indices"] = np.stack([f.inverse for f in features])
    ids = np.concatenate([f.ids for f in features])
    offsets = np.concatenate([np.zeros(1, np.int64), *(f.lengths for f in features)]).cumsum()
    return Batch(ids, offsets, keys=list(by_key), **whole)


def jagged(batch: Batch, types: Types = INTEGERS, writable: bool = False) -> dict[str, Any]:
    """Gives the arguments that stand for a normalized batch in the compiled module."""
    return {
        "offsets": expose_anywhere(batch.offsets, "offsets", types, writable),
        "indices": expose_anywhere(batch.indices, "indices", types, writable),
        "features": batch.features,
        "batch_size_per_feature_per_rank": batch.batch_size_per_feature_per_rank,
    } | exposed(FP32, per_sample_weights=batch.per_sample_weights)


def output_width(dims: Sequence[int], pooling: str) -> int:
    """Gives the width of a lookup's output. `dims` are by feature."""
    return sum(dims[:1] if pooling == "none" else dims)


def output_shape(batch: Batch, dims: Sequence[int], pooling: str) -> tuple[int, ...]:
    """Gives the shape of a lookup's output, with -1 for its rows."""
    is_flat = pooling != "none" and batch.batch_size_per_feature_per_rank is not None
    return (-1,) if is_flat else (-1, output_width(dims, pooling))


def require_shape(value: ArrayLike | None, shape: tuple[int, ...], name: str) -> None:
    """Refuses an array that is neither flat nor of that shape, in which -1 is any extent.

    The library checks only an array's size, and a transposed array has the right one.
    """
    found = () if value is None else shape_of(value, name)
    wanted = tuple(own if size == -1 else size for size, own in zip(shape, found, strict=False))
    if len(found) > 1 and found != wanted:
        spelt = "flat" if len(shape) == 1 else str(shape).replace("-1", "any")
        raise Error(name, f"has the shape {found}, but must be {spelt}")

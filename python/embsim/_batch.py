"""A batch of bags, and the shape of what a lookup makes of it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol, Self, TypeAlias

from numpy.typing import ArrayLike

from embsim._arrays import FP32, INTEGERS, Types, exposed, view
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
    """How many there are, where the tables or other arguments do not tell."""
    keys: Sequence[str] | None = None
    """The features' names."""
    per_sample_weights: ArrayLike | None = None
    batch_size_per_feature_per_rank: Sequence[Sequence[int]] | None = None
    """For variable batch sizes (VBE)."""
    inverse_indices: ArrayLike | None = None
    """If bags were deduplicated, [features, samples]: which bag each sample has."""
    labels: ArrayLike | None = None
    timestamps: ArrayLike | None = None
    dense: ArrayLike | None = None
    """[samples, dense features]. Only traces use these three."""

    @classmethod
    def of(cls, tensor: KeyedJaggedTensor) -> Self:
        """Shares the tensor's memory."""
        if not hasattr(tensor, "variable_stride_per_key"):
            raise Error(
                "batch",
                f"is a {type(tensor).__name__}",
                "give an embsim.Batch or a KeyedJaggedTensor",
            )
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


def normalized(batch: BatchLike, features: int | None = None) -> Batch:
    """With its number of features, which must be `features` if both are known."""
    if not isinstance(batch, Batch):
        batch = Batch.of(batch)
    for name in ("indices", "offsets"):
        if getattr(batch, name) is None:
            raise Error(name, "is missing", "give an array")
    lists = (batch.keys, batch.batch_size_per_feature_per_rank)
    counts = {batch.features, features, *(len(x) for x in lists if x is not None)} - {None}
    if not counts:
        raise Error("batch", "does not say how many features it has", "give it `features`")
    if len(counts) > 1:
        numbers = " or ".join(sorted(map(str, counts)))
        raise Error("batch", f"has {numbers} features", "make it agree with the other arguments")
    return dataclasses.replace(batch, features=counts.pop())


def bag_counts(batch: Batch) -> dict[str, Any]:
    """The arguments that tell the compiled module how a normalized batch's bags are shared out."""
    sizes = batch.batch_size_per_feature_per_rank
    return {"features": batch.features, "batch_size_per_feature_per_rank": sizes}


def jagged(batch: Batch, types: Types = INTEGERS) -> dict[str, Any]:
    """The arguments that stand for a normalized batch in the compiled module."""
    integers = exposed(types, offsets=batch.offsets, indices=batch.indices)
    return bag_counts(batch) | integers | exposed(FP32, per_sample_weights=batch.per_sample_weights)


def output_shape(batch: Batch, dims: Sequence[int], pooling: str) -> tuple[int, ...]:
    """`dims` has each feature's width."""
    if pooling == "none":
        return view(batch.indices, "indices").size, dims[0]
    if batch.batch_size_per_feature_per_rank is not None:
        return (-1,)
    return (view(batch.offsets, "offsets").size - 1) // len(dims), sum(dims)


def require_rows(value: ArrayLike | None, rows: int, name: str) -> None:
    """For an optimizer's state, whose size the library checks."""
    if value is not None and rows > 0:
        require_shape(value, (rows, view(value, name).size // rows), name)


def require_shape(value: ArrayLike, shape: tuple[int, ...], name: str) -> None:
    """It may also be flat. A transposed array has the right size, so that alone is no check."""
    array = view(value, name)
    if array.ndim > 1 and array.shape != shape:
        wanted = "flat" if shape == (-1,) else str(shape)
        raise Error(name, f"has the shape {array.shape}, but must be {wanted}")

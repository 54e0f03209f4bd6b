"""The operators of FBGEMM's cache."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Unpack

from numpy.typing import ArrayLike

from embsim import _native
from embsim._arrays import Array
from embsim._batch import BatchLike, normalized
from embsim._streams import stream, with_defaults
from embsim.settings import Where

__all__ = [
    "CacheDirectory",
    "Unique",
    "get_unique_indices",
    "linearize_cache_indices",
    "linearize_cache_indices_from_row_idx",
]


def linearize_cache_indices(
    cache_hash_size_cumsum: Sequence[int],
    batch: BatchLike,
    *,
    indices_base_offset: int = 0,
    **where: Unpack[Where],
) -> Array:
    """Each index's row among all cached tables, or their total if it is uncached or pruned."""
    linear: Array = _native.linearize_cache_indices(
        stream(where),
        cache_hash_size_cumsum=cache_hash_size_cumsum,
        batch=normalized(batch, len(cache_hash_size_cumsum) - 1),
        indices_base_offset=indices_base_offset,
    )[0]
    return linear


def linearize_cache_indices_from_row_idx(
    cache_hash_size_cumsum: Sequence[int],
    update_table_indices: ArrayLike,
    update_row_indices: ArrayLike,
    **where: Unpack[Where],
) -> Array:
    """The same for rows whose features are given one by one."""
    linear: Array = _native.linearize_cache_indices_from_row_idx(
        stream(where),
        cache_hash_size_cumsum=cache_hash_size_cumsum,
        update_table_indices=update_table_indices,
        update_row_indices=update_row_indices,
    )[0]
    return linear


class Unique(NamedTuple):
    unique_indices: Array
    counts: Array
    order: Array
    """The stable argsort, which FBGEMM calls the inverse."""


def get_unique_indices(
    linear_indices: ArrayLike, max_indices: int, **where: Unpack[Where]
) -> Unique:
    """The distinct ids in ascending order. All must lie in [0, max_indices]."""
    ids, (length,), counts, order = _native.get_unique_indices(
        stream(where), linear_indices=linear_indices, max_indices=max_indices
    )
    return Unique(ids[:length], counts[:length], order)


class CacheDirectory:
    """Which linear id sits in which line of FBGEMM's cache."""

    def __init__(
        self,
        cache_sets: int,
        total_cache_hash_size: int,
        *,
        policy: Literal["fbgemm-lru", "fbgemm-lfu", "fbgemm-direct"] = "fbgemm-lru",
        locking: bool = False,
        wide_sets: bool = False,
        num_passes: int = 1,
        min_splitable_pass_size: int | None = None,
        **where: Unpack[Where],
    ) -> None:
        options = {
            "cache_sets": cache_sets,
            "total_cache_hash_size": total_cache_hash_size,
            "policy": policy,
            "locking": locking,
            "wide_sets": wide_sets,
            "num_passes": num_passes,
            "min_splitable_pass_size": min_splitable_pass_size,
        }
        self._module = _native.CacheDirectory.make(options=options, **with_defaults(where))

    def prefetch(self, linear_indices: ArrayLike) -> Array:
        """Inserts a batch's misses, and returns each id's line or -1."""
        lines: Array = self._module.locate(linear_indices=linear_indices, prefetch=True)[0]
        return lines

    def locate(self, linear_indices: ArrayLike) -> Array:
        """Returns the same, but changes nothing."""
        lines: Array = self._module.locate(linear_indices=linear_indices, prefetch=False)[0]
        return lines

    def release(self) -> None:
        """With `locking`, gives up the locks of the oldest batch."""
        self._module.release()

    def counters(self) -> dict[str, int]:
        """FBGEMM's six, and the lookups and misses that a hit rate needs."""
        return dict(self._module.counters())

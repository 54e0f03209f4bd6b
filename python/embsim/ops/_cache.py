"""The operators of FBGEMM's cache."""

from collections.abc import Sequence
from typing import NamedTuple, Unpack

from numpy.typing import ArrayLike

from embsim import _keywords, _native
from embsim._arrays import INT64, INTEGERS, Output, exposed, to_numpy
from embsim._batch import BatchLike, jagged, normalized
from embsim._calls import call, launch, make, run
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
) -> Output:
    """Gives each index's row among all cached rows, or their total if it is uncached or pruned."""
    arguments = jagged(normalized(batch, len(cache_hash_size_cumsum) - 1))
    arguments["cache_hash_size_cumsum"] = cache_hash_size_cumsum
    arguments["indices_base_offset"] = indices_base_offset
    return run(_native.linearize_cache_indices, where, **arguments)[0]


def linearize_cache_indices_from_row_idx(
    cache_hash_size_cumsum: Sequence[int],
    update_table_indices: ArrayLike,
    update_row_indices: ArrayLike,
    **where: Unpack[Where],
) -> Output:
    """Does what `linearize_cache_indices` does, for rows whose features are given one by one."""
    return run(
        _native.linearize_cache_indices_from_row_idx,
        where,
        cache_hash_size_cumsum=cache_hash_size_cumsum,
        **exposed(INTEGERS, update_table_indices=update_table_indices),
        **exposed(INTEGERS, update_row_indices=update_row_indices),
    )[0]


class Unique(NamedTuple):
    unique_indices: Output
    counts: Output
    order: Output
    """The stable argsort, which FBGEMM calls the inverse."""


def get_unique_indices(
    linear_indices: ArrayLike, max_indices: int, **where: Unpack[Where]
) -> Unique:
    """Gives the distinct ids in ascending order. All ids must lie in [0, max_indices]."""
    given = exposed(INT64, linear_indices=linear_indices)
    ids, lengths, counts, order = run(
        _native.get_unique_indices, where, **given, max_indices=max_indices
    )
    (length,) = to_numpy(lengths)
    return Unique(ids[:length], counts[:length], order)


class CacheDirectory:
    """Keeps track of which linear id sits in which line of FBGEMM's cache."""

    def __init__(
        self,
        cache_sets: int,
        total_cache_hash_size: int,
        **options: Unpack[_keywords.CacheDirectory],
    ) -> None:
        sizes = {"cache_sets": cache_sets, "total_cache_hash_size": total_cache_hash_size}
        self._module = make("CacheDirectory", options, **sizes)

    def prefetch(self, linear_indices: ArrayLike) -> Output:
        """Inserts a batch's misses, and returns each id's line or -1."""
        return self._lines(linear_indices, prefetch=True)

    def locate(self, linear_indices: ArrayLike) -> Output:
        """Returns each id's line or -1, and changes nothing."""
        return self._lines(linear_indices, prefetch=False)

    def release(self) -> None:
        """With `locking`, gives up the locks of the oldest batch."""
        call(self._module.release)

    def counters(self) -> dict[str, int]:
        """Gives FBGEMM's six counters, and the lookups and misses that a hit rate needs."""
        return dict(call(self._module.counters))

    def _lines(self, linear_indices: ArrayLike, prefetch: bool) -> Output:
        given = exposed(INT64, linear_indices=linear_indices)
        return launch(self._module.locate, **given, prefetch=prefetch)[0]

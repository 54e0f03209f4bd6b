"""The operators, under FBGEMM's names.

They read NumPy arrays and PyTorch's CPU tensors where they lie, and return NumPy arrays. On `cuda`
and `emulated`, each call copies its arrays there and back.
"""

from embsim import _native
from embsim.ops._cache import (
    CacheDirectory,
    Unique,
    get_unique_indices,
    linearize_cache_indices,
    linearize_cache_indices_from_row_idx,
)
from embsim.ops._inference import (
    Bucketized,
    block_bucketize,
    make_pruning_hash_table,
    pruned_lookup,
    quantize_rows,
    unbucketize,
)
from embsim.ops._lookup import bounds_check_indices, tbe_backward, tbe_forward, zero_state
from embsim.ops._postprocs import (
    append_negatives,
    clamp_ids,
    deduplicate_bags,
    expand_pooled,
    expand_pooled_backward,
    hash_ids,
    permute_features,
    truncate_bags,
    weigh_positions,
)

__all__ = [
    "Bucketized",
    "CacheDirectory",
    "Unique",
    "append_negatives",
    "backends",
    "block_bucketize",
    "bounds_check_indices",
    "clamp_ids",
    "deduplicate_bags",
    "expand_pooled",
    "expand_pooled_backward",
    "get_unique_indices",
    "hash_ids",
    "linearize_cache_indices",
    "linearize_cache_indices_from_row_idx",
    "make_pruning_hash_table",
    "permute_features",
    "pruned_lookup",
    "quantize_rows",
    "tbe_backward",
    "tbe_forward",
    "truncate_bags",
    "unbucketize",
    "weigh_positions",
    "zero_state",
]


def backends() -> list[str]:
    """Those that can run here. Asking for another says why it cannot."""
    return [name for name, why_not in _native.backends().items() if not why_not]

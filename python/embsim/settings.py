"""The dicts that operators and modules take. A key that is left out has the C++ default."""

import os
from typing import Literal, Required, TypeAlias, TypedDict

from numpy.typing import ArrayLike

__all__ = [
    "Backend",
    "Blocks",
    "BoundsCheckMode",
    "Cache",
    "Collision",
    "DType",
    "Eviction",
    "Optimizer",
    "Path",
    "Pooling",
    "QuantizedTable",
    "RecordedTable",
    "RowFormat",
    "ShardedTable",
    "State",
    "Store",
    "Table",
    "Where",
]

Path: TypeAlias = str | os.PathLike[str]
Backend: TypeAlias = Literal["plain", "simd", "cuda", "emulated"]
DType: TypeAlias = Literal["fp32", "fp16", "bf16"]
Pooling: TypeAlias = Literal["sum", "mean", "none"]
BoundsCheckMode: TypeAlias = Literal["fatal", "warning", "ignore", "none"]
Store: TypeAlias = Literal["resident", "dram", "rocksdb"]


class Where(TypedDict, total=False):
    """By default `simd`, with a thread for each core."""

    backend: Backend
    threads: int


class Table(TypedDict, total=False):
    name: Required[str]
    rows: int
    dim: int
    dtype: DType | Literal["int8", "int4", "int2", "nfp8"]
    """The quantised types are for traces only."""
    pooling: Pooling
    placement: Literal["device", "host", "cached"]
    module: Literal["dense", "kv", "mch", "hash"]
    ids: Literal["identity", "modulo", "dense", "checked"]
    buckets: int
    """In a trace, TorchRec's `total_num_buckets`."""


class RecordedTable(Table, total=False):
    features: list[str]
    """The keys that read it. By default, its name."""


class Optimizer(TypedDict, total=False):
    name: Literal[
        "exact_sgd",
        "exact_adagrad",
        "exact_row_wise_adagrad",
        "adam",
        "partial_row_wise_adam",
        "lamb",
        "partial_row_wise_lamb",
        "lars_sgd",
    ]
    learning_rate: float
    eps: float
    beta1: float
    beta2: float
    eta: float
    momentum: float
    weight_decay: float
    weight_decay_mode: Literal["none", "l2", "decouple"]
    max_norm: float
    max_gradient: float
    stochastic_rounding: bool
    seed: int


class State(TypedDict, total=False):
    """One table's, as far as its optimizer has them."""

    momentum1: ArrayLike
    momentum2: ArrayLike


class RowFormat(TypedDict, total=False):
    bits: int
    layout: Literal["tbe", "fused"]
    row_alignment: int


class QuantizedTable(RowFormat):
    bytes: ArrayLike
    dim: int


class Blocks(TypedDict, total=False):
    size: int
    total_num_blocks: int
    keep_orig_idx: bool
    keep_pruned: bool


class Cache(TypedDict, total=False):
    policy: Literal["fbgemm-lru", "fbgemm-lfu"]
    load_factor: float
    sets: int
    precision: DType
    prefetch_pipeline: bool
    num_passes: int
    min_splitable_pass_size: int


class Eviction(TypedDict, total=False):
    rule: Literal["none", "age", "count", "age_and_count", "l2_norm", "oldest"]
    ttl: int
    min_count: int
    count_decay: float
    min_norm: float
    every_steps: int
    max_rows: int
    max_bytes: int


class Collision(TypedDict, total=False):
    buckets: int
    input_hash_size: int
    # For mch.
    mch_policy: Literal["lfu", "lru", "distance_lfu"]
    eviction_interval: int
    decay_exponent: float
    mch_filter: Literal["none", "dynamic", "average", "probabilistic"]
    threshold_skew_multiplier: float
    per_id_probability: float
    history_size: int
    # For hash.
    max_probe: int
    hash_eviction: Literal["none", "ttl", "lru"]
    ttl: int
    disable_fallback: bool


class ShardedTable(Table, total=False):
    load_factor: float
    collision: Collision
    store: Store
    eviction: Eviction

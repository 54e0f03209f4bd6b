"""The types of the commands' options. A list stands for values that are joined with commas."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Protocol, TypeAlias, TypedDict, TypeVar

from numpy.typing import ArrayLike

from embsim._batch import BatchLike
from embsim.settings import Backend, DType, Path, Store

T = TypeVar("T")
Some: TypeAlias = T | Iterable[T]
Column: TypeAlias = str | int
Size: TypeAlias = int | str


class Frame(Protocol):
    """A data frame of pandas, Polars, Arrow or the like."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Ids: TypeAlias = Some[Path | Frame | ArrayLike | Mapping[str, Any] | BatchLike]
"""A trace; or files, frames, arrays, dicts of arrays or batches, which are imported first."""


class Common(TypedDict, total=False):
    report: Path
    overwrite: bool
    seed: int
    threads: int


class Import(Common, total=False):
    columns: Some[Column]
    bag_by: Column
    sort_by: Column
    batch_size: int
    ids: Literal["identity", "modulo", "dense", "checked"]
    rows: int
    dim: int
    tables: Path
    label: Column
    dense: Some[Column]
    timestamp: Column
    format: str
    delimiter: str
    header: bool
    quotes: bool
    encoding: str
    list_separator: str
    dates: Literal["dmy", "mdy"]
    features: int


class Generate(Common, total=False):
    preset: Literal["mlperf-dlrm-v2", "meta-2021", "meta-2022"]
    tables: int
    rows: int
    pooling: int
    dim: int
    dtype: DType
    batch_size: int
    batches: int
    zipf: float
    drift: float
    new_ids: float
    vbe_ranks: int
    weighted: bool


class Export(Common, total=False):
    format: Literal["oracleGeneral", "npy"]


class Demo(Common, total=False):
    output: Path
    backend: Backend


class Check(Import, total=False):
    case: Some[Path]
    shapes: bool
    batches: int
    output: Path
    backend: Some[Backend]


class _Ranks(Import, total=False):
    ranks: int
    sharding: Path


class Replay(_Ranks, total=False):
    policy: Some[str]
    load_factor: Some[float]
    cache_rows: Some[int]
    explain: bool
    warmup: int
    lookahead: int
    optimizer: str
    per_batch: bool
    csv: Path
    ways: int
    prefetch_depth: int
    passes: int
    min_pass_size: int
    backend: Backend
    one_tbe_per_table: bool


class Curve(_Ranks, total=False):
    load_factor: Some[float]
    cache_rows: Some[int]
    bins: int
    csv: Path


class Plan(_Ranks, total=False):
    optimizer: str
    prefetch_pipeline: bool
    output: Path
    one_tbe_per_table: bool


class Zch(_Ranks, total=False):
    module: Some[Literal["kv", "mch", "hash", "modulo"]]
    slots: Some[int]
    budget: Some[Size]
    optimizer: str
    ttl: int
    clock: Literal["batches", "timestamps"]
    csv: Path
    mch_policy: Literal["lfu", "lru", "distance_lfu"]
    eviction_interval: int
    decay_exponent: float
    mch_filter: Literal["none", "dynamic", "average", "probabilistic"]
    history_size: int
    hash_eviction: Literal["none", "ttl", "lru"]
    max_probe: int
    kv_eviction: Literal["oldest", "age", "count", "age_and_count", "none"]
    kv_interval: int
    min_count: int
    count_decay: float
    buckets: int
    input_hash_size: int


class Infer(Import, total=False):
    bits: int
    layout: Literal["tbe", "fused"]
    shards: int
    first_batch: int
    batches: int
    backend: Backend


class Pipeline(_Ranks, total=False):
    schedule: Some[Path]
    postproc: Some[str] | None
    pipeline_postproc: Some[bool]
    steps: int
    run: bool
    backend: Backend
    timeline: Path
    dense_us: tuple[float, float]
    from_profile: Some[Path]
    dense_parameters: int
    stage_us: Mapping[str, float]
    hardware: Path
    nccl: Path
    one_tbe_per_table: bool
    plan: Path
    load_factor: float
    optimizer: str


class Profile(Common, total=False):
    scale: Mapping[str, float]
    timeline: Path


class Train(Import, total=False):
    epochs: int
    steps: int
    output: Path
    checkpoint_every: int
    resume: Path
    backend: Backend
    module: Literal["dense", "kv", "mch", "hash"]
    load_factor: float
    slots: int
    store: Store
    folder: Path
    model: Path
    bottom: Some[int]
    top: Some[int]
    optimizer: str
    learning_rate: float
    teacher: bool
    no_shuffle: bool
    shuffle_window: int
    stop_together: bool
    workers: int
    schedule: Path
    postproc: Some[str]
    pipeline_postproc: bool
    start_batch: int
    timeline: Path
    sharding: Path
    one_tbe_per_table: bool
    plan: Path


class Sweep(Common, total=False):
    output: Path


class Bench(Import, total=False):
    filter: str
    backend: Some[Backend]
    rounds: int
    batches: int


class BenchCompare(Common, total=False):
    threshold: float
    filter: str
    backend: Some[Backend]
    rounds: int
    trace: Path
    batches: int

"""Reference kernels and simulators for recommendation models' embeddings.

Each command of `embsim` is a function here. `embsim.ops` has the operators, and `embsim.testing`
checks a kernel of yours.
"""

from embsim import _native, ops, settings, testing
from embsim._batch import Batch
from embsim._errors import Caution, Error
from embsim._jobs import (
    bench,
    bench_compare,
    check,
    curve,
    demo,
    export_trace,
    generate_trace,
    import_trace,
    infer,
    pipeline,
    plan,
    profile,
    replay,
    sweep,
    trace_stats,
    train,
    zch,
)
from embsim._modules import (
    Context,
    EmbeddingModule,
    KeyValueEmbedding,
    ManagedCollisionEmbedding,
    QuantizedCollection,
    ShardedEmbedding,
    TableBatchedEmbedding,
)
from embsim._recorder import Recorder
from embsim._results import Result
from embsim._torchrec import Curves, Plan
from embsim._trace import Trace

__version__: str = _native.version

__all__ = [
    "Batch",
    "Caution",
    "Context",
    "Curves",
    "EmbeddingModule",
    "Error",
    "KeyValueEmbedding",
    "ManagedCollisionEmbedding",
    "Plan",
    "QuantizedCollection",
    "Recorder",
    "Result",
    "ShardedEmbedding",
    "TableBatchedEmbedding",
    "Trace",
    "bench",
    "bench_compare",
    "check",
    "curve",
    "demo",
    "export_trace",
    "generate_trace",
    "import_trace",
    "infer",
    "ops",
    "pipeline",
    "plan",
    "profile",
    "replay",
    "settings",
    "sweep",
    "testing",
    "trace_stats",
    "train",
    "zch",
]

"""Reference kernels and simulators for recommendation models' embeddings.

Each command of `embsim` is a function here. `embsim.ops` has the operators, `embsim.testing`
checks a kernel of yours, and `embsim.ptx` runs a CUDA kernel without a GPU. `embsim.torch`, which
you import yourself, has the modules for PyTorch.
"""

import typing as _typing

from embsim import _native
from embsim import ops as ops
from embsim import ptx as ptx
from embsim import settings as settings
from embsim import testing as testing
from embsim._batch import Batch as Batch
from embsim._bench import bench_kernel as bench_kernel
from embsim._errors import Caution as Caution
from embsim._errors import Error as Error
from embsim._functions import *  # noqa: F403
from embsim._gpu import GpuArray as GpuArray
from embsim._gpu import synchronize as synchronize
from embsim._gpu import use_stream as use_stream
from embsim._modules import Context as Context
from embsim._modules import EmbeddingModule as EmbeddingModule
from embsim._modules import KeyValueEmbedding as KeyValueEmbedding
from embsim._modules import ManagedCollisionEmbedding as ManagedCollisionEmbedding
from embsim._modules import QuantizedCollection as QuantizedCollection
from embsim._modules import ShardedEmbedding as ShardedEmbedding
from embsim._modules import TableBatchedEmbedding as TableBatchedEmbedding
from embsim._recorder import Recorder as Recorder
from embsim._results import Result as Result
from embsim._setup import with_setup as with_setup
from embsim._torchrec import Curves as Curves
from embsim._torchrec import Plan as Plan
from embsim._trace import Trace as Trace

__version__: str = _native.version

# `help` lists only these names. Type checkers would read a computed list as an empty one.
if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if not name.startswith("_")]

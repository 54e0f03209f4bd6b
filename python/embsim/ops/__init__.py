"""The operators, under FBGEMM's names.

They read NumPy arrays and PyTorch's CPU tensors where they lie, and return NumPy arrays. On `cuda`
and `emulated`, each call copies such arrays there and back. Arrays that are on a GPU already are
used in place, on the caller's stream, and the results are then `embsim.GpuArray`s.
"""

from embsim import _native
from embsim.ops._cache import *  # noqa: F403
from embsim.ops._inference import *  # noqa: F403
from embsim.ops._lookup import *  # noqa: F403
from embsim.ops._postprocs import *  # noqa: F403


def backends() -> list[str]:
    """Names the backends that can run here. Asking for another gives the reason why it cannot."""
    return list(_native.backends())

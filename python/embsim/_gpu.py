"""Arrays in a GPU's memory, which come and go through DLPack, and the streams that use them."""

import contextlib
import contextvars
import dataclasses
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from embsim import _native
from embsim._errors import Error

# DLPack's numbers for kinds of memory. Pinned memory counts as the host's, and managed as a GPU's.
_HOST, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
HOST_KINDS = (_HOST, _PINNED)
# DLPack's numbers for streams that have no handle.
_NO_STREAM, _DEFAULT_STREAM, _PER_THREAD_STREAM = -1, 1, 2

_chosen_stream: contextvars.ContextVar[int | None] = contextvars.ContextVar("stream", default=None)


@contextlib.contextmanager
def use_stream(stream: Any) -> Iterator[None]:
    """Within this block, calls whose arrays are on a GPU run on that CUDA stream.

    `stream` is PyTorch's or CuPy's, an object with `__cuda_stream__`, or a handle as an int.
    """
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle) is not int or handle < 0:
        raise Error("stream", f"{stream!r} is not a CUDA stream", "give one, or its handle")
    if handle == _PER_THREAD_STREAM:
        raise Error("stream", "is the per-thread default stream", "create a stream for the thread")
    token = _chosen_stream.set(handle or _DEFAULT_STREAM)
    try:
        yield
    finally:
        _chosen_stream.reset(token)


def current_stream(device: int) -> int:
    """Gives the stream of `use_stream`, or else PyTorch's current one, or else CUDA's default."""
    if (chosen := _chosen_stream.get()) is not None:
        return chosen
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        return int(torch.cuda.current_stream(device).cuda_stream) or _DEFAULT_STREAM
    return _DEFAULT_STREAM


def synchronize() -> None:
    """Waits for every call that was queued on a GPU, and raises any bad input that it met."""
    _native.synchronize()


def gpu_in_dlpack(value: Any, name: str) -> int | None:
    """Gives the GPU that an object names through DLPack, or None if it names none."""
    try:
        kind, index = value.__dlpack_device__()
    except (AttributeError, TypeError, ValueError):  # Arrow raises for types that DLPack lacks.
        return None
    if kind not in (*HOST_KINDS, _CUDA, _MANAGED):
        raise Error(name, f"is on a device of DLPack's type {int(kind)}", "move it to the host")
    return int(index) if kind in (_CUDA, _MANAGED) else None


@dataclasses.dataclass
class GpuArgument:
    """A user's array on a GPU. Its memory is borrowed once the call's stream is known."""

    source: Any
    name: str
    device: int
    types: Sequence[str]
    writable: bool
    memory: Any = None

    def __len__(self) -> int:
        return int(self.source.shape[0])

    def borrow(self, stream: int) -> None:
        """Takes the memory, and has its owner make `stream` wait until the values are ready."""
        try:
            capsule = self._capsule(stream)
        except BufferError as error:
            raise Error(self.name, f"cannot be shared through DLPack: {error}") from error
        self.memory = _native.GpuMemory.from_capsule(capsule, self.name, self.types, self.writable)

    def _capsule(self, stream: int) -> Any:
        if hasattr(self.source, "is_cuda"):  # PyTorch shares only what is on its current GPU.
            with sys.modules["torch"].cuda.device(self.device):
                return self.source.detach().__dlpack__(stream=stream)
        try:
            return self.source.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:  # The owner is older than DLPack 1.0.
            return self.source.__dlpack__(stream=stream)


@dataclasses.dataclass(frozen=True, eq=False)
class GpuArray:
    """A result in a GPU's memory, which `torch.from_dlpack` or `cupy.from_dlpack` then shares."""

    _memory: Any = dataclasses.field(repr=False)
    shape: tuple[int, ...]
    device: int
    stream: int
    """The stream on which the array is written."""

    @property
    def dtype(self) -> np.dtype[Any]:
        name: str = self._memory.dtype
        return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, *shape: Any) -> "GpuArray":
        """Gives the same memory in another shape, as NumPy's `reshape` does."""
        stand_in = np.broadcast_to(False, self.size)  # It has the size, but takes no memory.
        return dataclasses.replace(self, shape=stand_in.reshape(*shape).shape)

    def __getitem__(self, rows: slice) -> "GpuArray":
        """Gives the first rows, as in `array[:n]`. For other indexing, use `from_dlpack` first."""
        if not isinstance(rows, slice) or rows.start or rows.step:
            raise TypeError("a GpuArray has only the index [:n]; give it to from_dlpack for others")
        return dataclasses.replace(self, shape=(len(range(len(self))[rows]), *self.shape[1:]))

    def numpy(self) -> npt.NDArray[Any]:
        """Waits for the array's stream, and copies the array to the host."""
        flat = np.asarray(self._memory.to_host(self.device, self.stream)).view(self.dtype)
        return flat[: self.size].reshape(self.shape)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.device

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        """Shares the memory, and makes the consumer's `stream` wait until it has been written."""
        stream = stream or _DEFAULT_STREAM
        if stream not in (_NO_STREAM, self.stream):
            _native.order_streams(self.device, self.stream, stream)
        return self._memory.exporter(self.shape, self.device).__dlpack__(**options)

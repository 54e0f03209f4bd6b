"""NumPy's views of the arrays and tensors that users give. The compiled module calls these."""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from embsim._errors import Error, optional

Array: TypeAlias = npt.NDArray[Any]

_DTYPES: dict[str, np.dtype[Any]] = {
    "fp32": np.dtype(np.float32),
    "fp16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "int64": np.dtype(np.int64),
    "int32": np.dtype(np.int32),
    "uint8": np.dtype(np.uint8),
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def on_host(value: Any) -> Any:
    """A copy of a tensor that is on a GPU, and anything else as it is."""
    return value.detach().cpu() if is_tensor(value) else value


def view(value: Any, name: str) -> Array:
    """The memory of an array or tensor, or else a new array."""
    try:
        if not is_tensor(value):
            return np.asarray(value)
        if value.device.type != "cpu":
            raise Error(name, f"is on {value.device}", "move it with .cpu()")
        torch = sys.modules["torch"]
        if value.dtype == torch.bfloat16:
            return np.asarray(value.detach().view(torch.int16).numpy()).view(_DTYPES["bf16"])
        return np.asarray(value.detach().numpy())
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(name, f"is not an array: {error}") from error


def to_tensor(array: Array) -> Any:
    torch = optional("torch", "tensors")
    if array.dtype == _DTYPES["bf16"]:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def take(value: Any, name: str, types: Sequence[str], writable: bool = False) -> Array:
    """As one of `types`, without gaps. It is a copy only if that changes no value or outcome."""
    if value is None:
        raise Error(name, "is missing", "give an array")
    array = view(value, name)
    is_list = isinstance(value, list | tuple | range)
    if writable and (is_list or not array.flags.behaved or not array.flags.c_contiguous):
        raise Error(name, "cannot be updated in place", "give a writable array without gaps")
    wanted = [_DTYPES[name] for name in types]
    if array.dtype == np.uint64 and "int64" in types:
        array = array.view(np.int64)  # Ids wrap, as in a tensor.
    if array.dtype not in wanted:
        if writable or not _converts(array, wanted[0], is_list):
            choice = " or ".join(map(str, wanted))
            raise Error(name, f"is {array.dtype}, but must be {choice}", "convert it")
        array = array.astype(wanted[0])
    return np.require(array, requirements=["C_CONTIGUOUS", "ALIGNED"])


def _converts(array: Array, to: np.dtype[Any], is_list: bool) -> bool:
    if to.kind == "f":  # A list's numbers have no precision of their own.
        return is_list and array.dtype.kind in "iuf"
    return array.size == 0 or (array.dtype.kind in "iu" and np.can_cast(array.dtype, to))


def expose(array: Array) -> tuple[Array, str]:
    """Its bytes, since the buffer protocol has no bf16, and the name of its type."""
    return array.reshape(-1).view(np.uint8), _NAMES[array.dtype]


def empty(size: int, dtype: str) -> Array:
    return np.empty(size, _DTYPES[dtype])

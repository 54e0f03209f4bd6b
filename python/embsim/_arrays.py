"""The arrays and tensors that users give, as NumPy's views and as the compiled module's."""

import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from embsim._errors import Error, optional
from embsim._gpu import GpuArgument, GpuArray, gpu_in_dlpack

Array: TypeAlias = npt.NDArray[Any]

Output: TypeAlias = Any
"""A NumPy array, or a `GpuArray` if the call's own arrays were on a GPU."""

Memory: TypeAlias = memoryview | GpuArgument
"""An array as the compiled module takes it."""

Types: TypeAlias = tuple[type[np.generic], ...]
"""The types that an array may have. One of another type is converted to the first, if it can be."""

FLOATS: Types = (np.float32, np.float16, ml_dtypes.bfloat16)
FP32: Types = (np.float32,)
INTEGERS: Types = (np.int64, np.int32)
INT64: Types = (np.int64,)
BYTES: Types = (np.uint8,)

_RESULT_TYPES = {"H": np.dtype(ml_dtypes.bfloat16), "q": np.dtype("int64")}
"""By a memoryview's format. NumPy would take "q" for longlong, which pandas tells from int64."""


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def gpu_of(value: Any, name: str) -> int | None:
    """Gives the index of the GPU that an array lies on, or None if it is on the host."""
    if is_tensor(value):
        return int(value.device.index) if value.is_cuda else None
    return gpu_in_dlpack(value, name)


def on_host(value: Any) -> Any:
    """Copies a tensor from a GPU to the host, and gives anything else as it is."""
    return value.detach().cpu() if is_tensor(value) else value


def view(value: Any, name: str) -> Array:
    """Gives NumPy's view of an array or tensor, or for anything else a new array."""
    if (device := gpu_of(value, name)) is not None:
        raise not_on_host(name, device)
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        if not is_tensor(value):
            return np.asarray(value)
        if value.device.type != "cpu":
            raise Error(name, f"is on {value.device}", "move it with .cpu()")
        torch = sys.modules["torch"]
        if value.dtype == torch.bfloat16:
            return np.asarray(value.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16))
        return np.asarray(value.detach().numpy())
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(name, f"is not an array: {error}") from error


def not_on_host(name: str, device: int) -> Error:
    return Error(name, f"is on GPU {device}", "copy it to the host, as with .cpu()")


def shape_of(value: Any, name: str) -> tuple[int, ...]:
    """Gives the shape of an array on the host or a GPU."""
    return view(value, name).shape if gpu_of(value, name) is None else tuple(value.shape)


def to_numpy(output: Output) -> Array:
    """Gives a result on the host. For one on a GPU, this waits."""
    return output.numpy() if isinstance(output, GpuArray) else np.asarray(output)


def to_tensor(array: Array) -> Any:
    torch = optional("torch", "tensors")
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def expose(value: Any, name: str, types: Types, writable: bool = False) -> memoryview:
    """Gives an array's memory as one of `types`, without gaps. It copies only if that is safe."""
    if value is None:
        raise Error(name, "is missing", "give an array")
    array = view(value, name)
    is_list = isinstance(value, list | tuple | range)
    if writable and (is_list or not array.flags.behaved or not array.flags.c_contiguous):
        raise Error(name, "cannot be updated in place", "give a writable array without gaps")
    wanted = [np.dtype(kind) for kind in types]
    if array.dtype == np.uint64 and np.int64 in types:
        array = array.view(np.int64)  # Ids wrap, as in a tensor.
    if array.dtype not in wanted:
        if writable or not _converts(array, wanted[0], is_list):
            choice = " or ".join(map(str, wanted))
            raise Error(name, f"is {array.dtype}, but must be {choice}", "convert it")
        array = array.astype(wanted[0])
    array = np.require(array, requirements=["C_CONTIGUOUS", "ALIGNED"])
    # The buffer protocol has no bf16, so uint16 stands for that type.
    memory = (array.view(np.uint16) if array.dtype == ml_dtypes.bfloat16 else array).data
    return memory if writable else memory.toreadonly()


def expose_anywhere(value: Any, name: str, types: Types, writable: bool = False) -> Memory:
    """Does what `expose` does, but also takes an array on a GPU, which is never copied."""
    if (device := gpu_of(value, name)) is not None:
        return GpuArgument(value, name, device, [np.dtype(t).name for t in types], writable)
    return expose(value, name, types, writable)


def exposed(types: Types, writable: bool = False, **values: Any) -> dict[str, Memory | None]:
    """Applies `expose_anywhere` to arguments by their names. None stays None."""
    return {
        name: None if value is None else expose_anywhere(value, name, types, writable)
        for name, value in values.items()
    }


def expose_table(table: Any, name: str, writable: bool = False) -> dict[str, Any]:
    """Gives a table's `bytes` and its `dim`, and for a quantised one the keys of its format."""
    if isinstance(table, Mapping) and not writable:
        if "bytes" not in table:
            raise Error(name, "has no `bytes`", "give what `quantize_rows` returns")
        return {**table, "bytes": expose_anywhere(table["bytes"], name, BYTES)}
    shape = shape_of(table, name)
    if len(shape) != 2:
        raise Error(name, f"has the shape {shape}", "give an array of [rows, width]")
    return {"bytes": expose_anywhere(table, name, FLOATS, writable), "dim": shape[1]}


def _converts(array: Array, to: np.dtype[Any], is_list: bool) -> bool:
    if to.kind == "f":  # A list's numbers have no precision of their own.
        return is_list and array.dtype.kind in "iuf"
    return array.size == 0 or (array.dtype.kind in "iu" and np.can_cast(array.dtype, to))


def with_arrays(result: Any) -> Any:
    """Puts NumPy's arrays in place of the memoryviews in a result of the compiled module."""
    if isinstance(result, memoryview):
        array = np.asarray(result)
        return array.view(_RESULT_TYPES[result.format]) if result.format in _RESULT_TYPES else array
    if isinstance(result, dict):
        return {key: with_arrays(member) for key, member in result.items()}
    return [with_arrays(item) for item in result] if isinstance(result, list) else result

"""Turns a launch's arguments into the bytes of its parameters, and the memory that they need."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from embsim import _native
from embsim._arrays import Array, is_tensor, view
from embsim._errors import Error
from embsim.ptx._signatures import Parameter, Signature

_ALIGNMENT = 256  # That of cudaMalloc.


@dataclasses.dataclass
class Allocation:
    """The memory of one array, or of several that overlap, which a kernel uses in place."""

    names: list[str]
    arrays: list[Array]
    start: int
    end: int
    margin: int

    def loan(self) -> tuple[str, int, int, int, bool]:
        is_read_only = not any(array.flags.writeable for array in self.arrays)
        name = self.names[0] + "".join(f" (shared with {other})" for other in self.names[1:2])
        return name, self.start, self.end - self.start, self.margin, is_read_only


def pack(signature: Signature, args: Sequence[Any]) -> tuple[list[bytes], list[Allocation]]:
    """Checks the arguments against the parameters, and gives their bytes and their memory."""
    parameters = signature.parameters
    if not isinstance(args, tuple | list):
        raise Error("args", f"is of the type {type(args).__name__}", "give a tuple, as in (x,)")
    if len(args) != len(parameters):
        cause = f"has {len(args)} values, but kernel {signature.name} takes {len(parameters)}"
        raise Error("args", cause, f"it takes ({', '.join(map(str, parameters))})")
    named = {f"args[{a}]": arg for a, arg in enumerate(args)}
    values = {
        name: _fitted(arg, parameter, name)
        for (name, arg), parameter in zip(named.items(), parameters, strict=True)
    }
    memory = _Memory(dict(found for item in values.items() for found in _arrays_in(*item)))
    packed = [memory.bytes_of(name, value)[0] for name, value in values.items()]
    for name, given, parameter in zip(named, packed, parameters, strict=True):
        if len(given) != parameter.size:
            cause = f"has {len(given)} bytes, but the kernel's parameter has {parameter.size}"
            raise Error(name, cause, "give each member of a struct its NumPy type")
    return packed, memory.allocations


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def _family(dtype: np.dtype[Any]) -> Any:
    """What two types share if one may stand for the other. Integers may differ in their sign."""
    if dtype.names and len(members := {dtype[name].base for name in dtype.names}) == 1:
        [dtype] = members  # A vector such as float4 may be given as a structured type.
    return dtype.itemsize if dtype.kind in "iub" else dtype


def _fitted(arg: Any, parameter: Parameter, name: str) -> Any:
    """Refuses an argument of the wrong type, and gives a number of Python's the right one."""

    def refusal(what: str, hint: str) -> Error:
        return Error(name, f"is {what}, but the kernel takes {parameter}", hint)

    if isinstance(arg, np.ndarray) and parameter.kind == "V" and arg.dtype.names and arg.size == 1:
        arg = arg.ravel()[0]  # CuPy's way to pass a struct.
    if arg is None or isinstance(arg, list) or _is_array(arg):
        if not parameter.may_be_pointer:
            what = "None" if arg is None else "an array"
            raise refusal(what, "give a number, or a tuple for a struct")
        if isinstance(arg, list) and parameter.element and not parameter.cpp_type.endswith("**"):
            raise refusal("a list", "give a NumPy array; a list stands for an array of pointers")
        if _is_array(arg) and parameter.cpp_type.endswith("**"):
            raise refusal("one array", "give a list of arrays")
        # A pointer to bytes may lead to anything.
        if (element := parameter.element) is not None and element.itemsize > 1:
            for place, array in _arrays_in(name, arg):
                if _family(dtype := view(array, place).dtype) != _family(element):
                    raise refusal(f"of {dtype}", f"convert it to {element}, or view it as that")
        return arg
    if parameter.is_pointer:
        raise refusal(f"a Python {type(arg).__name__}", "give an array, or None for a null pointer")
    wanted = parameter.dtype
    if isinstance(arg, np.generic):
        if wanted is not None and _family(arg.dtype) != _family(wanted):
            raise refusal(str(arg.dtype), f"give a number of Python's, or a NumPy {wanted}")
        return arg
    if isinstance(arg, tuple) and parameter.kind == "V":
        return arg
    if not isinstance(arg, int | float) or wanted is None:
        raise refusal(
            f"a Python {type(arg).__name__}", "give a NumPy scalar, or a tuple for a struct"
        )
    if wanted.kind == "f" or wanted == ml_dtypes.bfloat16:
        return wanted.type(arg)
    # PTX does not say whether an integer has a sign.
    bits = 1 if wanted.kind == "b" else 8 * wanted.itemsize
    least = -(2 ** (bits - 1)) if wanted.kind == "i" else 0
    beyond = least + 2**bits if parameter.cpp_type else 2**bits
    if not isinstance(arg, int) or not least <= arg < beyond:
        raise refusal(repr(arg), f"give a whole number from {least} to {beyond - 1}")
    return np.dtype(f"u{wanted.itemsize}").type(arg % 2**bits)


def _arrays_in(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if _is_array(value):
        yield name, value
    elif isinstance(value, list | tuple):
        for m, member in enumerate(value):
            yield from _arrays_in(f"{name}[{m}]", member)


def _offset_of(array: Array) -> int:
    """Gives the byte at which an array starts in the array or the buffer that owns its memory."""
    whole = array
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        if isinstance(owner, np.ndarray):
            whole, owner = owner, owner.base
        else:
            owner = owner.obj
    with contextlib.suppress(TypeError, ValueError, BufferError):  # The owner may be no buffer.
        whole = np.frombuffer(owner, np.uint8)
    return array.ctypes.data - whole.ctypes.data


def _allocation_of(name: str, given: Any) -> Allocation:
    """An array is aligned as cudaMalloc's are, and a view keeps its offset in what it views."""
    array = view(given, name)
    if not array.flags.c_contiguous:
        raise Error(name, "has gaps, or is not in C order", "give np.ascontiguousarray of it")
    if array.dtype.hasobject or not array.dtype.isnative:
        raise Error(name, f"is of {array.dtype}, which a GPU cannot read", "convert it")
    start = array.ctypes.data
    offset = given.storage_offset() * array.itemsize if is_tensor(given) else _offset_of(array)
    return Allocation([name], [array], start, start + array.nbytes, offset % _ALIGNMENT)


class _Memory:
    """Gives arrays their addresses on the device. Overlapping ones overlap there too."""

    def __init__(self, arrays: dict[str, Any]) -> None:
        self.allocations: list[Allocation] = []
        self._addresses: dict[str, int] = {}
        singles = [_allocation_of(name, array) for name, array in arrays.items()]
        for single in sorted(singles, key=lambda one: (one.start == one.end, one.start)):
            last = self.allocations[-1] if self.allocations else None
            if last is not None and single.start < min(last.end, single.end):
                last.names += single.names
                last.arrays += single.arrays
                last.end = max(last.end, single.end)
            else:
                self.allocations.append(single)
            self._addresses[single.names[0]] = self._address_in_last(single.start)

    def bytes_of(self, name: str, value: Any) -> tuple[bytes, int]:
        """Gives a value as C lays it out, and its alignment."""
        if isinstance(value, np.generic):
            return value.tobytes(), value.dtype.alignment
        if value is None or _is_array(value):
            return self._addresses.get(name, 0).to_bytes(8, "little"), 8
        if not isinstance(value, list | tuple):
            hint = "a list holds arrays, and a tuple holds arrays and NumPy scalars"
            raise Error(name, f"is a Python {type(value).__name__}, which has no size", hint)
        packed, widest = b"", 1
        for m, member in enumerate(value):
            content, alignment = self.bytes_of(f"{name}[{m}]", member)
            packed += bytes(-len(packed) % alignment) + content
            widest = max(widest, alignment)
        if isinstance(value, tuple):
            return packed + bytes(-len(packed) % widest), widest
        self.allocations.append(_allocation_of(name, np.frombuffer(packed, np.uint8)))
        return self._address_in_last(self.allocations[-1].start).to_bytes(8, "little"), 8

    def _address_in_last(self, start: int) -> int:
        last = self.allocations[-1]
        first: int = _native.address_of_lent_array(len(self.allocations) - 1) + last.margin
        return first + start - last.start

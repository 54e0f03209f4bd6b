"""Another library's GPU arrays: a DLPack producer and consumer, on the interpreter's CUDA."""

import ctypes
import json
from ctypes import (
    byref,
    c_char_p,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint64,
    c_void_p,
)

import ml_dtypes
import numpy as np

from embsim import _native

LIBRARY = ctypes.CDLL(_native.__file__)
LIBRARY.count_as_json.restype = LIBRARY.cudaGetErrorString.restype = c_char_p
ANY_DIRECTION, NON_BLOCKING, READ_ONLY = 4, 1, 1
TYPE_CODES = {"i": 0, "u": 1, "f": 2, "V": 4}  # By NumPy's kinds, of which bf16 has the last.
Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Managed(ctypes.Structure):
    _fields_ = (
        ("version", c_int32 * 2),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


NAME = b"dltensor_versioned"
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
open_capsule = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
lent = {}
"""By its address, each tensor that a consumer has not given back, with the array that owns it."""


@Deleter
def give_back(address):
    del lent[address]


def cuda(function, *arguments):
    status = getattr(LIBRARY, "cuda" + function)(*arguments)
    assert status == 0, LIBRARY.cudaGetErrorString(status).decode()


def new_stream():
    stream = c_void_p()
    cuda("StreamCreateWithFlags", byref(stream), NON_BLOCKING)
    return stream.value


def counts_of(work):
    """Gives the interpreter's counts of what `work` asks of the GPU."""
    ended = []
    counts = LIBRARY.count_as_json(ctypes.CFUNCTYPE(None)(lambda: ended.append(work())))
    assert ended, "the work has raised"
    return json.loads(counts)


def copy(to, source, size, stream):
    cuda(
        "MemcpyAsync",
        c_void_p(to),
        c_void_p(source),
        c_size_t(size),
        ANY_DIRECTION,
        c_void_p(stream),
    )


class Array:
    """An array whose values are still on their way, on its own stream, when it has been made."""

    def __init__(self, values, dtype=None, device=0, skip=0):
        values = np.ascontiguousarray(values, dtype)
        self.shape, self.dtype, self.device, self.skip = values.shape, values.dtype, device, skip
        self.strides, self.flags, self.streams_asked = None, 0, []
        self.data, pinned = c_void_p(), c_void_p()
        cuda("SetDevice", device)
        self.stream = new_stream()
        cuda("Malloc", byref(self.data), c_size_t(skip + values.nbytes))
        cuda("MallocHost", byref(pinned), c_size_t(values.nbytes))
        ctypes.memmove(pinned, values.ctypes.data, values.nbytes)
        if values.size > 0:
            copy(self.data.value + skip, pinned.value, values.nbytes, self.stream)
        self.ready = c_void_p()
        cuda("EventCreate", byref(self.ready))
        cuda("EventRecord", self.ready, c_void_p(self.stream))
        cuda("SetDevice", 0)

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams_asked.append(stream)
        cuda("StreamWaitEvent", c_void_p(stream), self.ready, 0)
        extents = c_int64 * len(self.shape)
        kind = TYPE_CODES[self.dtype.kind], 8 * self.dtype.itemsize, 1
        layout = extents(*self.shape), self.strides and extents(*self.strides), self.skip
        tensor = Tensor(self.data, (2, self.device), len(self.shape), *kind, *layout)
        managed = Managed((1, 0), None, give_back, self.flags, tensor)
        lent[ctypes.addressof(managed)] = managed, self
        return new_capsule(ctypes.addressof(managed), NAME, None)


def tensor_in(capsule):
    return Managed.from_address(open_capsule(capsule, NAME)).tensor


def read(array, stream=None):
    """Copies any producer's array to the host, on that stream or a new one."""
    stream = stream or new_stream()
    capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    tensor = tensor_in(capsule)
    assert tuple(tensor.device) == array.__dlpack_device__()
    name = ["int", "uint", "float", None, "bfloat"][tensor.code] + str(tensor.bits)
    values = np.empty(tensor.shape[: tensor.ndim], getattr(ml_dtypes, name, name))
    if values.size > 0:
        copy(values.ctypes.data, tensor.data + tensor.byte_offset, values.nbytes, stream)
    cuda("StreamSynchronize", c_void_p(stream))
    if isinstance(array, Array):
        give_back(open_capsule(capsule, NAME))
    return values

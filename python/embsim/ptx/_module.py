"""A module of kernels, and their launches."""

import os
import pathlib
import re
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
import numpy.typing as npt

from embsim import _native
from embsim._arrays import Array
from embsim._errors import Error
from embsim.ptx._arguments import pack
from embsim.ptx._compilers import Backend, compile_source, symbols_of
from embsim.ptx._signatures import Signature, find_kernel, read_signature
from embsim.settings import Path

Extent: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


class Module:
    """CUDA source or PTX, from the text `code` or from the file at `path`.

    Source is compiled with `options`, by nvcc if there is one and else by NVRTC; `backend` chooses.
    `name_expressions` are instances of templates to compile, such as "lookup<float, 4>".
    """

    def __init__(
        self,
        *,
        code: str | None = None,
        path: Path | None = None,
        options: Sequence[str] = (),
        backend: Backend | None = None,
        name_expressions: Sequence[str] | None = None,
    ) -> None:
        if (code is None) == (path is None):
            raise Error("Module", "needs either code or path", "give one of the two")
        if code is not None and not isinstance(code, str):
            raise Error("code", "is not text", "give a str, or path=")
        file = None if path is None else pathlib.Path(path)
        text = _read(file) if file else code or ""
        expressions = _strings(name_expressions or (), "name_expressions")
        self.ptx = text
        """The PTX that runs."""
        if not _is_ptx(text):
            self.ptx = compile_source(
                text, file, _strings(options, "options"), expressions, backend
            )
        elif options or expressions:
            raise Error("options" if options else "name_expressions", "cannot apply to PTX")
        self._symbols = symbols_of(expressions, self.ptx)
        self._program = _native.PtxProgram(self.ptx.replace("\0", ""))
        self._kernels = [read_signature(*kernel) for kernel in self._program.kernels()]

    def get_function(self, name: str) -> "Function":
        """Finds a kernel by its name in the source or in the PTX, or by its name expression."""
        return Function(self._program, find_kernel(self._kernels, self._symbols.get(name, name)))

    def get_global(self, name: str, dtype: npt.DTypeLike = np.uint8) -> Array:
        """Gives a flat array on the memory of a `__device__` or `__constant__` variable."""
        symbols = self._program.variables()
        if name not in symbols:
            raise Error("name", f"{name!r} is not a variable of the module", f"it has {[*symbols]}")
        memory = np.asarray(self._program.variable(symbols[name]))
        if memory.size % np.dtype(dtype).itemsize != 0:
            raise Error("dtype", f"{np.dtype(dtype)} does not divide {memory.size} bytes")
        return memory.view(dtype)


class Function:
    """A kernel, as `Module.get_function` gives it."""

    def __init__(self, program: Any, signature: Signature) -> None:
        self._program = program
        self._signature = signature
        self.name = signature.name
        self.max_dynamic_shared_size_bytes: int = _native.static_shared_bytes
        """Raise this before a launch with more than 48 KiB of shared memory, as on a GPU."""

    def __call__(
        self,
        grid: Extent,
        block: Extent,
        args: Sequence[Any],
        *,
        shared_mem: int = 0,
        seed: int = 0,
    ) -> dict[str, Any]:
        """Runs the kernel on `args`, whose arrays it uses in place, and gives its counts.

        `shared_mem` is the bytes of dynamic shared memory. `seed` chooses the order in which blocks
        and warps run.
        """
        __tracebackhide__ = True
        arguments, arrays = pack(self._signature, args)
        counts: dict[str, Any] = self._program.launch(
            self._signature.symbol,
            _extent(grid, "grid"),
            _extent(block, "block"),
            _whole(shared_mem, "shared_mem"),
            _whole(self.max_dynamic_shared_size_bytes, "max_dynamic_shared_size_bytes"),
            _whole(seed, "seed", bits=64),
            arguments,
            [array.loan() for array in arrays],
        )
        return counts


def _read(path: pathlib.Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Error(os.fspath(path), f"cannot be read: {error.strerror}") from error
    if b"\0" in content.rstrip(b"\0\n"):
        raise Error(os.fspath(path), "is not text", "give CUDA source or PTX, and not a cubin")
    return content.decode(errors="replace")


def _is_ptx(text: str) -> bool:
    """PTX starts with its version, after any comments."""
    return re.match(r"(?:\s|//[^\n]*|/\*.*?\*/)*+\.version\s", text, re.DOTALL) is not None


def _strings(given: Sequence[str], name: str) -> list[str]:
    if isinstance(given, str) or not all(isinstance(one, str) for one in given):
        raise Error(name, f"is {given!r}", "give a list or a tuple of strings")
    return list(given)


def _whole(given: Any, name: str, bits: int = 32) -> int:
    if not isinstance(given, int | np.integer) or not 0 <= int(given) < 2**bits:
        raise Error(name, f"{given!r} is not a whole number from 0 to 2^{bits} - 1")
    return int(given)


def _extent(given: Extent, name: str) -> list[int]:
    sizes = [_whole(size, name) for size in (given if isinstance(given, Sequence) else [given])]
    if not 1 <= len(sizes) <= 3:
        raise Error(name, f"has {len(sizes)} dimensions", "give one, two or three sizes")
    return sizes + [1] * (3 - len(sizes))

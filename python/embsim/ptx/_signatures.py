"""What a kernel is called and what it takes, from its PTX and from its C++ symbol."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from embsim._errors import Error

_DTYPES: dict[str, type[np.generic]] = {
    "bool": np.bool_,
    "signed char": np.int8,
    "unsigned char": np.uint8,
    "short": np.int16,
    "unsigned short": np.uint16,
    "int": np.int32,
    "unsigned int": np.uint32,
    "long": np.int64,
    "unsigned long": np.uint64,
    "long long": np.int64,
    "unsigned long long": np.uint64,
    "__half": np.float16,
    "__nv_bfloat16": ml_dtypes.bfloat16,
    "float": np.float32,
    "double": np.float64,
}
# Vectors of integers are left out, since kernels use them to move bytes of any type.
_ELEMENTS = (
    _DTYPES
    | {f"{name}{count}": _DTYPES[name] for name in ("float", "double") for count in range(1, 5)}
    | {f"{name}2": _DTYPES[name] for name in ("__half", "__nv_bfloat16")}
)


@dataclasses.dataclass(frozen=True)
class Parameter:
    kind: str
    """What the PTX says: "i" for an integer or a pointer, "f" for a float, and "V" for bytes."""
    size: int
    cpp_type: str = ""
    """The type without its qualifiers. The symbol of an `extern "C"` kernel does not say."""

    @property
    def is_pointer(self) -> bool:
        return self.cpp_type.endswith("*")

    @property
    def may_be_pointer(self) -> bool:
        return self.is_pointer or (self.size == 8 and self.kind != "f" and not self.cpp_type)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The type of a number, if it is known."""
        if self.cpp_type in _DTYPES:
            return np.dtype(_DTYPES[self.cpp_type])
        return None if self.kind == "V" else np.dtype(f"{self.kind}{self.size}")

    @property
    def element(self) -> np.dtype[Any] | None:
        """The type of the numbers that a pointer leads to, if it is known."""
        pointee = self.cpp_type.rstrip("*")
        return np.dtype(_ELEMENTS[pointee]) if self.is_pointer and pointee in _ELEMENTS else None

    def __str__(self) -> str:
        kinds = {"i": "an integer or a pointer" if self.size == 8 else "an integer", "f": "a float"}
        return self.cpp_type or f"{kinds.get(self.kind, 'a value')} of {self.size} bytes"


@dataclasses.dataclass(frozen=True)
class Signature:
    symbol: str
    name: str
    """The name with its namespaces and template arguments."""
    parameters: list[Parameter]


def read_signature(symbol: str, demangled: str, sizes: list[tuple[str, int]]) -> Signature:
    """Joins the PTX's parameters with the types in a name such as "void f<int>(int const*)"."""
    text = demangled.removeprefix("void ").replace("(anonymous namespace)::", "")
    name, *rest = _split(text.removesuffix(")"), "(")
    types = _split(rest[0], ",") if rest else []
    if len(types) != len(sizes):
        types = [""] * len(sizes)
    plain = [re.sub(r" (const|volatile|restrict)\b", "", one).strip() for one in types]
    return Signature(symbol, name, [Parameter(*s, t) for s, t in zip(sizes, plain, strict=True)])


def find_kernel(kernels: list[Signature], name: str) -> Signature:
    """Finds a kernel by its symbol or name. Namespaces and template arguments may be left out."""
    spellings: list[Callable[[Signature], str]] = [
        lambda kernel: kernel.symbol,
        lambda kernel: kernel.name,
        lambda kernel: kernel.name.partition("<")[0],
        lambda kernel: re.sub(r"\w+::", "", kernel.name),
        lambda kernel: re.sub(r"\w+::", "", kernel.name.partition("<")[0]),
    ]
    for spelling in spellings:
        found = [one for one in kernels if spelling(one).replace(" ", "") == name.replace(" ", "")]
        if len(found) == 1:
            return found[0]
        if found:
            choice = ", ".join(f"{one.name} ({one.symbol})" for one in found)
            raise Error("name", f"{name!r} fits {len(found)} kernels", f"choose from {choice}")
    hint = f"it has {[one.name for one in kernels]}; list a template's instance in name_expressions"
    raise Error("name", f"{name!r} is not a kernel of the module", hint)


def _split(text: str, separator: str) -> list[str]:
    """Splits text at the separators that stand outside all brackets."""
    parts, depth = [""], 0
    for letter in text:
        if letter == separator and depth == 0:
            parts.append("")
        else:
            depth += (letter in "<({") - (letter in ">)}")
            parts[-1] += letter
    return parts

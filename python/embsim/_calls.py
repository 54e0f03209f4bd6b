"""How the package calls the compiled module, which takes and gives builtins and memoryviews."""

import functools
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from embsim import _native
from embsim._arrays import Array, with_arrays
from embsim._options import require_known
from embsim.settings import Where


def plain(value: Any) -> Any:
    """A setting in builtins. What has no such form stays, for the compiled module to refuse."""
    if isinstance(value, int | float | memoryview | None) or callable(value):
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "items"):
        return {str(key): plain(member) for key, member in value.items()}
    return [plain(item) for item in value] if isinstance(value, Iterable) else value


def call(function: Any, /, *handles: object, **arguments: object) -> Any:
    """`arguments` are settings, and arrays that `expose` has taken. `handles` go as they are."""
    return with_arrays(function(*handles, **plain(arguments)))


def run(operator: Any, where: Where, /, **arguments: object) -> list[Array]:
    """Runs an operator, and gives its outputs, flat."""
    outputs: list[Array] = call(operator, stream(where), **arguments)
    return outputs


def stream(where: Where) -> Any:
    """Each thread has its own, so that none waits for another. They keep their scratch memory."""
    if unknown := where.keys() - Where.__annotations__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return _stream(threading.get_ident(), **where)


@functools.lru_cache(maxsize=16)
def _stream(_thread: int, **where: object) -> Any:
    return _native.Stream(plain(where))


def make(module: str, keywords: Mapping[str, object], **arguments: object) -> Any:
    """Builds a module with a stream of its own. `keywords` are `Where` and its options."""
    options = dict(keywords)
    where = {key: options.pop(key) for key in Where.__annotations__ if key in options}
    require_known(module, options)
    return call(getattr(_native, module).make, where=where, options=options, **arguments)

"""How the package calls the compiled module, which takes and gives builtins and memoryviews."""

import enum
import functools
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from embsim import _keywords, _native
from embsim._arrays import Array, with_arrays
from embsim._keywords import Where
from embsim._torchrec import without_plan_classes


def plain(value: Any) -> Any:
    """Converts a setting to builtins. Anything else stays, for the compiled module to refuse."""
    if isinstance(value, enum.Enum):  # The values of FBGEMM's `EmbOptimType` are embsim's names.
        value = value.value
    if isinstance(value, int | float | memoryview | None):
        return value
    value = without_plan_classes(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "items"):
        return {str(key): plain(member) for key, member in value.items()}
    return [plain(item) for item in value] if isinstance(value, Iterable) else value


def call(function: Any, /, *handles: object, **arguments: object) -> Any:
    """Calls a compiled function with `handles` as they are, and then a dict of the `arguments`.

    An argument is a setting, or an array that has been through `expose`.
    """
    return with_arrays(function(*handles, plain(arguments)))


def run(operator: Any, where: Where, /, **arguments: object) -> list[Array]:
    """Runs an operator, and gives its outputs as flat arrays."""
    return list(call(operator, stream(where), **arguments))


def require_known(options: Mapping[str, object], keywords: Any, name: str) -> None:
    """Refuses an option that the TypedDict `keywords` lacks, as Python would an argument."""
    if unknown := options.keys() - keywords.__optional_keys__:
        choice = ", ".join(sorted(keywords.__optional_keys__))
        raise TypeError(f"{min(unknown)!r} is not an option of {name}; choose from {choice}")


def stream(where: Where) -> Any:
    """Gives this thread's own stream, which is kept with its scratch memory for later calls."""
    require_known(where, Where, "this operator")
    return _stream(threading.get_ident(), **where)


@functools.lru_cache(maxsize=16)
def _stream(_thread: int, **where: object) -> Any:
    return call(_native.Stream, **where)


def make(
    module: str, keywords: Mapping[str, object], clock: object = None, **required: object
) -> Any:
    """Builds the compiled module of that name, with a stream of its own."""
    require_known(keywords, getattr(_keywords, module), module)
    options = plain({**keywords, **required})
    where = {key: options.pop(key) for key in options.keys() & {"backend", "threads", "checkpoint"}}
    return getattr(_native, module).make(where, options, clock)

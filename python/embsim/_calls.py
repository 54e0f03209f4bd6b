"""How the package calls the compiled module, which takes and gives builtins and memoryviews."""

import enum
import functools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from embsim import _keywords, _native
from embsim._arrays import Memory, Output, not_on_host, with_arrays
from embsim._errors import Error
from embsim._gpu import GpuArgument, GpuArray, current_stream
from embsim._keywords import Where
from embsim._policies import take_score
from embsim._torchrec import without_plan_classes


def plain(value: Any) -> Any:
    """Converts a setting to builtins. Anything else stays, for the compiled module to refuse."""
    if isinstance(value, enum.Enum):  # The values of FBGEMM's `EmbOptimType` are embsim's names.
        value = value.value
    if isinstance(value, int | float | memoryview | None):
        return value
    if isinstance(value, GpuArgument):
        if value.memory is None:
            raise not_on_host(value.name, value.device)
        return value.memory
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


def launch(function: Any, /, *handles: object, device: Any = None, **arguments: object) -> Any:
    """Does what `call` does, but on the caller's stream if the arrays are on a GPU.

    The result's arrays are then on that GPU too. `device` names the GPU for a call without arrays.
    """
    arrays = dict(_arrays_in(arguments))
    name, device = _place_of(arrays) if arrays else ("context", device)
    if device is None:
        return call(function, *handles, **arguments)
    stream = current_stream(device)
    for array in arrays.values():
        if isinstance(array, GpuArgument):
            array.borrow(stream)

    def with_gpu_arrays(result: Any) -> Any:
        if isinstance(result, _native.GpuMemory):
            return GpuArray(result, (result.size,), device, stream)
        if isinstance(result, dict):
            return {key: with_gpu_arrays(member) for key, member in result.items()}
        return [with_gpu_arrays(item) for item in result] if isinstance(result, list) else result

    gpu = {"name": name, "device": device, "stream": stream}
    return with_gpu_arrays(call(function, *handles, **arguments, gpu=gpu))


def _arrays_in(value: object, place: str = "") -> Iterator[tuple[str, Memory]]:
    """Finds the exposed arrays among arguments, and gives each with its name."""
    if isinstance(value, memoryview | GpuArgument):
        yield place.removesuffix(".bytes"), value
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from _arrays_in(member, f"{place}.{key}" if place else key)
    elif isinstance(value, list):
        for i, item in enumerate(value):
            if isinstance(item, dict | memoryview | GpuArgument):
                yield from _arrays_in(item, f"{place}[{i}]")


def _place_of(arrays: Mapping[str, Memory]) -> tuple[str, int | None]:
    """Gives the name of one of the arrays, and the GPU that all lie on, or None for the host."""
    names: dict[int | None, str] = {}
    for name, array in arrays.items():
        names.setdefault(array.device if isinstance(array, GpuArgument) else None, name)
    (device, name), *others = names.items()
    for other, other_name in others:
        here, there = ("the host" if d is None else f"GPU {d}" for d in (other, device))
        hint = "give all of a call's arrays on one device"
        raise Error(other_name, f"is on {here}, but {name} is on {there}", hint)
    return name, device


def operate(operator: Any, where: Where, /, **arguments: object) -> Any:
    """Runs an operator on the backend of `where`, or on the GPU that its arrays lie on."""
    if where:
        name, device = _place_of(dict(_arrays_in(arguments)))
        asked = where.get("backend", "cuda"), where.get("device", device)
        if device is not None and asked != ("cuda", device):
            cause = f"is on GPU {device}, but the call asks for {dict(where)}"
            raise Error(name, cause, "leave `backend` and `device` out")
    return launch(operator, stream(where), **arguments)


def run(operator: Any, where: Where, /, **arguments: object) -> list[Output]:
    """Runs an operator, and gives its outputs as flat arrays."""
    return list(operate(operator, where, **arguments))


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
    eviction = options.get("eviction")
    scores = take_score(eviction, "rule") if isinstance(eviction, dict) else []
    where = {
        key: options.pop(key) for key in options.keys() & {*Where.__annotations__, "checkpoint"}
    }
    return getattr(_native, module).make(where, options, clock, scores)

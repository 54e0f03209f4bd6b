"""A kernel's set-up, which a check runs before each call, and a benchmark does not time."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from embsim._arrays import is_tensor

Function: TypeAlias = Callable[..., Any]
Kept: TypeAlias = dict[tuple[object, ...], tuple[object, Any]]
"""Set-up's results, by the identities of their arguments, which are kept alive beside them."""


def with_setup(
    convert: Callable[[Any], Any] | None = None, /, **makers: Function
) -> Callable[[Function], Function]:
    """Gives a decorator for a kernel, with work that `bench_kernel` is not to time.

    `convert` is applied to every array among the inputs. Each of the `makers` then makes the
    kernel's argument of that name, from the inputs and earlier arguments that its own signature
    names. The decorated kernel takes the plain inputs, so `check_kernel` can call it too.
    """
    return lambda kernel: KernelWithSetup(kernel, convert, makers)


class KernelWithSetup:
    """A kernel whose signature has all the inputs that it or its set-up takes."""

    def __init__(
        self,
        kernel: Function,
        convert: Callable[[Any], Any] | None,
        makers: dict[str, Function],
    ) -> None:
        self._kernel = kernel
        self._convert = convert
        self._makers = makers
        inputs: dict[str, inspect.Parameter] = {}
        rest = []
        for number, function in enumerate([*makers.values(), kernel]):
            for name, given in inspect.signature(function).parameters.items():
                if given.kind == given.VAR_KEYWORD:
                    rest = [inspect.Parameter("_", given.VAR_KEYWORD)]
                elif given.kind != given.VAR_POSITIONAL and name not in list(makers)[:number]:
                    inputs[name] = inspect.Parameter(name, given.KEYWORD_ONLY, default=None)
        self.__signature__ = inspect.Signature([*inputs.values(), *rest])

    def __call__(self, **inputs: Any) -> Any:
        return self.bind(inputs, {})()

    def bind(self, inputs: dict[str, Any], kept: Kept) -> Callable[[], Any]:
        """Does the set-up that is not in `kept` yet, and gives the call that remains."""
        arguments = {name: self._converted(value, kept) for name, value in inputs.items()}
        for name, make in self._makers.items():
            taken = taken_by(make, arguments)
            key = (name, *map(id, taken.values()))
            if key not in kept:
                kept[key] = taken, make(**taken)
            arguments[name] = kept[key][1]
        return functools.partial(self._kernel, **taken_by(self._kernel, arguments))

    def _converted(self, value: Any, kept: Kept) -> Any:
        if self._convert is None:
            return value
        key = (id(value),)
        if key not in kept:
            new = value
            if isinstance(value, list):
                new = [self._converted(item, kept) for item in value]
            elif isinstance(value, dict):
                new = {name: self._converted(item, kept) for name, item in value.items()}
            elif isinstance(value, np.ndarray) or is_tensor(value):
                new = self._convert(value)
            kept[key] = value, new
        return kept[key][1]


def taken_by(function: Function, arguments: dict[str, Any]) -> dict[str, Any]:
    """Gives the arguments that a function takes, with None for an absent one that it needs."""
    taken: dict[str, Any] = {}
    for name, given in inspect.signature(function).parameters.items():
        if given.kind == given.VAR_KEYWORD:
            taken |= arguments
        elif given.kind != given.VAR_POSITIONAL and (
            name in arguments or given.default is given.empty
        ):
            taken[name] = arguments.get(name)
    return taken

"""The keywords of jobs and modules, which follow from the library's field lists."""

import textwrap
from collections.abc import Callable, Mapping
from typing import TypeVar

from embsim._keywords import HELP

F = TypeVar("F", bound=Callable[..., object])


def documented(name: str) -> Callable[[F], F]:
    """Adds the options of that command or module to a docstring."""

    def extend(function: F) -> F:
        lines = [function.__doc__ or "", "", "    Options:"]
        for keyword, text in HELP[name].items():
            entry = f"{keyword}: {text}"
            lines += textwrap.wrap(entry, 96, initial_indent=" " * 8, subsequent_indent=" " * 12)
        function.__doc__ = "\n".join(lines)
        return function

    return extend


def require_known(name: str, options: Mapping[str, object]) -> None:
    if unknown := options.keys() - HELP[name].keys():
        choice = ", ".join(sorted(HELP[name]))
        raise TypeError(f"{min(unknown)!r} is not an option of {name}; choose from {choice}")

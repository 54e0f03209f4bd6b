"""Runs a job within this process, with keyword arguments for its options."""

import json
import sys
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from embsim import _charts, _keywords, _native
from embsim._errors import Caution, Error
from embsim._results import Result
from embsim._sources import inputs_of

R = TypeVar("R", bound=Result)
F = TypeVar("F", bound=Callable[..., Result])


def documented(command: str) -> Callable[[F], F]:
    """Adds the command's options to a function's docstring."""

    def extend(function: F) -> F:
        lines = [function.__doc__ or "", "", "    Options:"]
        for keyword, text in _keywords.HELP[command].items():
            entry = f"{keyword}: {text}"
            lines += textwrap.wrap(entry, 96, initial_indent=" " * 8, subsequent_indent=" " * 12)
        function.__doc__ = "\n".join(lines)
        return function

    return extend


def run(
    kind: type[R],
    command: str,
    files: Sequence[_keywords.Path],
    options: Mapping[str, object],
    rows: str,
    *,
    trace: object = (),
) -> R:
    """`rows` is the result's main list. `trace` follows the files, and may be in memory."""
    if unknown := options.keys() - _keywords.HELP[command].keys():
        choice = ", ".join(sorted(_keywords.HELP[command]))
        raise TypeError(f"{min(unknown)!r} is not an option of {command}; choose from {choice}")
    capture = _native.Capture()
    cautions = []
    try:
        with inputs_of(trace) as inputs:
            given = {**options, "json": True} | ({"format": inputs.format} if inputs.format else {})
            capture.run(command, given, [*files, *inputs.paths], inputs.open)
    except Error as error:
        if not capture.printed():
            raise
        cautions.append(str(error))  # A sweep keeps the runs that did not fail.
    finally:
        capture.clear_progress()
        for sort, message in capture.messages():
            if sort == "warning":
                cautions.append(message)
            else:
                print(f"{sort}: {message}", file=sys.stderr)
    for message in cautions:
        warnings.warn(message, Caution, stacklevel=3)
    charts = [getattr(_charts, name)(*parts) for name, *parts in capture.charts()]
    return kind(json.loads(capture.printed()), capture.text(), charts, rows)

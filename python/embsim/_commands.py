"""Runs a command within this process, with keyword arguments for its options."""

import json
import numbers
import os
import re
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from embsim import _native
from embsim._charts import Chart
from embsim._errors import Caution, Error
from embsim._results import Result
from embsim._sources import Inputs, inputs_of

R = TypeVar("R", bound=Result)
F = TypeVar("F", bound=Callable[..., Result])

# These only print, or serve another process.
_NOT_OFFERED = {"help", "json", "list", "turns", "print-schedule", "print-hardware"}

# By command and keyword: what the help calls its value, which is nothing for a flag, and the help.
OPTIONS: dict[str, dict[str, tuple[str, str]]] = {
    command: {
        name.replace("-", "_"): facts for name, facts in options.items() if name not in _NOT_OFFERED
    }
    for command, options in _native.commands().items()
}


def documented(command: str) -> Callable[[F], F]:
    """Adds the command's options to a function's docstring."""

    def extend(function: F) -> F:
        lines = [function.__doc__ or "", "", "    Options:"]
        for keyword, (_, text) in OPTIONS[command].items():
            entry = f"{keyword}: {_in_keywords(text, command)}"
            lines += textwrap.wrap(entry, 96, initial_indent=" " * 8, subsequent_indent=" " * 12)
        function.__doc__ = "\n".join(lines)
        return function

    return extend


def run(
    kind: type[R],
    command: str,
    files: object,
    options: Mapping[str, object],
    rows: str,
    *,
    trace: object = (),
) -> R:
    """`rows` is the result's main list. `trace` follows the files, and may be in memory."""
    with inputs_of(trace) as inputs:
        if inputs.format is not None:
            options = {**options, "format": inputs.format}
        words = [*command.split(), *_options(command, options), "--json", "--"]
        words += [_word(file) for file in (*_items(files), *inputs.paths)]
        listener = _run_words(command, words, inputs)
    for message in listener.warnings:
        warnings.warn(message, Caution, stacklevel=3)
    # Of several ranks, all have the result.
    return kind(json.loads(listener.printed), listener.text, listener.charts, rows)


def _run_words(command: str, words: list[str], inputs: Inputs) -> "Listener":
    listener = Listener(command)
    try:
        _native.run_command(words, listener, inputs.open)
    except Error as error:
        place, cause, hint = (_in_keywords(part, command) for part in error.args)
        failure = Error(place, cause, hint)
        if not listener.printed:
            raise failure from None
        listener.warnings.append(str(failure))  # A sweep keeps the runs that did not fail.
    finally:
        listener.clear_progress()
    return listener


class Listener:
    """The compiled module tells it what a command would print."""

    def __init__(self, command: str) -> None:
        self.shows_progress = sys.stderr is not None and sys.stderr.isatty()
        self.warnings: list[str] = []
        self.printed = ""
        self.text = ""
        self.charts: list[Chart] = []
        self._command = command
        self._progress_on_screen = False

    def tell(self, kind: str, message: str) -> None:
        message = _in_keywords(message, self._command)
        if kind == "warning":
            self.warnings.append(message)
        else:
            self.clear_progress()
            print(f"{kind}: {message}", file=sys.stderr)

    def show_progress(self, text: str) -> None:
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
        self._progress_on_screen = text != ""

    def clear_progress(self) -> None:
        if self._progress_on_screen:
            self.show_progress("")

    def finish(self, printed: str, text: str, charts: list[Chart]) -> None:
        self.printed, self.text, self.charts = printed, text, charts


def _options(command: str, options: Mapping[str, object]) -> Iterator[str]:
    for keyword, value in options.items():
        if keyword not in OPTIONS[command]:
            choice = ", ".join(sorted(OPTIONS[command]))
            raise TypeError(f"{keyword!r} is not an option of {command}; choose from {choice}")
        option, takes = "--" + keyword.replace("_", "-"), OPTIONS[command][keyword][0]
        items = _items(value)
        if value is not None and not items:
            raise Error(keyword, "is empty", "give it a value, or leave it out")
        for item in items:
            if isinstance(item, bool) and re.match("FILE|DIR|TRACE|CHECKPOINT|PLAN|TABLE", takes):
                raise Error(keyword, f"is {item}", "give a path, or leave it out")
            if takes:
                yield f"{option}={_word(item, takes)}"
            elif item not in (True, False):
                raise Error(keyword, f"is {item!r}", "give True or False")
            elif item:
                yield option


def _items(value: Any) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, str | bytes | os.PathLike):
        return [value]
    if isinstance(value, Mapping):
        return [f"{key}={_word(item)}" for key, item in value.items()]
    if hasattr(value, "tolist"):
        return _items(value.tolist())
    if isinstance(value, Iterable):
        return [item for part in value for item in _items(part)]
    return [value]


def _word(value: Any, takes: str = "") -> str:
    if isinstance(value, bool):
        pair = re.fullmatch(r"(yes|on)[|,](no|off)", takes)
        return pair[1 if value else 2] if pair else str(value)
    if isinstance(value, numbers.Real):
        return (
            str(int(float(value)))
            if isinstance(value, float) and value.is_integer()
            else str(value)
        )
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"a {type(value).__name__} is not a path, a word or a number")


def _in_keywords(text: str, command: str) -> str:
    """Spells `--load-factor` as `load_factor`."""

    def respell(match: re.Match[str]) -> str:
        keyword = "output" if match[0] == "-o" else match[0][2:].replace("-", "_")
        if keyword not in OPTIONS[command]:
            return match[0]
        return keyword if match[0] == text else f"`{keyword}`"

    return re.sub(r"(?<![\w/\"-])(--[a-z]+(-[a-z]+)*|-o\b)", respell, text)

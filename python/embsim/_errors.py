"""What the package raises and warns with."""

import atexit
import importlib
import os
import sys
from typing import Any

from embsim import _native


class Error(Exception):
    """Bad input: where it is, what is wrong with it, and what to do."""

    __module__ = "embsim"

    def __init__(self, place: str, cause: str, hint: str = "") -> None:
        super().__init__(place, cause, hint)
        self.place = place
        self.cause = cause
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}" + (f"\nhint: {self.hint}" if self.hint else "")


_native.set_error_class(Error)


class Caution(UserWarning):
    """A result stands, but may mislead."""

    __module__ = "embsim"


def optional(module: str, place: str) -> Any:
    """Imports a module that is not among the package's own dependencies."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise Error(place, f"needs {package}: {error}", f"pip install {package}") from error


@atexit.register
def _end_job_unless_all_ranks_exit() -> None:
    # An orderly exit would wait for the other ranks, while they wait for this one.
    if not _native.spans_ranks():
        return
    if not hasattr(sys, "last_value"):
        try:
            _native.meet_at_exit()
            return
        except Error as error:
            print(f"embsim.Error: {error}", file=sys.stderr)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)

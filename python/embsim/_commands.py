"""Runs a job within this process, with keyword arguments for its options."""

import functools
import json
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import TypeVar

from embsim import _charts, _keywords, _native
from embsim._calls import plain
from embsim._errors import Caution, Error
from embsim._options import require_known
from embsim._results import Result
from embsim._sources import inputs_of, with_foreign_files

R = TypeVar("R", bound=Result)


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
    require_known(command, options)
    capture = _native.Capture()
    cautions = []
    try:
        with inputs_of(trace) as inputs:
            given = {**options, "json": True} | ({"format": inputs.format} if inputs.format else {})
            paths = plain([*files, *inputs.paths])
            job = functools.partial(capture.run, command, options=plain(given), files=paths)
            with_foreign_files(job, inputs.opened)
    except Error as error:
        if not capture.printed():
            raise
        cautions.append(str(error))  # A sweep keeps the runs that did not fail.
    finally:
        capture.clear_progress()
        for sort, message in capture.messages:
            if sort == "warning":
                cautions.append(message)
            else:
                print(f"{sort}: {message}", file=sys.stderr)
    for message in cautions:
        warnings.warn(message, Caution, stacklevel=3)
    charts = [getattr(_charts, name)(*parts) for name, *parts in capture.charts()]
    return kind(json.loads(capture.printed()), capture.text(), charts, rows)

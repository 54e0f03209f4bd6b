"""Runs a job within this process, with keyword arguments for its options."""

import json
import sys
import warnings
from typing import Any, TypeVar

from embsim import _native
from embsim._calls import plain
from embsim._errors import Caution, Error
from embsim._policies import raise_again, take_plugins, tracebacks
from embsim._results import Result
from embsim._sources import inputs_of, with_foreign_files

R = TypeVar("R", bound=Result)


def run(
    kind: type[R],
    command: str,
    rows: str,
    files: list[Any],
    ids: object,
    options: dict[str, Any],
    kernel: object = None,
) -> R:
    """Runs a command on `files` and then `ids`, which may be in memory.

    `rows` names the list of the result that `Result.frame` shows by default. `kernel` is a
    `TimedKernel` for `bench`.
    """
    plugins = take_plugins(options)
    if command == "plan" and (classes := [one for one in plugins if one.kind != "score"]):
        raise Error(
            "admission" if classes[0].kind == "admission" else "policy",
            f"{classes[0].name} is a class, and plan takes none",
            "plan with a built-in one, and give that plan and your class to pipeline",
        )
    if plugins:
        options.setdefault("threads", 1)  # More threads would only wait for the GIL.
    with inputs_of(ids) as inputs:
        given = plain(options | {"json": True} | inputs.options)
        job = (_native.run_job, command, given, plugins, kernel)
        said = with_foreign_files(*job, opened=inputs.opened, files=[*files, *inputs.paths])
    cautions = []
    for sort, message in said["messages"]:
        if sort == "warning":
            cautions.append(message)
        else:
            print(f"{sort}: {message}", file=sys.stderr)
    if "error" in said:
        if "json" not in said:
            raise_again(plugins, said["error"][0])
            raise Error(*said["error"])
        # A sweep keeps the runs that did not fail.
        cautions.append(str(Error(*said["error"])) + tracebacks(plugins))
    for message in cautions:
        warnings.warn(message, Caution, stacklevel=3)
    return kind(json.loads(said["json"]), said["text"], said["charts"], rows)

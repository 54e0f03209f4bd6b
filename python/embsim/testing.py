"""Checks a kernel of yours against the oracle, from your own tests."""

import collections
import dataclasses
import inspect
import itertools
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from embsim import _arrays, _native
from embsim._arrays import expose, on_host, to_tensor, view, with_arrays
from embsim._errors import Caution, Error
from embsim.settings import Path

__all__ = ["Summary", "check_kernel"]

_MAIN_OUTPUTS: dict[str, str] = _native.main_outputs()


@dataclasses.dataclass(frozen=True)
class Summary:
    problems: int
    values: int
    worst_error_over_bound: float
    skipped: dict[str, int]
    """The numbers of problems that the kernel did not take, by the reason."""


def check_kernel(
    op: str,
    kernel: Callable[..., Any],
    *,
    tensors: bool = False,
    problems: int = 300,
    seed: int = 0,
    folder: Path = "embsim-failures",
) -> Summary:
    """Holds `kernel` against `plain` on awkward shapes, and raises AssertionError if it is wrong.

    The kernel gets the inputs of a case of `op` as keyword arguments, with NumPy arrays or else
    PyTorch's `tensors`. It returns the outputs as a dict, or the main one alone. A problem is
    skipped if it has an input that the kernel's signature lacks, or if the kernel raises
    NotImplementedError; others are drawn until `problems` have been checked.

    A failure is shrunk, and written to `folder` as a case for `embsim check --case`.
    """
    __tracebackhide__ = True
    if op not in _MAIN_OUTPUTS:
        raise Error("op", f"{op!r} is not an operator", f"choose from {', '.join(_MAIN_OUTPUTS)}")
    if problems < 1 or seed < 0:
        raise Error("problems" if problems < 1 else "seed", "is too small")
    caller = _Caller(op, kernel, tensors)
    passed: list[dict[str, Any]] = []
    for draw in range(50 * max(problems, 10)):
        more_seeds, turn = divmod(draw, _native.awkward_rounds)
        if len(passed) == problems or (more_seeds >= 8 and not passed):
            break
        case = os.path.join(folder, f"{op}-{seed + more_seeds}-{turn}.json")
        found = with_arrays(_native.try_kernel(op, seed + more_seeds, turn, caller, case))
        if found is not None and "failure" in found:
            raise AssertionError(_describe_failure(op, found, case))
        if found is not None:
            passed.append(found)

    summary = Summary(
        len(passed),
        sum(found["compared"] for found in passed),
        max((found["worst"] for found in passed), default=0.0),
        dict(caller.skipped.most_common()),
    )
    if summary.values == 0:
        raise AssertionError(f"no output of {op} was checked; skipped: {summary.skipped}")
    if summary.problems < problems:
        message = f"the kernel took only {summary.problems} problems; skipped: {summary.skipped}"
        warnings.warn(message, Caution, stacklevel=2)
    if caller.is_narrow:
        message = (
            "the kernel gave 16 bits where fp32 was asked for, and was held to their precision"
        )
        warnings.warn(message, Caution, stacklevel=2)
    if all(found["blind_spots"] for found in passed):
        warnings.warn(passed[0]["blind_spots"][0], Caution, stacklevel=2)
    return summary


class _Caller:
    """Stands between the kernel, which takes and gives nested values, and their paths in a case."""

    def __init__(self, op: str, kernel: Callable[..., Any], tensors: bool) -> None:
        self._op = op
        self._kernel = kernel
        self._tensors = tensors
        parameters = inspect.signature(kernel).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self._takes_all = any(p.kind == p.VAR_KEYWORD for p in parameters)
        self._names = {p.name for p in named}
        self._required = {p.name: None for p in named if p.default is p.empty}
        self.skipped: collections.Counter[str] = collections.Counter()
        self.is_narrow = False

    def __call__(self, given: dict[str, Any]) -> dict[str, memoryview] | None:
        __tracebackhide__ = True
        by_path = with_arrays(given)
        inputs = _nested({path: self._converted(value) for path, value in by_path.items()})
        if not self._takes_all and "feature_table_map" not in self._names:
            _drop_table_map(self._op, inputs)
        if not self._takes_all and (
            lacking := [name for name in inputs if name not in self._names]
        ):
            self.skipped.update(f"it has no argument {name}" for name in lacking)
            return None
        try:
            outputs = self._kernel(**self._required | inputs)
        except NotImplementedError as declined:
            self.skipped[str(declined) or "it is not implemented"] += 1
            return None
        except Exception as error:
            error.add_note(f"embsim called the kernel with\n{_describe_inputs(by_path)}")
            raise
        if outputs is None:
            raise Error("kernel", "returned None", "return its outputs, even those made in place")
        if not isinstance(outputs, Mapping):
            outputs = {_MAIN_OUTPUTS[self._op]: outputs}
        found = dict(itertools.chain(*(_by_path(name, value) for name, value in outputs.items())))
        if not found:
            self.skipped["it returned no output"] += 1
            return None
        if inputs.get("output_dtype", "fp32") == "fp32" and "output" in found:
            self.is_narrow |= view(found["output"], "output").dtype.name in ("float16", "bfloat16")
        return {path: expose(value, path, self._types(path)) for path, value in found.items()}

    def _types(self, path: str) -> _arrays.Types:
        is_float = _native.holds_floats(self._op, path)
        return _arrays.FLOATS if is_float else _arrays.INTEGERS + _arrays.BYTES

    def _converted(self, value: Any) -> Any:
        return to_tensor(value) if self._tensors and isinstance(value, np.ndarray) else value


def _drop_table_map(op: str, inputs: dict[str, Any]) -> None:
    """Removes `feature_table_map`, where the problem is the same with a table for each feature."""
    if "feature_table_map" not in inputs or "tables" not in inputs:
        return
    table_of = [int(t) for t in inputs["feature_table_map"]]
    if op == "tbe_forward" or table_of == list(range(len(inputs["tables"]))):
        inputs["tables"] = [inputs["tables"][t] for t in table_of]
        del inputs["feature_table_map"]


def _nested(by_path: dict[str, Any]) -> dict[str, Any]:
    """Builds dicts and lists from values under paths such as state[0].momentum1."""
    root: dict[Any, Any] = {}
    for path, value in by_path.items():
        *steps, last = (int(s) if s.isdigit() else s for s in re.findall(r"\w+", path))
        node = root
        for step in steps:
            node = node.setdefault(step, {})
        node[last] = value

    def with_lists(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if all(isinstance(key, int) for key in node):
            return [with_lists(node[key]) for key in sorted(node)]
        return {key: with_lists(value) for key, value in node.items()}

    return dict(with_lists(root))


def _by_path(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if value is None:
        return
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _by_path(f"{path}.{key}", inner)
    elif path in ("tables", "state", "gradients"):
        for number, inner in enumerate(value):
            yield from _by_path(f"{path}[{number}]", inner)
    elif isinstance(value, list | tuple) and any(np.ndim(on_host(part)) > 0 for part in value):
        # An array for each batch.
        parts = [view(on_host(part), path).ravel() for part in value]
        yield path, np.concatenate([part for part in parts if part.size > 0] or parts)
    else:
        yield path, on_host(value)


def _describe_inputs(by_path: dict[str, Any]) -> str:
    def shown(value: Any) -> str:
        if not isinstance(value, np.ndarray):
            return repr(value)
        values = f" {value.tolist()}" if value.size <= 12 else ""
        return f"{value.dtype}{list(value.shape)}{values}"

    lines = [f"  {path} = {shown(value)}" for path, value in by_path.items()]
    return "\n".join(lines[:30] + ["  ..."] * (len(lines) > 30))


def _describe_failure(op: str, found: dict[str, Any], case: str) -> str:
    lines = [f"{op} is wrong: {found['failure']}"]
    lines += [f"That is a known departure of FBGEMM's: {d}" for d in found.get("departures", ())]
    lines += ["The smallest inputs that fail:", _describe_inputs(found["inputs"])]
    return "\n".join([*lines, f"To judge them again: embsim check --case {case}"])

"""Calls a user's kernel on one problem, and shrinks the problem if the kernel fails."""

import contextlib
import dataclasses
import hashlib
import inspect
import itertools
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from embsim import _arrays, _native
from embsim._arrays import Array, expose, on_host, to_tensor, view, with_arrays
from embsim._errors import Error
from embsim._tall import TallArray
from embsim.settings import Path

MAIN_OUTPUTS: dict[str, str] = _native.main_outputs()

_SHRINKING_COST = 120_000
"""How much work a pass of shrinking may take, beyond twice that of the failing problem."""
_READ_ONLY_OPS = ("tbe_forward", "tbe_forward_quantized")
_OF_A_TABLE = re.compile(r"(?:tables|state|gradients)\[(\d+)\]")


@dataclasses.dataclass
class Trial:
    """One call of a kernel, and what came of it."""

    problem: Any
    inputs: dict[str, Any]
    """The inputs by their paths in a case, where a tall table has only its listed rows."""
    outputs: dict[str, memoryview] = dataclasses.field(default_factory=dict)
    skipped: list[str] = dataclasses.field(default_factory=list)
    """The reasons why the kernel did not take the problem."""
    needs_whole_tables: bool = False
    """Whether the kernel read most of a tall table, or returned a new array of that size."""
    is_narrow: bool = False
    """Whether the output has 16 bits although fp32 was asked for."""
    most_elements: int = 0
    """The size of the largest table."""
    values: int = 0
    worst: float = 0.0
    failure: str = ""
    is_misshapen: bool = False
    has_changed_input: bool = False
    """Whether the failure is a change to an input, while the outputs are right."""
    error: Exception | None = None

    @property
    def fault(self) -> tuple[bool, bool, bool, type] | None:
        """The kind of failure, which shrinking must keep."""
        kind = (bool(self.failure), self.is_misshapen, self.has_changed_input, type(self.error))
        return kind if self.failure or self.error is not None else None

    @property
    def unreturned_state(self) -> set[str]:
        """Names the optimizer's arrays that the kernel has left out, for tables that it gave."""
        return {
            path.partition(".")[2]
            for path in self.inputs.keys() - self.outputs.keys()
            if path.startswith("state[")
            and path.partition(".")[0].replace("state", "tables") in self.outputs
        }


class Kernel:
    """Stands between the kernel, which takes and gives nested values, and their paths in a case."""

    def __init__(self, op: str, function: Callable[..., Any], tensors: bool) -> None:
        self.op = op
        self._function = function
        self._tensors = tensors
        parameters = inspect.signature(function).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self._takes_all = any(p.kind == p.VAR_KEYWORD for p in parameters)
        self._names = {p.name for p in named}
        self._required = {p.name: None for p in named if p.default is p.empty}
        self.implied: Collection[str] = ()
        """The settings of which the kernel supports one value, and so needs no argument for."""

    def takes(self, name: str) -> bool:
        return self._takes_all or name in self._names

    def run(self, problem: Any, is_probe: bool = False) -> Trial:
        """Tries the kernel on a problem. A probe finds out whether it reads whole tables."""
        __tracebackhide__ = True
        given, defaults = problem.inputs()
        trial = Trial(problem, with_arrays(given))
        try:
            tall = _tall_arrays(trial.inputs)
        except OSError as error:
            trial.skipped = [f"its tables could not be mapped: {error.strerror}"]
            return trial
        arguments = self.arguments(trial.inputs | {p: t.array for p, t in tall.items()}, defaults)
        trial.most_elements = max(map(_elements, arguments.get("tables", ())), default=0)
        trial.skipped = [f"it has no argument {name}" for name in arguments if not self.takes(name)]
        checksums = _checksums(trial.inputs) if self.op in _READ_ONLY_OPS else {}
        outputs = None if trial.skipped else self._call(arguments, trial)
        if outputs is not None:
            trial.needs_whole_tables = is_probe and (
                any(array.was_scanned() for array in tall.values())
                or any(not like.is_viewed_by(new) for _, new, like in _tall_outputs(outputs, tall))
            )
            self._judge(outputs, tall, trial)
            if checksums and not trial.failure:
                trial.failure = _changed_input(trial, tall, checksums)
                trial.has_changed_input = bool(trial.failure)
        return trial

    def arguments(self, by_path: dict[str, Any], defaults: list[str]) -> dict[str, Any]:
        inputs = _nested({path: self._converted(value) for path, value in by_path.items()})
        inputs.pop("tall_tables", None)
        if not self.takes("feature_table_map"):
            _drop_table_map(self.op, inputs)
        needless = {*defaults, *self.implied} - {"optimizer"}
        if not re.search("adam|lamb", by_path.get("optimizer.name", "")):
            needless.add("step")
        return {k: value for k, value in inputs.items() if self.takes(k) or k not in needless}

    def _converted(self, value: Any) -> Any:
        return to_tensor(value) if self._tensors and isinstance(value, np.ndarray) else value

    def _call(self, arguments: dict[str, Any], trial: Trial) -> dict[str, Any] | None:
        """Gives the kernel's outputs by their paths, or says in `trial` why there are none."""
        __tracebackhide__ = True
        try:
            outputs = self._function(**self._required | arguments)
        except NotImplementedError as declined:
            trial.skipped = [str(declined) or "it is not implemented"]
            return None
        except Exception as error:
            trial.error = error
            return None
        if outputs is None:
            raise Error("kernel", "returned None", "return its outputs, even those made in place")
        if not isinstance(outputs, Mapping):
            outputs = {MAIN_OUTPUTS[self.op]: outputs}
        found = dict(itertools.chain(*(_by_path(name, value) for name, value in outputs.items())))
        trial.skipped = [] if found else ["it returned no output"]
        return found or None

    def _judge(self, outputs: dict[str, Any], tall: dict[str, TallArray], trial: Trial) -> None:
        if trial.inputs.get("output_dtype", "fp32") == "fp32" and "output" in outputs:
            trial.is_narrow = view(outputs["output"], "output").dtype.itemsize == 2
        stray = _cut_to_listed_rows(outputs, tall)
        for path, value in outputs.items():
            is_float = _native.holds_floats(self.op, path)
            types = _arrays.FLOATS if is_float else _arrays.INTEGERS + _arrays.BYTES
            trial.outputs[path] = expose(value, path, types)
        verdict = trial.problem.judge(trial.outputs)
        trial.values, trial.worst = verdict["values"], verdict["worst"]
        trial.failure, trial.is_misshapen = stray or verdict["failure"], verdict["is_misshapen"]

    def report(self, trial: Trial, source: str, folder: Path) -> Exception:
        """Shrinks a failure, writes it as a case, and gives the exception to raise."""
        smallest = self._shrunk(self._shrunk(trial, fine=False), fine=True)
        inputs = with_arrays(smallest.problem.inputs()[0])  # The kernel may have changed its copy.
        failure = smallest.failure or f"the kernel raised {smallest.error!r}"
        case = os.path.join(folder, self._case_name(inputs, smallest.outputs, failure))
        try:
            smallest.problem.write(case, smallest.outputs, f"Shrunk from {source}: {failure}")
            ending = f"To run your kernel on them again, give check_kernel case={case!r}"
            if smallest.error is None and not smallest.has_changed_input:
                ending += f"\nTo judge the saved outputs again: embsim check --case {case}"
        except Error as error:
            ending = f"They could not be saved: {error}"
        found = f"The smallest inputs that fail, from {source}:\n{_describe(inputs)}\n{ending}"
        if smallest.error is not None:
            smallest.error.add_note(found)
            if str(trial.error) != str(smallest.error):
                smallest.error.add_note(f"Before shrinking, the kernel raised: {trial.error}")
            return smallest.error
        departures = [] if smallest.is_misshapen else smallest.problem.departures()
        lines = [f"That is a known departure of FBGEMM's: {text}" for text in departures]
        return AssertionError("\n".join([f"{self.op} is wrong: {failure}", *lines, found]))

    def _shrunk(self, trial: Trial, fine: bool) -> Trial:
        smallest = trial

        def fails(problem: Any) -> bool:
            nonlocal smallest
            with contextlib.suppress(Error):  # Outputs that cannot be judged are another fault.
                again = self.run(problem)
                if again.fault == trial.fault:
                    smallest = again
                    return True
            return False

        # A large problem gets fewer trials. An id costs more than a value, and an array far more.
        arrays = map(np.asarray, (*trial.inputs.values(), *trial.outputs.values()))
        cost = sum(100 + (2 * a.size if a.dtype.kind == "i" else a.size // 4) for a in arrays)
        if fine and cost > _SHRINKING_COST:
            return trial
        problem = trial.problem.shrunk(fails, fine, min(100, 2 + _SHRINKING_COST // cost))
        # The problem that `fails` got was only lent to it.
        return trial if problem is None else dataclasses.replace(smallest, problem=problem)

    def _case_name(self, inputs: dict[str, Any], outputs: dict[str, Any], failure: str) -> str:
        """Names a case by its content, so that one failure never replaces another."""
        digest = hashlib.sha256(os.fsencode(failure))
        for path, value in (*inputs.items(), *outputs.items()):
            digest.update(path.encode() + np.asarray(value).tobytes())
        name = getattr(self._function, "__name__", type(self._function).__name__)
        name = re.sub(r"\W", "", name, flags=re.ASCII)[:40]
        return f"{self.op}-{name}-{digest.hexdigest()[:10]}.json"


def _elements(table: Any) -> int:
    is_quantized = isinstance(table, dict)
    return int(len(table["bytes"]) * table["dim"] if is_quantized else len(table) * table.shape[1])


def _checksums(by_path: dict[str, Any]) -> dict[str, int]:
    return {
        path: zlib.crc32(value.reshape(-1).view(np.uint8).data)
        for path, value in by_path.items()
        if isinstance(value, np.ndarray)
    }


def _changed_input(trial: Trial, tall: dict[str, TallArray], checksums: dict[str, int]) -> str:
    """Describes a change to the inputs, which had these `checksums` before the kernel ran."""
    now = trial.inputs | {path: array.listed_rows(array.array) for path, array in tall.items()}
    changed = [path for path, checksum in _checksums(now).items() if checksum != checksums[path]]
    changed += [path for path, array in tall.items() if array.stray(array.array)]
    return f"it changed its input {changed[0]}, which it may only read" if changed else ""


def _tall_tables(by_path: dict[str, Any]) -> dict[int, tuple[Array, int]]:
    """Gives the listed rows and the height of each tall table."""
    entries = _nested({p: v for p, v in by_path.items() if p.startswith("tall_tables")})
    return {t["table"]: (t["rows"], t["height"]) for t in entries.get("tall_tables", ())}


def _tall_arrays(by_path: dict[str, Any]) -> dict[str, TallArray]:
    """Spreads out the tall tables and their optimizer's state."""
    tables = _tall_tables(by_path)
    return {
        path: TallArray(value, *tables[int(table[1])])
        for path, value in by_path.items()
        if (table := _OF_A_TABLE.match(path)) and int(table[1]) in tables and np.ndim(value) == 2
    }


def _tall_outputs(
    outputs: dict[str, Any], tall: dict[str, TallArray]
) -> Iterator[tuple[str, Array, TallArray]]:
    """Gives each output that has the size of a tall input, with its path and that input."""
    for path, value in list(outputs.items()):
        like = tall.get(path.replace("gradients", "tables"))
        if like is not None and (output := view(value, path)).size == like.array.size:
            yield path, output, like


def _cut_to_listed_rows(outputs: dict[str, Any], tall: dict[str, TallArray]) -> str:
    """Cuts each tall output to what the oracle has, and describes a change to any other row."""
    failure = ""
    for path, output, like in _tall_outputs(outputs, tall):
        outputs[path] = like.listed_rows(output)
        if not failure and (stray := like.stray(output)):
            row, column, got = stray
            outputs["stray_values"] = [got]
            place = f"{path}, row {row} (which no lookup touches), column {column}"
            failure = f"{place}: got {got:.9g}, expected exactly 0"
    return failure


def _drop_table_map(op: str, inputs: dict[str, Any]) -> None:
    """Removes `feature_table_map`, where the problem is the same with a table for each feature."""
    if "feature_table_map" not in inputs or "tables" not in inputs:
        return
    table_of = [int(t) for t in inputs["feature_table_map"]]
    if op.startswith("tbe_forward") or table_of == list(range(len(inputs["tables"]))):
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

    return {key: with_lists(value) for key, value in root.items()}


def _by_path(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if value is None:
        return
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _by_path(f"{path}.{key}", inner)
    elif path in ("tables", "state", "gradients"):
        for number, inner in enumerate(value):
            yield from _by_path(f"{path}[{number}]", inner)
    elif isinstance(value, list | tuple) and any(np.ndim(_fetched(v, path)) > 0 for v in value):
        # An array for each batch.
        parts = [view(_fetched(part, path), path).ravel() for part in value]
        yield path, np.concatenate([part for part in parts if part.size > 0] or parts)
    else:
        yield path, _fetched(value, path)


def _fetched(output: Any, path: str) -> Any:
    """Copies an output from a GPU to the host, whether it is PyTorch's, CuPy's, JAX's or ours."""
    output = on_host(output)
    if _arrays.gpu_of(output, path) is None:
        return output
    return output.get() if hasattr(output, "get") else _arrays.to_numpy(output)


def _describe(by_path: dict[str, Any]) -> str:
    tall = _tall_tables(by_path)

    def shown(path: str, value: Any) -> str:
        if not isinstance(value, np.ndarray):
            return f"{value:.7g}" if isinstance(value, float) else repr(value)
        if (table := _OF_A_TABLE.match(path)) and int(table[1]) in tall:
            rows, height = tall[int(table[1])]
            listed = f"rows {rows.tolist()}" if len(rows) <= 6 else f"{len(rows):,} rows"
            return f"{value.dtype}{[height, value.shape[1]]}, zero except in {listed}"
        numbers = value if value.dtype.kind in "iu" else value.astype(float).round(4)
        values = f" {numbers.tolist()}" if value.size <= 8 else ""
        return f"{value.dtype}{list(value.shape)}{values}"

    # The tables come last, since there may be hundreds.
    paths = sorted(by_path, key=lambda path: "[" in path)
    lines = [f"  {p} = {shown(p, by_path[p])}" for p in paths if not p.startswith("tall_tables")]
    return "\n".join(lines[:30] + [f"  ... and {len(lines) - 30:,} more"] * (len(lines) > 30))

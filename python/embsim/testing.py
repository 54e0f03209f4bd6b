"""Checks a kernel of yours against the oracle, from your own tests."""

import collections
import dataclasses
import heapq
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from embsim import _kernel_shapes, _native
from embsim._calls import call
from embsim._errors import Caution, Error
from embsim._kernel_calls import MAIN_OUTPUTS, Kernel, Trial
from embsim._kernel_shapes import LARGE_SHAPES, LargeShape, Shape, Supports
from embsim._kernel_supports import (
    Series,
    Template,
    listed_widths,
    plan,
    read_supports,
    signature_supports,
)
from embsim._memory import is_out_of_memory, watch_memory
from embsim._trace import Trace
from embsim.settings import Path

__all__ = ["Summary", "check_kernel"]

_AWKWARD_PROBLEMS = 300
_PROBLEMS_PER_SHAPE = 8
_DRAWS_PER_PROBLEM = 50
_SEEDS_BEFORE_GIVING_UP = 8
"""A kernel that takes no awkward problem of so many seeds is offered no more."""

_DRAWS_PER_WIDTH = 12
"""How many more small problems are drawn for a listed width that none has had."""

_PROBE_ELEMENTS = 2**22
"""The size of the tables on which a kernel shows whether it reads all of them."""
_COPY_LIMIT = 9 * 2**21
"""The size of the tables for a kernel that does, which has over 2^24 rows of one column."""
_FEW_LOOKUPS = {"max_batch_size": 2, "max_bag_length": 8}
"""The limits of a probe, which leave most of its pages untouched, so that a scan shows."""
_PROBE_STEP = 4
"""How many times as large each further probe is."""
_GROWTH_BYTES = 128 << 20
"""How much more memory than on the first probe a kernel may take on a larger one."""
_TRACE_BYTES = 256 << 20
"""The memory that the rows of a trace's batch may take in the tables."""

# Two reasons for a shape to fall short. The user has chosen the first, and the second has its own
# warning.
_RULED_OUT = "`supports` keeps it smaller"
_CUT = "its tables were cut to save memory"
_DECLINED = "the kernel took no such problem"


@dataclasses.dataclass(frozen=True)
class Summary:
    problems: int
    """The number of problems that passed, apart from the `large` ones."""
    values: int
    worst_error_over_bound: float
    """The largest share of its bound that an fp32 value's error took, or 0 if there was no fp32.

    Values of 16 bits are checked but not counted here, since their rounding alone fills the bound.
    """
    skipped: dict[str, int]
    """The numbers of problems that the kernel did not take, or that fell short, by the reason."""
    large: dict[str, int]
    """The numbers of problems that passed and were as large as their shape's name says."""
    most_elements: int
    """The size of the largest table that passed, or 0 for an operator without tables."""


def check_kernel(
    op: str,
    kernel: Callable[..., Any],
    *,
    tensors: bool = False,
    supports: Mapping[str, Any] | None = None,
    shapes: Sequence[Mapping[str, Any]] | None = None,
    trace: Path | None = None,
    case: Path | None = None,
    problems: int | None = None,
    large: bool = True,
    copy_limit: int | None = None,
    seed: int = 0,
    folder: Path = "embsim-failures",
) -> Summary:
    """Holds `kernel` against `plain`, and raises AssertionError if it is wrong.

    The kernel gets the inputs of a case of `op` as keyword arguments, with NumPy arrays or else
    PyTorch's `tensors`. It returns the outputs as a dict, or the main one alone.

    By default it gets 300 small `problems` of awkward shapes, and then `large` ones: tall tables,
    long bags, many tables and large batches. Your own `shapes` or a `trace` take the place of both.
    A shape is a dict of `rows`, `dim`, `batch_size` and `bag_length`, and perhaps `tables`.

    A tall table takes little memory until it is copied. A kernel that reads or copies whole tables
    gets `copy_limit` elements at most; by default 18,874,368. A warning names each large shape that
    went unchecked, unless `supports` or `copy_limit` ruled it out.

    `supports` says which problems to draw, as in `{"pooling": "sum", "dim": [64, 128],
    "pruned_ids": False, "max_tables": 1}`. A problem is skipped if it has an input that the
    kernel's signature lacks, or if the kernel raises NotImplementedError, and another is drawn.

    A failure or any other exception is shrunk, and written to `folder` as a case. Give that file as
    `case` to run the kernel on its inputs alone. docs/how-to/checking.md has the details.
    """
    __tracebackhide__ = True
    if op not in MAIN_OUTPUTS:
        raise Error("op", f"{op!r} is not an operator", f"choose from {', '.join(MAIN_OUTPUTS)}")
    sizes = (("problems", problems, 1), ("copy_limit", copy_limit, 1), ("seed", seed, 0))
    for name, value, least in sizes:
        if value is not None and not (isinstance(value, int | np.integer) and value >= least):
            raise Error(name, f"is {value!r}", f"give a whole number from {least}")
    check = _Check(Kernel(op, kernel, tensors), supports, copy_limit, seed, folder)
    if case is not None:
        check.case(case)
    elif shapes is not None or trace is not None:
        if shapes is not None:
            check.own_shapes(shapes, problems)
        if trace is not None:
            check.trace(Trace(trace), problems)
    else:
        templates = check.awkward(problems or _AWKWARD_PROBLEMS, every_width=large)
        if large:
            check.large(templates, (problems or _AWKWARD_PROBLEMS) / _AWKWARD_PROBLEMS)

    summary = check.summary()
    if summary.values == 0:
        raise AssertionError(f"no output of {op} was checked; skipped: {summary.skipped}")
    for message in check.cautions():
        warnings.warn(message, Caution, stacklevel=2)
    for message in check.gaps():
        warnings.warn(message, stacklevel=2)
    return summary


class _Pass(NamedTuple):
    """A problem at scale that has passed."""

    trial: Trial
    shape: Shape
    was_cut: bool
    """Whether its tables were cut to save memory."""


def _first_probe(shape: Shape) -> int:
    """Gives a size at which each table has enough pages for a scan to show."""
    return max(_PROBE_ELEMENTS, 2**16 * len(shape.rows))


class _Check:
    """Draws problems for one kernel, raises its first failure, and counts what has passed."""

    def __init__(
        self, kernel: Kernel, supports: Any, copy_limit: int | None, seed: int, folder: Path
    ) -> None:
        self._kernel, self._copy_limit, self._seed, self._folder = kernel, copy_limit, seed, folder
        sample = self._draw({}, 0, 0).choices()
        said = read_supports({} if supports is None else supports, kernel.op, sample)
        self._supports = signature_supports(kernel, sample) | said
        # Without `supports`, the summary counts what the kernel's signature has kept from it.
        self._awkward_supports = {} if supports is None else self._supports
        kernel.implied = [
            k for k, v in said.items() if np.shape(v) == (1,) and not isinstance(v[0], bool)
        ]
        self._choices = sample.keys()
        self._has_tables = kernel.op.startswith("tbe_")

        self._wanted = self._passed = self._values = self._most_elements = 0
        self._worst = 0.0
        self._skipped: collections.Counter[str] = collections.Counter()
        self._large: collections.Counter[str] = collections.Counter()
        self._is_narrow = False
        self._unreturned: set[str] = set()
        self._blind_spots: list[str] | None = None
        self._cuts: dict[str, str] = {}
        """How problems were cut to save memory, by the option that would prevent it."""
        self._unchecked: list[str] = []
        """The large shapes that the kernel should have passed, but did not get to."""

    def awkward(self, problems: int, every_width: bool) -> list[Template]:
        """Checks small problems. Widths take turns, so `every_width` may take a few more."""
        __tracebackhide__ = True
        self._wanted += problems
        templates: list[Template] = []
        for seed, turn in self._turns(_DRAWS_PER_PROBLEM * max(problems, 10)):
            has_enough = self._passed == problems and (seed > self._seed or not every_width)
            if has_enough or (not templates and seed - self._seed >= _SEEDS_BEFORE_GIVING_UP):
                break
            trial = self._kernel.run(self._draw(self._awkward_supports, seed, turn))
            if self._count(trial, "awkward shapes"):
                templates.append(Template(trial, seed, turn))
                if self._passed < problems:
                    self._pass(trial)
        missing = {*listed_widths(self._supports)} - {template.dim for template in templates}
        for dim in sorted(missing) if every_width else ():
            for seed, turn in self._turns(_DRAWS_PER_WIDTH):
                trial = self._kernel.run(self._draw({**self._supports, "dim": [dim]}, seed, turn))
                if self._count(trial, "awkward shapes"):
                    templates.append(Template(trial, seed, turn))
        return templates

    def large(self, templates: list[Template], share: float) -> None:
        """Checks the large shapes, cheap problems first, and notes why a shape has had none."""
        __tracebackhide__ = True
        templates = [template for template in templates if not template.is_empty] or templates
        shapes = [s for s in LARGE_SHAPES if all(n.value in self._choices for n in s.needs)]
        reasons: dict[str, str] = {}
        runs = []
        for large in shapes:
            is_wanted = all(need.is_allowed_by(self._supports) for need in large.needs)
            reasons[large.name] = _DECLINED if is_wanted else _RULED_OUT
            if is_wanted and large.is_costly and share < 1:
                reasons[large.name] = f"`problems` is below {_AWKWARD_PROBLEMS}"
            elif is_wanted:
                planned = plan(large, templates, self._supports, share)
                runs += [self._grow(large, series, reasons) for series in planned]
        # The merge resumes the run whose next problem has the lowest rank.
        for _ in heapq.merge(*runs):
            pass
        for large in shapes:
            if large.name not in self._large:
                reason = reasons[large.name]
                self._skipped[f"{large.name}: {reason}"] += 1
                is_excused = large.is_costly and reason != _DECLINED
                if reason not in (_RULED_OUT, _CUT) and not is_excused:
                    self._unchecked.append(f"{large.name} ({reason})")

    def _grow(self, large: LargeShape, series: Series, reasons: dict[str, str]) -> Iterator[int]:
        """Checks one series, and yields a rank before each problem. Notes why one falls short.

        The rank grows with the problem's cost and with its place in the series, since most faults
        show on the first problem of a shape.
        """
        __tracebackhide__ = True
        random = np.random.default_rng(self._seed)
        left, wanted = list(series.templates), series.problems
        covered: set[tuple[Any, ...]] = set()
        for place in range(min(len(left), 2 * wanted + 3)):
            template = max(left, key=lambda t: (t.novelty(covered), -t.dim))
            if wanted == 0 or template.novelty(covered) == 0:
                break
            left.remove(template)
            dim = template.dim if "dim" in self._choices else 0
            shape = template.grown(large, self._supports, random)
            allowed = shape.within(self._supports)
            is_ruled_out = not large.is_reached_by(allowed)
            while series.may_be_shortened and allowed.lookups * dim > large.most_terms:
                shape = allowed = allowed.within({"max_batch_size": allowed.samples * 7 // 8})
            if allowed.lookups * dim > large.most_terms:
                too_wide = f"rows of {dim} need too much memory"
                reasons[large.name] = _RULED_OUT if is_ruled_out else too_wide
                break
            yield allowed.cost * (1 + place) ** 3
            passed = self._at_scale(shape, template.seed, template.turn, large.name)
            if passed is None:
                continue
            covered |= template.traits
            if large.is_reached_by(passed.shape):
                self._large[large.name] += 1
                wanted -= 1
            elif is_ruled_out or passed.was_cut:
                reasons[large.name] = _RULED_OUT if is_ruled_out else _CUT
                wanted -= 1
            elif series.may_be_shortened:
                break
            else:  # Its template's 32-bit ids have kept it short, so another one follows.
                reasons[large.name] = "the kernel took it only with 32-bit ids"

    def case(self, path: Path) -> None:
        __tracebackhide__ = True
        trial = self._kernel.run(_native.read_problem(self._kernel.op, path))
        self._passed += self._count(trial, "the case")

    def own_shapes(self, shapes: Any, problems: int | None) -> None:
        __tracebackhide__ = True
        if not isinstance(shapes, Sequence) or not shapes:
            raise Error("shapes", f"is {shapes!r}", "give a list with a dict for each shape")
        random = np.random.default_rng(self._seed)
        read = [_kernel_shapes.own_shape(s, f"shapes[{i}]", random) for i, s in enumerate(shapes)]
        for number, shape in enumerate(read):
            if {*shape.dims} - {*self._supports.get("dim", shape.dims)}:
                raise Error(f"shapes[{number}].dim", "is not among those in `supports`")
            if len(shape.rows) > self._supports.get("max_tables", math.inf):
                raise Error(f"shapes[{number}]", "has more tables than `supports` allows")
        for number, shape in enumerate(read):
            repeats = itertools.repeat(shape, problems or _PROBLEMS_PER_SHAPE)
            self._given(repeats, problems or _PROBLEMS_PER_SHAPE, f"shapes[{number}]")

    def trace(self, trace: Trace, problems: int | None) -> None:
        __tracebackhide__ = True
        groups = _kernel_shapes.feature_groups(trace, self._supports)
        if not groups or len(trace) == 0:
            raise Error("trace", "has no batch, or no table of a width that is in `supports`")
        count = problems or _PROBLEMS_PER_SHAPE
        for group in groups:
            batches = (self._trace_shape(trace, b % len(trace), group) for b in range(count))
            self._given(batches, count, "the trace")

    def _trace_shape(self, trace: Trace, number: int, group: list[int]) -> Shape:
        whole = _kernel_shapes.trace_shape(trace, trace[number], group, self._supports)
        if not self._has_tables or "max_batch_size" in self._supports:
            return whole
        shape = _kernel_shapes.first_samples(whole, _TRACE_BYTES)
        if shape is not whole:
            self._cuts["max_batch_size"] = (
                f"to save memory, a batch was cut to its first {shape.samples:,} samples; "
                "to choose that number, give max_batch_size in `supports`"
            )
        return shape

    def _given(self, shapes: Iterator[Shape], count: int, source: str) -> None:
        """Checks each shape with the first settings that the kernel takes."""
        __tracebackhide__ = True
        self._wanted += count
        turns = self._turns(_DRAWS_PER_PROBLEM * count)
        for shape in shapes:
            poolings = shape.settings.get("pooling", self._supports.get("pooling", ["sum", "mean"]))
            if len({*zip(shape.dims, shape.dtypes or shape.dims, strict=True)}) > 1:
                poolings = [pooling for pooling in poolings if pooling != "none"] or poolings
            shape = dataclasses.replace(
                shape,
                is_variable=shape.is_variable and "none" not in poolings,
                settings={"pooling": poolings, "mixed_tables": [False]},
            )
            for seed, turn in itertools.islice(turns, _DRAWS_PER_PROBLEM):
                if passed := self._at_scale(shape, seed, turn, source):
                    self._pass(passed.trial)
                    break
            else:
                return

    def _at_scale(self, shape: Shape, seed: int, turn: int, source: str) -> _Pass | None:
        """Checks a shape with tables as tall as the kernel can afford, unless it declines."""
        __tracebackhide__ = True
        supports = {**self._supports, **shape.settings}
        # A template's choice may have allowed what the kernel has no argument for.
        supports |= {key: value for key, value in self._supports.items() if value == [False]}
        shape = shape.within(supports)

        def run(cut: Shape, is_probe: bool = False) -> Trial:
            __tracebackhide__ = True
            trial = self._kernel.run(self._draw(supports, seed, turn, cut), is_probe)
            # Only tall tables excuse a lack of memory. On short ones, it is the kernel's fault.
            is_tall = self._has_tables and cut.elements > self._short_elements(cut)
            if is_tall and trial.error is not None and is_out_of_memory(trial.error):
                trial.error, trial.skipped = None, ["it needs too much memory"]
            self._count(trial, source, f"{source}: ")
            return trial

        for elements in self._affordable_sizes(shape, run):
            cut = shape.within({"max_elements": elements})
            trial = run(cut)
            if trial.skipped:
                continue
            if elements < shape.elements and self._copy_limit is None:
                self._cuts.setdefault(
                    "copy_limit",
                    f"the kernel needs whole tables in memory, or declines tall ones, so some were "
                    f"cut to {elements:,} elements, where an overflow may not show; to choose the "
                    "tables' size, give `copy_limit`",
                )
            return _Pass(trial, cut, was_cut=elements < shape.elements)
        return None

    def _short_elements(self, shape: Shape) -> int:
        """Gives the size up to which any kernel must have memory for a shape's tables."""
        return max(self._copy_limit or 0, _first_probe(shape))

    def _affordable_sizes(self, shape: Shape, run: Callable[..., Trial]) -> list[int]:
        """Gives the sizes to try a shape's tables at, from the largest that is safe downward.

        A kernel whose memory grows with its tables would exhaust the machine on tall ones. So it
        first gets probes, which have few lookups and ever larger tables. They end when it reads
        whole tables, takes much more memory than on the first, or declines.
        """
        __tracebackhide__ = True
        copy_limit = self._copy_limit or _COPY_LIMIT
        if not self._has_tables:
            return [shape.elements]
        most = min(shape.elements, copy_limit)
        elements, first_growth = _first_probe(shape), None
        while shape.elements > copy_limit and elements < shape.elements:
            with watch_memory() as growth:
                probe = run(shape.within(_FEW_LOOKUPS | {"max_elements": elements}), is_probe=True)
            if first_growth is None:
                if probe.skipped:
                    return []
                first_growth = growth.bytes
            is_greedy = probe.needs_whole_tables or growth.bytes > first_growth + _GROWTH_BYTES
            if probe.skipped or is_greedy:
                break
            most = max(most, elements)
            elements *= _PROBE_STEP
        else:
            most = shape.elements
        sizes = {most, min(most, copy_limit), min(most, self._short_elements(shape))}
        return sorted(sizes, reverse=True)

    def _turns(self, count: int) -> Iterator[tuple[int, int]]:
        for number in range(count):
            more_seeds, turn = divmod(number, _native.awkward_rounds)
            yield self._seed + more_seeds, turn

    def _draw(self, supports: Supports, seed: int, turn: int, shape: Shape | None = None) -> Any:
        lookups = shape.arguments(np.random.default_rng([seed, turn])) if shape else {}
        op = self._kernel.op
        return call(
            _native.draw_problem, op=op, seed=seed, round=turn, supports=supports, **lookups
        )

    def _count(self, trial: Trial, source: str, prefix: str = "") -> bool:
        """Raises if the trial has failed, and gives whether the kernel took the problem."""
        __tracebackhide__ = True
        if trial.fault:
            raise self._kernel.report(trial, source, self._folder)
        self._skipped.update(prefix + reason for reason in trial.skipped)
        self._values += trial.values
        self._worst = max(self._worst, trial.worst)
        self._is_narrow |= trial.is_narrow
        self._unreturned |= trial.unreturned_state
        self._most_elements = max(self._most_elements, 0 if trial.skipped else trial.most_elements)
        return not trial.skipped

    def _pass(self, trial: Trial) -> None:
        self._passed += 1
        if self._blind_spots != []:  # A blind spot matters only if every problem has one.
            spots = trial.problem.blind_spots()
            self._blind_spots = spots and (self._blind_spots or spots)

    def summary(self) -> Summary:
        skipped, large = dict(self._skipped.most_common()), dict(self._large)
        return Summary(self._passed, self._values, self._worst, skipped, large, self._most_elements)

    def cautions(self) -> Iterator[str]:
        if self._passed < self._wanted:
            yield (
                f"the kernel took only {self._passed} problems; to draw only those that it takes, "
                f"give `supports`; skipped: {dict(self._skipped.most_common())}"
            )
        if self._is_narrow:
            yield "the kernel gave 16 bits where fp32 was asked for, and was held to 16 bits"
        yield from (self._blind_spots or [])[:1]

    def gaps(self) -> Iterator[str]:
        """Says what has not been checked, or not at the scale that it should have been."""
        if self._unreturned:
            yield (
                f"the optimizer's state ({', '.join(sorted(self._unreturned))}) was not checked, "
                'since the kernel did not return it; return {"tables": tables, "state": state}'
            )
        yield from self._cuts.values()
        if self._unchecked:
            yield (
                f"the kernel was not checked on {', '.join(self._unchecked)}; give its limits in "
                "`supports`, or give your own `shapes`"
            )

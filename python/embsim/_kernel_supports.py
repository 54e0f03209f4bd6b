"""Which problems a user's kernel gets: what it says that it supports, and what it has taken."""

import dataclasses
import math
import numbers
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from embsim._errors import Error
from embsim._kernel_calls import Kernel, Trial
from embsim._kernel_shapes import LargeShape, Need, Shape, Supports

_LIMITS = ("max_tables", "max_rows", "max_elements", "max_bag_length", "max_batch_size")
_TYPE_NAMES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_MOST_FILLED = 11_000_000
"""The most elements that have values in a large problem's table and its state, which are copied."""
_WIDE_ROWS = 32
_SHORT_LIST = 8
"""A kernel that lists at most so many widths probably has a code path for each."""
_VARIABLE_INPUTS = ("batch_size_per_feature_per_rank", "B_offsets")

# By key: the arguments of which a kernel needs one, and the value that does without them.
_NEEDS: dict[str, tuple[tuple[str, ...], Any]] = {
    "variable_batch": (_VARIABLE_INPUTS, False),
    "shared_tables": (("feature_table_map",), False),
    "output_dtype": (("output_dtype", "grad_output"), "fp32"),
    "prefetch_depth": (("prefetch_depth",), 0),
    "num_passes": (("num_passes",), 1),
    "cache_sets": (("cache_sets",), 0),
} | {
    key: ((key,), False)
    for key in (
        *("per_sample_weights", "weights", "indices_base_offset"),
        *("total_num_blocks", "keep_orig_idx", "keep_pruned"),
    )
}


def read_supports(given: Any, op: str, sample: Mapping[str, Any]) -> dict[str, Any]:
    """Checks a user's `supports` against the choices that were made for a `sample` problem."""
    if not isinstance(given, Mapping):
        raise Error("supports", f"is a {type(given).__name__}", "give a dict")
    keys = sorted({*sample, *_LIMITS} - {"features"})
    supports: dict[str, Any] = {}
    for key, value in given.items():
        place = f"supports.{key}"
        if key not in keys:
            raise Error(place, f"does not apply to {op}", f"choose from {', '.join(keys)}")
        if key in _LIMITS:
            if not isinstance(value, int | np.integer) or not 1 <= value < 2**63:
                raise Error(place, f"is {value!r}", "give a whole number from 1")
            supports[key] = int(value)
            continue
        is_list = isinstance(value, list | tuple | range | set | frozenset | np.ndarray)
        values = sorted(value, key=str) if is_list else [value]
        if not values:
            raise Error(place, "is empty", "give the values that the kernel supports")
        if isinstance(sample[key], bool):
            # A lone True says that the kernel supports the trait, and not that it needs it.
            flags = {_flag(key, v) for v in values} | (set() if is_list else {False})
            if len(flags) == 1:
                supports[key] = [*flags]
        else:
            supports[key] = [_type_name(v) for v in values] if key.endswith("dtype") else values
    if "index_dtype" in supports:
        supports.setdefault("offset_dtype", supports["index_dtype"])
    return supports


def _flag(key: str, value: Any) -> bool:
    """Reads whether problems have a trait. The number that turns a setting off stands for False."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Real) and value == (math.inf if key == "max_gradient" else 0):
        return False
    hint = "give False for never, or [True] for always; the kernel gets the value that is drawn"
    raise Error(f"supports.{key}", f"is {value!r}, but can only be turned on or off", hint)


def _type_name(dtype: Any) -> str:
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    return _TYPE_NAMES.get(name, name)


def signature_supports(kernel: Kernel, sample: Mapping[str, Any]) -> dict[str, Any]:
    """Rules out the inputs that the kernel has no argument for."""
    return {
        key: [value]
        for key, (arguments, value) in _NEEDS.items()
        if key in sample and not any(map(kernel.takes, arguments))
    }


def listed_widths(supports: Supports) -> list[int]:
    """Gives the widths of a short list, or else the widest supported one, if `dim` is given."""
    widths = sorted(supports.get("dim", ()))
    return widths if len(widths) <= _SHORT_LIST else widths[-1:]


def dispatch_widths(supports: Supports, taken: set[int]) -> set[int]:
    """Chooses, among the widths that a kernel has taken, those likely to have their own code path.

    They are those of a short list. Otherwise they are 128, the widest up to about 512, and the
    widest that `supports` names.
    """
    widths = taken & {*listed_widths(supports)}
    if not 0 < len(supports.get("dim", ())) <= _SHORT_LIST:
        widths.add(min((dim for dim in taken if dim >= 128), default=max(taken)))
        widths.add(max((dim for dim in taken if dim <= 520), default=min(taken)))
    return widths


class Template:
    """The settings of a small problem that the kernel has passed, for large problems to reuse.

    A kernel that declines some settings by raising NotImplementedError then still gets large ones.
    """

    def __init__(self, trial: Trial, seed: int, turn: int) -> None:
        self.seed, self.turn = seed, turn
        inputs = trial.inputs
        choices: dict[str, Any] = trial.problem.choices()
        self.dim: int = choices.pop("dim", 1)
        table_of = list(inputs.get("feature_table_map", ()))
        self._has_several: bool = choices.pop("features", 1) > 1
        self._dims = [
            value.shape[1] if path.endswith("]") else value
            for path, value in inputs.items()
            if re.fullmatch(r"tables\[\d+\](\.dim)?", path)
        ]
        state = sum(value.shape[1] for path, value in inputs.items() if path.startswith("state[0]"))
        self._row_elements = self.dim + state
        ids = [v for p, v in inputs.items() if p.endswith("indices") and isinstance(v, np.ndarray)]
        self.is_empty = any(array.size == 0 for array in ids)
        # These choices only allowed a trait, so the inputs tell whether the kernel has taken it.
        taken = {
            "pruned_ids": any((array == -1).any() for array in ids),
            "variable_batch": any(path.startswith(_VARIABLE_INPUTS) for path in inputs),
            "shared_tables": len(set(table_of)) < len(table_of),
            "mixed_tables": len({self._dims[t] for t in table_of}) > 1,
        }
        choices |= {key: value for key, value in taken.items() if key in choices}
        self.settings: dict[str, list[Any]] = {
            key: [value] for key, value in choices.items() if value is not None
        }

        size = int(np.searchsorted([1, 4, 32, 256], self.dim))
        self.traits: set[tuple[Any, ...]] = {
            *((key, value) for key, value in choices.items() if not isinstance(value, float)),
            ("several tables", self._has_several),
            ("weights by pooling", choices.get("pooling"), choices.get("per_sample_weights")),
            ("ids by width", choices.get("index_dtype"), size),
            ("vectors by type", choices.get("dtype"), self.dim % 4 == 0),
        }

    def novelty(self, covered: set[tuple[Any, ...]]) -> int:
        """Scores the traits that are not covered yet. Those that select a kernel count most."""
        weights = {"pooling": 8, "optimizer": 4, "policy": 4, "bits": 4}
        return sum(weights.get(trait[0], 1) for trait in self.traits - covered)

    def meets(self, need: Need) -> bool:
        if need is Need.SEVERAL_TABLES:
            return self._has_several
        return need is Need.ANY_WORLD_SIZE or need.is_allowed_by(self.settings)

    def grown(self, large: LargeShape, supports: Supports, random: np.random.Generator) -> Shape:
        """Gives a large shape with the template's traits."""
        most_tables = supports.get("max_tables", 2**16) if self._has_several else 1
        shape = large.make(random, self.dim, most_tables)
        if shape.lookups * self._row_elements > _MOST_FILLED:
            shape = shape.within({"max_rows": _MOST_FILLED // self._row_elements})
        tables = len(shape.rows)
        if self._has("mixed_tables") and tables > 100:
            mixed = dataclasses.replace(shape, dims=np.resize(self._dims, tables).tolist())
            shape = mixed if large.is_reached_by(mixed) else shape
        if self._has("shared_tables") and 1 < tables < most_tables:
            table_of = [*reversed(range(tables)), tables // 2]
            lengths = [shape.lengths[t] for t in table_of]
            shape = dataclasses.replace(shape, table_of=table_of, lengths=lengths)
        return dataclasses.replace(
            shape,
            is_variable=self._has("variable_batch"),
            has_pruned_ids=self._has("pruned_ids"),
            settings={**self.settings, **shape.settings},
        )

    def _has(self, trait: str) -> bool:
        return self.settings.get(trait) == [True]


class Series(NamedTuple):
    """Some problems of one large shape, which differ in their settings."""

    templates: list[Template]
    problems: int
    may_be_shortened: bool = False
    """Whether a batch that needs too much memory loses its last bags, or else is skipped."""


def plan(
    large: LargeShape, templates: list[Template], supports: Supports, share: float
) -> list[Series]:
    """Gives a series at the widths that suit a shape best, and one problem at each further one."""
    suitable = [template for template in templates if all(map(template.meets, large.needs))]
    if not suitable:
        return []

    def pooled_at(dim: int) -> list[Template]:
        """A lone problem should be pooled, since an unpooled kernel ignores the bags."""
        found = [template for template in suitable if template.dim == dim]
        return [template for template in found if template.meets(Need.POOLED_ROWS)] or found

    taken = {template.dim for template in suitable}
    least, most = large.dims[0], large.dims[-1]
    misfit = {dim: max(least - dim, dim - most, 0) for dim in taken}
    nearest = [t for t in suitable if misfit[t.dim] == min(misfit.values())]
    if large.is_costly:
        # An odd width is best, since a float holds the multiples of an even one for longer.
        return [Series(pooled_at(min((t.dim for t in nearest), key=lambda d: (d & -d, d))), 1)]

    # If the kernel takes only rows that are far wider or narrower, it gets fewer problems.
    width = min(template.dim for template in nearest)
    count = math.ceil(large.problems * share * min(1, 4 * most / width, width / least))
    series = [Series(nearest, count)]
    wide = {dim for dim in taken if dim >= _WIDE_ROWS}
    if large.adds_wide_rows and wide and width < _WIDE_ROWS:
        series.append(Series(pooled_at(min(wide & {_WIDE_ROWS, 2 * _WIDE_ROWS} or wide)), 1))
    if large.is_at_each_width and len(taken) > 1:
        widths = sorted(dispatch_widths(supports, taken))
        series += [Series(pooled_at(dim), 1, may_be_shortened=True) for dim in widths]
    return series

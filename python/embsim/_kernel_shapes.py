"""The tables and batches of problems at scale: large shapes, a user's own, and a trace's."""

import dataclasses
import enum
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from embsim._arrays import INT64, Array, expose
from embsim._batch import Batch
from embsim._errors import Error
from embsim._trace import Trace

Supports: TypeAlias = Mapping[str, Any]
"""By key, the list of values that problems may have, or for a "max_" key the limit."""

Ids: TypeAlias = Callable[[np.random.Generator, "Shape", int], Array]
"""Makes the ids of one feature of a shape, end to end."""

MOST_TERMS = 20_000_000
"""The most lookups times columns of a large problem, whose memory grows with that product."""

_PRUNED_SHARE = 0.002
_REPEATS = (300, 1100, 4200, 66_000)
"""How often the hot rows occur: just more than counters and buffers of usual sizes hold."""


def _landmarks(height: int, dim: int) -> Array:
    """Gives the rows where a row's number, or its offset in elements or bytes, outgrows a type.

    Row 3 is among them, with the rows that such a type would confuse with it.
    """
    edges = [2**bits // unit for bits in (8, 15, 16, 24, 31, 32) for unit in (1, dim, 4 * dim)]
    rows = np.unique([0, 3, height - 1, *np.add.outer(edges, [-1, 0, 1, 3]).ravel()])
    return rows[(rows >= 0) & (rows < height)]


def _scattered(random: np.random.Generator, shape: "Shape", feature: int) -> Array:
    """Gives the landmarks and random rows, which lie in few enough pages to take little memory."""
    height, dim = shape.table(feature)
    count = int(shape.lengths[feature].sum())
    starts = random.integers(height, size=max(8, 8192 // len(shape.lengths)))
    ids = (random.choice(starts, count) + random.integers(1 + 512 // dim, size=count)) % height
    landmarks = random.permutation(_landmarks(height, dim))[: count // 2]
    ids[: len(landmarks)] = landmarks
    return random.permutation(ids)


def _distinct(random: np.random.Generator, shape: "Shape", feature: int) -> Array:
    return np.resize(random.permutation(shape.table(feature)[0]), shape.lengths[feature].sum())


def _repeated(random: np.random.Generator, shape: "Shape", feature: int) -> Array:
    """Gives a few hot rows among scattered ones."""
    ids = _scattered(random, shape, feature)
    hot = np.repeat(np.arange(len(_REPEATS)) % shape.table(feature)[0], _REPEATS)[: len(ids)]
    ids[: len(hot)] = hot
    return random.permutation(ids)


def _marked(random: np.random.Generator, shape: "Shape", feature: int) -> Array:
    """Puts the table's last row, which is the largest, at the ends of bags and of their chunks.

    Half of the table stays unused, since only a tall table's last row is made large.
    """
    last = shape.table(feature)[0] - 1
    bags = [random.integers(last // 2 + 1, size=length) for length in shape.lengths[feature]]
    chunks = 2 ** np.arange(8, 17)
    edges = np.concatenate([chunks, 3 * chunks - 1])
    for bag in bags:
        bag[edges[edges < len(bag)]] = bag[-1:] = last
    return np.concatenate(bags)


@dataclasses.dataclass(frozen=True)
class Shape:
    """Tables and the lengths of bags. The ids are made last, so that they suit a cut table."""

    rows: Sequence[int]
    dims: Sequence[int]
    lengths: Sequence[Array]
    """The lengths of each feature's bags."""
    ids: Ids = _scattered
    table_of: Sequence[int] = ()
    """Each feature's table, unless each has its own."""
    dtypes: Sequence[str] = ()
    is_variable: bool = False
    has_pruned_ids: bool = False
    settings: Supports = dataclasses.field(default_factory=dict)

    def table(self, feature: int) -> tuple[int, int]:
        """Gives the height and the width of a feature's table."""
        table = self.table_of[feature] if self.table_of else feature
        return self.rows[table], self.dims[table]

    @property
    def elements(self) -> int:
        return sum(map(operator.mul, self.rows, self.dims))

    @property
    def lookups(self) -> int:
        return sum(int(lengths.sum()) for lengths in self.lengths)

    @property
    def cost(self) -> int:
        """Estimates the time to check the shape, in units of the time for one element."""
        bags, dim = sum(map(len, self.lengths)), max(self.dims)
        return 200_000 + 1000 * len(self.rows) + (self.lookups + bags // 3) * (2 + dim)

    @property
    def samples(self) -> int:
        return max(map(len, self.lengths))

    @property
    def longest_bag(self) -> int:
        return max(int(lengths.max(initial=0)) for lengths in self.lengths)

    def within(self, limits: Supports) -> "Shape":
        """Cuts the tables, the bags and the batch to the limits."""
        most_rows = limits.get("max_rows", math.inf)
        if limits.get("index_dtype") == ["int32"]:
            most_rows = min(most_rows, 2**31 - 2**17)  # Linear ids of a few tables fit as well.
        rows = [min(height, most_rows) for height in self.rows]
        # The smaller tables leave what they do not need of their shares to the larger ones.
        left = limits.get("max_elements", self.elements)
        by_size = sorted(range(len(rows)), key=lambda t: rows[t] * self.dims[t])
        for done, t in enumerate(by_size):
            rows[t] = max(1, min(rows[t], left // (len(rows) - done) // self.dims[t]))
            left -= rows[t] * self.dims[t]
        lengths = [
            bags[: limits.get("max_batch_size")].clip(0, limits.get("max_bag_length"))
            for bags in self.lengths
        ]
        return dataclasses.replace(self, rows=rows, lengths=lengths)

    def arguments(self, random: np.random.Generator) -> dict[str, Any]:
        """Gives the lookups as the compiled module takes them."""
        features = range(len(self.lengths))
        ids = np.concatenate([self.ids(random, self, feature) for feature in features])
        if self.has_pruned_ids:
            is_pruned = random.random(len(ids)) < _PRUNED_SHARE
            is_pruned |= np.arange(len(ids)) == len(ids) // 3  # Even a few ids have a pruned one.
            ids[is_pruned] = -1
        sizes = [len(bags) for bags in self.lengths]
        lengths = [
            bags if self.is_variable else np.pad(bags, (0, max(sizes) - len(bags)))
            for bags in self.lengths
        ]
        ranks = [[size // 3, size - size // 3] for size in sizes]
        return {
            "rows": self.rows,
            "dims": self.dims,
            "dtypes": self.dtypes,
            "feature_table_map": self.table_of or features,
            "features": len(features),
            "batch_size_per_feature_per_rank": ranks if self.is_variable else None,
            "indices": expose(ids, "indices", INT64),
            "offsets": expose(np.cumsum(np.concatenate([[0], *lengths])), "offsets", INT64),
        }


class Need(enum.Enum):
    """What a large shape cannot do without. The value is the choice that an operator must have."""

    SEVERAL_TABLES = "features"
    POOLED_ROWS = "dim"
    LONG_IDS = "index_dtype"
    ANY_WORLD_SIZE = "world_size"

    def is_allowed_by(self, supports: Supports) -> bool:
        return {
            Need.SEVERAL_TABLES: supports.get("max_tables") != 1,
            Need.POOLED_ROWS: supports.get("pooling") != ["none"],
            Need.LONG_IDS: supports.get("index_dtype") != ["int32"],
            Need.ANY_WORLD_SIZE: "world_size" not in supports,
        }[self]


class LargeShape(NamedTuple):
    """One way in which a problem can be large."""

    name: str
    problems: int
    """How many problems, with different settings, have the shape by default."""
    dims: range
    """The widths of rows that show the shape's faults at a modest cost."""
    make: Callable[[np.random.Generator, int, int], Shape]
    """Makes the shape for a width of rows and the most tables."""
    is_reached_by: Callable[[Shape], bool]
    """Whether a shape, which may have been cut, is still as large as the name says."""
    needs: tuple[Need, ...] = ()
    adds_wide_rows: bool = False
    """Whether one more problem has rows of 32 or more, which often take another code path."""
    is_at_each_width: bool = False
    """Whether one more problem has each of the `dispatch_widths`."""
    most_terms: int = MOST_TERMS
    is_costly: bool = False
    """Whether a short check, or one of wide rows, goes without the shape and gives no warning."""


def _many_tables(tables: int, samples: int) -> Callable[..., Shape]:
    def make(random: np.random.Generator, dim: int, most_tables: int) -> Shape:
        count = min(tables, most_tables)
        lengths = list(random.choice([0, 1, 1, 1, 2], (count, samples)))
        rows = random.integers(1, 20, count).tolist()
        return Shape(rows, [dim] * count, lengths, _distinct)

    return make


def _wide_output(random: np.random.Generator, dim: int, most_tables: int) -> Shape:
    """Makes the last table start past column 2^16, unless its rows have fewer than 4 columns."""
    return _many_tables(3 + 2**16 // max(dim, 4), 3)(random, dim, most_tables)


def _one_table(rows: int, lengths: Sequence[int], ids: Ids) -> Callable[..., Shape]:
    return lambda _random, dim, _most_tables: Shape([rows], [dim], [np.array(lengths)], ids)


def _distinct_rows(rows: int, samples: int) -> Callable[..., Shape]:
    def make(random: np.random.Generator, dim: int, _most_tables: int) -> Shape:
        lengths = random.choice([0, 1, 2], samples, p=[0.05, 0.85, 0.1])
        return Shape([rows], [dim], [lengths], _distinct)

    return make


def _many_ids(random: np.random.Generator, dim: int, _most_tables: int) -> Shape:
    """Gives narrow rows over 2^20 ids, and others over 2^18. Both gather over 2^22 elements."""
    usual = 133 if dim <= 8 else 33
    return Shape([3000], [dim], [random.integers(usual - 30, usual + 31, 8200)], _distinct)


def _large_output(random: np.random.Generator, dim: int, _most_tables: int) -> Shape:
    """Leaves most bags empty to save time, but none of the last, which lie past the limit."""
    last = 2001
    lengths = random.choice([0, 1], min(2**24 // dim, 2**18) + last, p=[0.95, 0.05])
    lengths[-last:] = 1
    return Shape([3000], [dim], [lengths], _distinct)


def _tall_table(rows: int, elements: float) -> Callable[..., Shape]:
    """Puts a table just past so many rows or elements, whichever is less, between short ones."""

    def make(random: np.random.Generator, dim: int, most_tables: int) -> Shape:
        height = int(min(rows, elements / dim)) // 8 * 9
        heights = [1000, height, 1000] if most_tables >= 3 else [height]
        lengths = [random.integers(*(1, 7) if n == height else (0, 2), 50) for n in heights]
        return Shape(heights, [dim] * len(heights), lengths)

    return make


def _many_ranks(random: np.random.Generator, dim: int, _most_tables: int) -> Shape:
    return Shape([10**6], [dim], [random.integers(100, size=30)], settings={"world_size": [1100]})


_LONG_BAGS = (3, 255, 256, 257, 0, 600, 1024, 1025, 2100, 5000, 1)

LARGE_SHAPES = (
    LargeShape(
        "bags of thousands",
        8,
        range(1, 137),
        _one_table(3000, _LONG_BAGS, _marked),
        lambda shape: shape.longest_bag >= 2000,
        is_at_each_width=True,
    ),
    LargeShape(
        "a row used 4,200 times",
        8,
        range(1, 137),
        _one_table(999, [20] * 300, _repeated),
        lambda shape: shape.lookups >= sum(_REPEATS[:3]),
        is_at_each_width=True,
    ),
    LargeShape(
        "a batch of thousands",
        1,
        range(1, 37),
        _distinct_rows(9500, 8501),
        lambda shape: shape.samples >= 2000,
        is_at_each_width=True,
    ),
    LargeShape(
        "a tall table",
        12,
        range(1, 4097),
        _tall_table(2**32, 2**35),
        lambda shape: shape.elements > 2**32,
        is_at_each_width=True,
    ),
    LargeShape(
        "a table past 2^32 rows",
        1,
        range(1, 2),
        _tall_table(2**32, math.inf),
        lambda shape: max(shape.rows) > 2**32,
        (Need.LONG_IDS,),
    ),
    LargeShape(
        "an output past 2^16 columns",
        2,
        range(1024, 4097),
        _wide_output,
        lambda shape: sum(shape.dims[:-1]) >= 2**16,
        (Need.SEVERAL_TABLES, Need.POOLED_ROWS),
    ),
    LargeShape(
        "over a thousand ranks",
        3,
        range(1, 2),
        _many_ranks,
        lambda _shape: True,
        (Need.ANY_WORLD_SIZE,),
    ),
    LargeShape(
        "hundreds of tables",
        6,
        range(1, 37),
        _many_tables(600, 3),
        lambda shape: len(shape.rows) > 256,
        (Need.SEVERAL_TABLES,),
    ),
    LargeShape(
        "a bag past 2^16 ids",
        4,
        range(2, 9),
        _one_table(5000, [2, 66_500, 3], _marked),
        lambda shape: shape.longest_bag > 2**16,
        adds_wide_rows=True,
    ),
    LargeShape(
        "a row used 2^16 times",
        3,
        range(2, 9),
        _one_table(999, [32] * 2270, _repeated),
        lambda shape: shape.lookups >= sum(_REPEATS),
        adds_wide_rows=True,
    ),
    LargeShape(
        "a batch past 2^16 samples",
        3,
        range(2, 9),
        _distinct_rows(80_000, 67_003),
        lambda shape: shape.samples > 2**16,
        adds_wide_rows=True,
    ),
    LargeShape(
        "300 tables of 223 bags",
        1,
        range(2, 9),
        _many_tables(300, 223),
        lambda shape: len(shape.rows) * shape.samples > 2**16,
        (Need.SEVERAL_TABLES,),
        adds_wide_rows=True,
    ),
    LargeShape(
        "a batch past 2^18 ids",
        1,
        range(4, 9),
        _many_ids,
        lambda shape: shape.lookups > 2**18,
        most_terms=36_000_000,
        is_costly=True,
    ),
    LargeShape(
        "a batch past 2^17 samples or 2^24 outputs",
        1,
        range(64, 129),
        _large_output,
        lambda shape: shape.samples > min(2**17, 2**24 // shape.dims[0]),
        (Need.POOLED_ROWS,),
        is_costly=True,
    ),
)


def own_shape(given: Any, place: str, random: np.random.Generator) -> Shape:
    """Reads one of a user's `shapes`."""
    keys = {"rows", "dim", "batch_size", "bag_length"}
    if not isinstance(given, Mapping) or given.keys() - {"tables"} != keys:
        hint = "give a dict of rows, dim, batch_size and bag_length, and perhaps tables"
        raise Error(place, f"is {given!r}", hint)

    def numbers(key: str, least: int, most: int, counts: Sequence[int] = ()) -> list[int]:
        values = np.atleast_1d(given.get(key, 1))
        if values.dtype.kind not in "iu" or not ((values >= least) & (values <= most)).all():
            raise Error(f"{place}.{key}", f"must be whole, and from {least:,} to {most:,}")
        if values.ndim > 1 or (counts and len(values) not in counts):
            wanted = " or ".join(map(str, sorted(set(counts or [1]))))
            raise Error(f"{place}.{key}", f"has {values.size} numbers, not {wanted}")
        return [int(value) for value in values]

    tables = numbers("tables", 1, 2**16, [1])[0]
    if "tables" not in given:
        tables = max(np.size(given["rows"]), np.size(given["dim"]), 1)
    rows = numbers("rows", 1, 2**40, [1, tables])
    dims = numbers("dim", 1, 4096, [1, tables])
    samples = numbers("batch_size", 1, 2**31 - 1, [1])[0]
    ends = numbers("bag_length", 0, 2**31 - 1, [1, 2])
    lengths = random.integers(min(ends), max(ends) + 1, (tables, samples))
    return Shape(rows * (tables // len(rows)), dims * (tables // len(dims)), list(lengths))


def feature_groups(trace: Trace, supports: Supports) -> list[list[int]]:
    """Sorts a trace's features into groups that one call of the kernel can serve."""
    groups: dict[tuple[Any, ...], list[int]] = {}
    for feature, t in enumerate(trace.feature_table_map):
        table = trace.tables[t]
        mixes = table["pooling"] != "none" and supports.get("mixed_tables") != [False]
        if table["dim"] in supports.get("dim", [table["dim"]]):
            kind = (table["pooling"], *(() if mixes else (table["dim"], table["dtype"])))
            groups.setdefault(kind, []).append(feature)
    most = supports.get("max_tables", len(trace.keys))
    return [group[i : i + most] for group in groups.values() for i in range(0, len(group), most)]


def trace_shape(trace: Trace, batch: Batch, group: list[int], supports: Supports) -> Shape:
    """Gives the lookups that some features have in one of a trace's batches."""
    offsets, indices = np.asarray(batch.offsets), np.asarray(batch.indices, np.int64)
    by_rank = batch.batch_size_per_feature_per_rank
    each = (len(offsets) - 1) // len(trace.keys)
    firsts = np.cumsum([0, *(map(sum, by_rank) if by_rank else [each] * len(trace.keys))])
    bounds = [offsets[firsts[f] : firsts[f + 1] + 1] for f in group]

    def ids(_random: np.random.Generator, shape: Shape, feature: int) -> Array:
        kept = shape.lengths[feature]
        skipped = bounds[feature][: len(kept)] - (np.cumsum(kept) - kept)
        found = indices[np.arange(kept.sum()) + np.repeat(skipped, kept)]
        stays_pruned = (found == -1) & (supports.get("pruned_ids") != [False])
        return np.where(stays_pruned, -1, found % shape.table(feature)[0])

    numbers = [trace.feature_table_map[f] for f in group]
    shares = supports.get("shared_tables") != [False]
    used = sorted(set(numbers)) if shares else numbers
    tables = [trace.tables[t] for t in used]
    dtypes = [table["dtype"] for table in tables]
    pooling = tables[0]["pooling"]
    return Shape(
        [max(table["rows"], 1) for table in tables],
        [table["dim"] for table in tables],
        [np.diff(bound) for bound in bounds],
        ids,
        [used.index(t) for t in numbers] if shares else (),
        dtypes if {*dtypes} <= {*supports.get("dtype", ["fp32", "fp16", "bf16"])} else (),
        is_variable=bool(by_rank) and supports.get("variable_batch") != [False],
        settings={"pooling": [pooling]} if pooling in supports.get("pooling", [pooling]) else {},
    )


def first_samples(shape: Shape, most_bytes: int) -> Shape:
    """Halves the batch until the pages of its distinct rows, in fp32, fit in so many bytes."""
    random = np.random.default_rng(0)
    while shape.samples > 1:
        pages = 0
        for feature in range(len(shape.lengths)):
            dim = shape.table(feature)[1]
            starts = np.unique(shape.ids(random, shape, feature) * dim // 1024)
            pages += len(starts) * math.ceil(dim / 1024)
        if pages * 4096 <= most_bytes:
            break
        shape = shape.within({"max_batch_size": shape.samples // 2})
    return shape

"""The shapes of real models, in five kinds, and batches of skewed ids for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import torch

Integers: TypeAlias = npt.NDArray[np.int64]
Lengths: TypeAlias = Callable[[np.random.Generator, tuple[int, int]], Integers]
"""Draws the lengths of [tables, samples] bags."""

MOST_ROWS = 500_000
"""Taller tables are cut to this, so that each side's copy of a model fits a laptop."""

# fmt: off
CRITEO_ROWS = (
    40_000_000, 39_060, 17_295, 7_424, 20_265, 3, 7_122, 1_543, 63, 40_000_000, 3_067_956, 405_282,
    10, 2_209, 11_938, 155, 4, 976, 14, 40_000_000, 40_000_000, 40_000_000, 590_152, 12_973, 108, 36
)
MLPERF_BAGS = (3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1)
# fmt: on


def fixed(*lengths: int) -> Lengths:
    """Gives one length for each table, or one for all."""
    return lambda _, size: np.broadcast_to(np.array(lengths)[:, None], size)


def geometric(mean: float) -> Lengths:
    """Most bags are short, and some are empty."""
    return lambda random, size: random.geometric(1 / (mean + 1), size) - 1


def log_normal(median: int, most: int) -> Lengths:
    return lambda random, size: (median * random.lognormal(size=size)).astype(int).clip(1, most)


@dataclass(frozen=True)
class Batch:
    indices: torch.Tensor
    offsets: torch.Tensor
    weights: torch.Tensor | None


@dataclass(frozen=True)
class Shape:
    name: str
    rows: Sequence[int]
    dims: Sequence[int]
    """The tables take these widths in turn."""
    samples: int
    lengths: Lengths
    zipf: float
    weighted: bool = False

    @property
    def tables(self) -> list[tuple[int, int]]:
        """Each table's rows and width."""
        dims = self.dims
        return [(min(rows, MOST_ROWS), dims[t % len(dims)]) for t, rows in enumerate(self.rows)]


SHAPES = (
    Shape("one id, dim 16", CRITEO_ROWS, [16], 2048, fixed(1), 1.05),
    Shape("one id, dim 32", [200_000] * 26, [32], 512, fixed(1), 0.9),
    Shape("DLRMv2, batch 2,048", CRITEO_ROWS, [128], 2048, fixed(*MLPERF_BAGS), 1.05),
    Shape("DLRMv2, batch 256", CRITEO_ROWS, [128], 256, fixed(*MLPERF_BAGS), 1.2),
    Shape(
        "ragged, mean 8",
        [100_000] * 12,
        [8, 24, 40, 96, 160, 256],
        512,
        geometric(8),
        1.05,
        weighted=True,
    ),
    Shape(
        "ragged, mean 2",
        [20_000, 300_000] * 10,
        [16, 48, 72, 200, 8],
        1024,
        geometric(2),
        1.2,
        weighted=True,
    ),
    Shape("histories, dim 64", [500_000] * 4, [64], 256, log_normal(150, 1000), 1.05),
    Shape("histories, dim 192", [200_000] * 2, [192], 128, log_normal(300, 2000), 0.9),
    Shape("serving, dim 64", [100_000] * 40, [64], 32, geometric(5), 1.05),
    Shape("serving, dims 16 to 128", [5_000, 200_000] * 20, [16, 32, 128], 32, geometric(1.5), 1.2),
)


class Batches:
    """Draws fresh batches of a shape. Popular rows lie anywhere in their table."""

    def __init__(self, shape: Shape, integers: torch.dtype) -> None:
        self._shape = shape
        self._integers = integers
        self._random = np.random.default_rng(0)
        self._popularity = [
            (np.arange(1.0, rows + 1) ** -shape.zipf).cumsum() for rows, _ in shape.tables
        ]
        self._row_of_rank = [self._random.permutation(rows) for rows, _ in shape.tables]

    def draw(self) -> Batch:
        random = self._random
        lengths = self._shape.lengths(random, (len(self._popularity), self._shape.samples))
        ids = [
            rows[popularity.searchsorted(random.random(count) * popularity[-1])]
            for rows, popularity, count in zip(
                self._row_of_rank, self._popularity, lengths.sum(1), strict=True
            )
        ]
        indices = torch.tensor(np.concatenate(ids), dtype=self._integers)
        offsets = torch.tensor(np.append(0, lengths.cumsum()), dtype=self._integers)
        return Batch(indices, offsets, torch.rand(len(indices)) if self._shape.weighted else None)

"""The shapes and ids on which kernels are timed."""

import itertools
import mmap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from .measure import Case, median_seconds

TABLES = 8
ROWS = 1_000_000
BATCH_SIZE = 2048
CALLS_PER_ROUND = 4

Call = Callable[[torch.Tensor, torch.Tensor], object]


class Ids:
    """Draws a batch that no call has seen."""

    def __init__(self, zipf: float, rows: int = ROWS) -> None:
        self._rows = rows
        popularity = torch.arange(1, rows + 1, dtype=torch.float64) ** -zipf
        self._cumulative = popularity.cumsum(0) / popularity.sum() if zipf else None
        self._row_of_rank = torch.randperm(rows)
        self._name = f"zipf {zipf}" if zipf else "uniform"

    def __str__(self) -> str:
        return self._name

    def draw(self, bag: int) -> tuple[torch.Tensor, torch.Tensor]:
        count = TABLES * BATCH_SIZE * bag
        offsets = torch.arange(0, count + 1, bag)
        if self._cumulative is None:
            return torch.randint(self._rows, (count,)), offsets
        ranks = torch.searchsorted(self._cumulative, torch.rand(count, dtype=torch.float64))
        return self._row_of_rank[ranks.clamp_(max=self._rows - 1)], offsets


def on_huge_pages(weights: torch.Tensor) -> torch.Tensor:
    memory = mmap.mmap(-1, weights.nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=weights.dtype).view(weights.shape).copy_(weights)


def random_tables(bits: int, dim: int) -> torch.Tensor:
    """[tables, rows, dim] of values within 1 of 0; below 16 bits, as rows of bytes."""
    if bits >= 16:
        dtype = torch.float32 if bits == 32 else torch.float16
        return torch.empty(TABLES, ROWS, dim, dtype=dtype).uniform_(-1, 1)
    rows = torch.randint(256, (TABLES, ROWS, 4 + dim * bits // 8), dtype=torch.uint8)
    scale_and_bias = torch.rand(TABLES, ROWS, 2) * torch.tensor([1 / 2**bits, -1])
    rows[..., :4] = scale_and_bias.half().view(torch.uint8)
    return rows


@dataclass
class Point:
    """A point of the grid: the length of its bags, their ids, and the threads."""

    bag: int
    ids: Ids
    threads: int

    def __str__(self) -> str:
        return f"bag {self.bag}, {self.ids}, threads {self.threads}"

    def time_round(self, call: Call, keys: torch.Tensor | None = None) -> float:
        """The mean seconds of a few calls. With `keys`, a call gets keys in place of rows."""
        batches = [self.ids.draw(self.bag) for _ in range(CALLS_PER_ROUND + 1)]
        if keys is not None:
            batches = [(keys[rows], offsets) for rows, offsets in batches]
        call(*batches.pop())  # Wakes the threads.
        start = time.perf_counter()
        for batch in batches:
            call(*batch)
        return (time.perf_counter() - start) / len(batches)

    def rounds(self, sides: Mapping[str, Call]) -> dict[str, Callable[[], float]]:
        return {side: partial(self.time_round, call) for side, call in sides.items()}

    def compare(self, name: str, rounds: Mapping[str, Callable[[], float]]) -> Case:
        """Bags of one id are left out of the headline ratio."""
        lookups = TABLES * BATCH_SIZE * self.bag
        case = Case(name, lookups, median_seconds(rounds), self.threads, counts=self.bag > 1)
        if "peer on huge pages" in rounds:
            case.details["ratio_if_peer_has_huge_pages"] = case.ratio("peer on huge pages")
        return case


def points(bags: Sequence[int] = (20, 1), rows: int = ROWS) -> Iterator[Point]:
    """Steps through the grid, and sets torch's threads for each point."""
    for bag, zipf, threads in itertools.product(bags, (0, 1.05), (1, 2)):
        torch.set_num_threads(threads)
        yield Point(bag, Ids(zipf, rows), threads)

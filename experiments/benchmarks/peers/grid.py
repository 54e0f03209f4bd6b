"""The shapes and ids on which kernels are timed."""

import mmap
import time
from collections.abc import Callable

import torch

TABLES = 8
ROWS = 1_000_000
BATCH_SIZE = 2048
CALLS_PER_ROUND = 4


class Ids:
    """Draws a batch that no call has seen."""

    def __init__(self, zipf: float) -> None:
        popularity = torch.arange(1, ROWS + 1, dtype=torch.float64) ** -zipf
        self._cumulative = popularity.cumsum(0) / popularity.sum() if zipf else None
        self._row_of_rank = torch.randperm(ROWS)
        self._name = f"zipf {zipf}" if zipf else "uniform"

    def __str__(self) -> str:
        return self._name

    def draw(self, bag: int) -> tuple[torch.Tensor, torch.Tensor]:
        count = TABLES * BATCH_SIZE * bag
        offsets = torch.arange(0, count + 1, bag)
        if self._cumulative is None:
            return torch.randint(ROWS, (count,)), offsets
        ranks = torch.searchsorted(self._cumulative, torch.rand(count, dtype=torch.float64))
        return self._row_of_rank[ranks.clamp_(max=ROWS - 1)], offsets


def on_huge_pages(weights: torch.Tensor) -> torch.Tensor:
    memory = mmap.mmap(-1, weights.nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=weights.dtype).view(weights.shape).copy_(weights)


def time_round(call: Callable[[torch.Tensor, torch.Tensor], object], ids: Ids, bag: int) -> float:
    batches = [ids.draw(bag) for _ in range(CALLS_PER_ROUND + 1)]
    call(*batches.pop())  # Wakes the threads.
    start = time.perf_counter()
    for batch in batches:
        call(*batch)
    return (time.perf_counter() - start) / CALLS_PER_ROUND

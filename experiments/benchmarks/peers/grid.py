"""The shapes and ids on which kernels are timed."""

import mmap
import time
from collections.abc import Callable

import torch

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


def lookups_per_second(bag: int, seconds: dict[str, float]) -> dict[str, float]:
    """In millions."""
    return {side: TABLES * BATCH_SIZE * bag / 1e6 / taken for side, taken in seconds.items()}


def time_round(call: Call, ids: Ids, bag: int) -> float:
    return time_calls(call, [ids.draw(bag) for _ in range(CALLS_PER_ROUND + 1)])


def time_calls(call: Call, batches: list[tuple[torch.Tensor, torch.Tensor]]) -> float:
    call(*batches.pop())  # Wakes the threads.
    start = time.perf_counter()
    for batch in batches:
        call(*batch)
    return (time.perf_counter() - start) / len(batches)

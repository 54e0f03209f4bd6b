"""Times forward and an SGD step in PyTorch, and in FBGEMM if it is installed, as `bench` does.

Usage: python -m device.time_peers DEVICE SHAPE. It prints microseconds as JSON.
"""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec

import torch

from .commands import Shape

CALLS = 48
LEARNING_RATE = 0.01
Forward = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
Backward = Callable[[torch.Tensor, torch.Tensor], None]


def parse_shape(text: str) -> Shape:
    settings = (setting.split("=") for setting in text.split(","))
    return Shape(**{key: type(getattr(Shape, key))(value) for key, value in settings})


def draw_batches(shape: Shape) -> list[torch.Tensor]:
    """Each batch has a row of Zipf-distributed ids for each table."""
    popularity = torch.arange(1, shape.rows + 1, dtype=torch.float64) ** -shape.zipf
    cumulative, row_of_rank = popularity.cumsum(0) / popularity.sum(), torch.randperm(shape.rows)
    size = (shape.tables, shape.batch_size * shape.bag)
    draws = (torch.rand(size, dtype=torch.float64) for _ in range(shape.batches))
    return [
        row_of_rank[torch.searchsorted(cumulative, d).clamp_(max=shape.rows - 1)] for d in draws
    ]


class Stopwatch:
    """Times each `with` block: on a GPU between two events, and otherwise by the host's clock."""

    def __init__(self) -> None:
        self.on_gpu = torch.empty(0).is_cuda
        self.microseconds: list[float] = []

    def __enter__(self) -> None:
        if self.on_gpu:
            self.events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
            self.events[0].record()
        self.start = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        if self.on_gpu:
            self.events[1].record()
            self.events[1].synchronize()
            self.microseconds.append(1e3 * self.events[0].elapsed_time(self.events[1]))
        else:
            self.microseconds.append(1e6 * (time.perf_counter() - self.start))

    def lower_quartile(self) -> float:
        return statistics.quantiles(self.microseconds)[0]


def time_steps(
    shape: Shape, batches: list[torch.Tensor], forward: Forward, backward: Backward
) -> dict[str, float]:
    offsets = torch.arange(0, batches[0].numel() + 1, shape.bag)
    grad = torch.rand_like(forward(batches[0].view(-1), offsets))
    forwards, backwards = Stopwatch(), Stopwatch()
    for batch in itertools.islice(itertools.cycle(batches), CALLS):
        with forwards:
            output = forward(batch.view(-1), offsets)
        with backwards:
            backward(output, grad)
    return {
        "tbe_forward": forwards.lower_quartile(),
        "tbe_backward/exact_sgd": backwards.lower_quartile(),
    }


def time_pytorch(shape: Shape) -> dict[str, float]:
    """One call serves all tables, laid end to end. Its output has their type, not fp32."""
    dtype = torch.float16 if shape.dtype == "fp16" else torch.float32
    weights = torch.rand(shape.tables * shape.rows, shape.dim, dtype=dtype, requires_grad=True)
    first_rows = torch.arange(shape.tables)[:, None] * shape.rows

    def forward(indices: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        if shape.pooling == "none":
            return torch.nn.functional.embedding(indices, weights, sparse=True)
        return torch.nn.functional.embedding_bag(
            indices, weights, offsets, mode=shape.pooling, sparse=True, include_last_offset=True
        )

    def backward(output: torch.Tensor, grad: torch.Tensor) -> None:
        (of_rows,) = torch.autograd.grad(output, weights, grad)
        with torch.no_grad():
            weights.add_(of_rows, alpha=-LEARNING_RATE)

    return time_steps(shape, [rows + first_rows for rows in draw_batches(shape)], forward, backward)


def time_fbgemm(shape: Shape) -> dict[str, float]:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

    if torch.empty(0).is_cuda:
        home = (tbe.EmbeddingLocation.DEVICE, tbe.ComputeDevice.CUDA)
    else:
        home = (tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)
    module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(shape.rows, shape.dim, *home)] * shape.tables,
        weights_precision=tbe.SparseType(shape.dtype),
        pooling_mode=tbe.PoolingMode[shape.pooling.upper()],
        bounds_check_mode=tbe.BoundsCheckMode.NONE,
        learning_rate=LEARNING_RATE,
    )
    return time_steps(shape, draw_batches(shape), module, torch.Tensor.backward)


def main() -> None:
    torch.set_default_device(sys.argv[1])
    shape = parse_shape(sys.argv[2])
    times = {"PyTorch": time_pytorch(shape)}
    if find_spec("fbgemm_gpu"):
        times["FBGEMM"] = time_fbgemm(shape)
    print(json.dumps(times))


if __name__ == "__main__":
    main()

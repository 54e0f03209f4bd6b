"""Times PyTorch's embedding_bag, and FBGEMM if it is installed, on the shapes that embsim timed.

Usage: time_peers.py RESULTS.jsonl
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch

ROUNDS, CALLS = 7, 16
Forward = Callable[[torch.Tensor, torch.Tensor], object]


@dataclass
class Shape:
    tables: int
    rows: int
    dim: int
    dtype: str
    pooling: str
    batch_size: int
    bag: int
    zipf: float


def draw_batches(shape: Shape) -> Iterator[torch.Tensor]:
    popularity = torch.arange(1, shape.rows + 1, dtype=torch.float64) ** -shape.zipf
    cumulative, row_of_rank = popularity.cumsum(0) / popularity.sum(), torch.randperm(shape.rows)
    for _ in range(CALLS):
        draws = torch.rand(shape.tables, shape.batch_size * shape.bag, dtype=torch.float64)
        yield row_of_rank[torch.searchsorted(cumulative, draws).clamp_(max=shape.rows - 1)]


def median_microseconds(shape: Shape, forward: Forward, batches: list[torch.Tensor]) -> float:
    offsets = torch.arange(0, len(batches[0]) + 1, shape.bag)
    wait = torch.cuda.synchronize if offsets.is_cuda else lambda: None
    rounds = []
    for _ in range(ROUNDS + 1):
        wait()
        start = time.perf_counter()
        for indices in batches:
            forward(indices, offsets)
        wait()
        rounds.append(time.perf_counter() - start)
    return statistics.median(rounds[1:]) / CALLS * 1e6


def time_pytorch(shape: Shape) -> float:
    """One call serves all tables, laid end to end. Its output has their type, not fp32."""
    dtype = torch.float16 if shape.dtype == "fp16" else torch.float32
    weights = torch.ones(shape.tables * shape.rows, shape.dim, dtype=dtype)
    first_rows = torch.arange(shape.tables)[:, None] * shape.rows

    def forward(indices: torch.Tensor, offsets: torch.Tensor) -> object:
        if shape.pooling == "none":
            return torch.nn.functional.embedding(indices, weights)
        return torch.nn.functional.embedding_bag(
            indices, weights, offsets, mode=shape.pooling, include_last_offset=True
        )

    batches = [(rows + first_rows).view(-1) for rows in draw_batches(shape)]
    return median_microseconds(shape, forward, batches)


def time_fbgemm(shape: Shape) -> float:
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
    )
    return median_microseconds(shape, module, [rows.view(-1) for rows in draw_batches(shape)])


def main() -> None:
    records = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    on_gpu = any(record.get("backend") == "cuda" for record in records)
    torch.set_default_device("cuda" if on_gpu else "cpu")
    torch.set_grad_enabled(False)
    peers = {"pytorch": time_pytorch} | ({"fbgemm": time_fbgemm} if find_spec("fbgemm_gpu") else {})
    for record in records:
        if record["step"] != "time" or record.get("op") != "tbe_forward":
            continue
        for peer, measure in peers.items():
            taken = measure(Shape(**record["shape"]))
            result = {"step": "peers", "peer": peer, "name": record["name"], "microseconds": taken}
            print(json.dumps(result | {"ratio": taken / record["microseconds"]}), flush=True)


if __name__ == "__main__":
    main()

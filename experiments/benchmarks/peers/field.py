"""The `field_*` keys: embsim's Python modules against FBGEMM's, on the shapes of real models."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import torch

import embsim

from . import fbgemm_modules
from .field_shapes import SHAPES, Batch, Batches, Shape
from .measure import ROUNDS, Case, median_seconds

Side: TypeAlias = Callable[[Batch], Any]

LOOKUPS_PER_ROUND = 300_000
"""A round makes about this many lookups, in at least two calls."""
OPTIMIZER: Any = {"name": "exact_row_wise_adagrad", "learning_rate": 0.01, "eps": 1e-8}


def for_embsim(batch: Batch) -> embsim.Batch:
    """Users must do this for each batch, so it is timed."""
    return embsim.Batch(batch.indices, batch.offsets, per_sample_weights=batch.weights)


def trained_module(tables: list[torch.Tensor]) -> embsim.TableBatchedEmbedding:
    """Like FBGEMM's tables on a CPU, these have no cache in front of them."""
    specs: Any = [
        {"name": f"t{t}", "rows": len(weights), "dim": weights.shape[1], "placement": "device"}
        for t, weights in enumerate(tables)
    ]
    module = embsim.TableBatchedEmbedding(
        specs, optimizer=OPTIMIZER, bounds_check_mode="none", threads=1
    )
    for spec, weights in zip(specs, tables, strict=True):
        module.set_table(spec["name"], weights)
    return module


def float_sides(tables: list[torch.Tensor]) -> dict[str, Side]:
    ours = trained_module(tables).eval()
    theirs = fbgemm_modules.for_training(tables)
    return {
        "embsim": lambda batch: ours.forward(for_embsim(batch)),
        "peer": lambda batch: theirs(batch.indices, batch.offsets, batch.weights),
        "operator": lambda batch: embsim.ops.tbe_forward(tables, for_embsim(batch), threads=1),
    }


def quantized_sides(tables: list[torch.Tensor], checkpoint: Path, bits: int) -> dict[str, Side]:
    ours = embsim.QuantizedCollection(checkpoint, bits=bits, threads=1)
    quantized = [embsim.ops.quantize_rows(weights, bits) for weights in tables]
    theirs = fbgemm_modules.for_inference(quantized)
    return {
        "embsim": lambda batch: ours.forward(for_embsim(batch)),
        "peer": lambda batch: theirs(batch.indices, batch.offsets, batch.weights),
        "operator": lambda batch: embsim.ops.tbe_forward(quantized, for_embsim(batch), threads=1),
    }


def step_sides(tables: list[torch.Tensor], samples: int) -> dict[str, Side]:
    """Each side trains on a batch, and gives the output that it had before."""
    ours = trained_module(tables)
    theirs = fbgemm_modules.for_training(tables)
    grad = torch.empty(samples, sum(weights.shape[1] for weights in tables)).uniform_(-1, 1)

    def our_step(batch: Batch) -> Any:
        output = ours.forward(for_embsim(batch))
        ours.backward(grad)
        return output

    def their_step(batch: Batch) -> Any:
        output = theirs(batch.indices, batch.offsets, batch.weights)
        output.backward(grad)
        return output.detach()

    return {"embsim": our_step, "peer": their_step}


def require_same_answers(sides: Mapping[str, Side], batch: Batch) -> None:
    """Makes two calls on each side, so that the second shows what a step did to the rows."""
    # Sums of terms near 1, in two orders, differ by less than this. A step moves a term by 0.01.
    bound = 1e-5 * int(batch.offsets.diff().max())
    for _ in range(2):
        first, *others = (torch.as_tensor(side(batch)) for side in sides.values())
        for other in others:
            torch.testing.assert_close(other, first, rtol=0, atol=bound)


def compare(name: str, shape: Shape, sides: Mapping[str, Side], integers: torch.dtype) -> Case:
    batches = Batches(shape, integers)
    require_same_answers(sides, batches.draw())
    lookups = round(statistics.mean(len(batches.draw().indices) for _ in range(ROUNDS)))
    calls = max(2, LOOKUPS_PER_ROUND // lookups)

    def time_round(side: Side) -> float:
        first, *others = (batches.draw() for _ in range(calls + 1))
        side(first)
        start = time.perf_counter()
        for batch in others:
            side(batch)
        return (time.perf_counter() - start) / calls

    rounds = {which: partial(time_round, side) for which, side in sides.items()}
    case = Case(f"{name}, {shape.name}", lookups, median_seconds(rounds))
    if "operator" in sides:
        case.details["ratio_of_ops"] = case.seconds["peer"] / case.seconds["operator"]
    return case


def compare_quantized(shape: Shape, tables: list[torch.Tensor]) -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        trained_module(tables).save(checkpoint := Path(folder, "model.h5"))
        for bits in (8, 4):
            sides = quantized_sides(tables, checkpoint, bits)
            # FBGEMM's inference module is made for 32-bit ids.
            yield compare(f"int{bits}", shape, sides, torch.int32)


def measure(_build: Path, key: str) -> Iterator[Case]:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    for shape in SHAPES:
        tables = [torch.empty(size).uniform_(-1, 1) for size in shape.tables]
        if key == "field_float":
            with torch.no_grad():
                case = compare("fp32", shape, float_sides(tables), torch.int64)
            yield case
        elif key == "field_step":
            yield compare("fp32", shape, step_sides(tables, shape.samples), torch.int64)
        else:
            yield from compare_quantized(shape, tables)

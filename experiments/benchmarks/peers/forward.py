"""Pooled lookups against FBGEMM's: `forward_float` in fp32 and fp16 against its fastest entry
point, and `forward_quantized` in int8 and int4 against its inference operator."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import torch

from .bridge import EmbsimTables
from .fbgemm import ENTRY_POINTS, embedding_bag, inference_forward
from .grid import Point, on_huge_pages, points, random_tables
from .measure import Case, median_seconds


def fastest_entry_point(weights: torch.Tensor, point: Point) -> str:
    rounds = point.rounds({entry: make(weights) for entry, make in ENTRY_POINTS.items()})
    seconds = {entry: one_round() for entry, one_round in rounds.items()}
    # One round rules out an entry point that is far behind. The others get a proper contest.
    close = {entry: rounds[entry] for entry in rounds if seconds[entry] < 3 * min(seconds.values())}
    seconds = median_seconds(close) if len(close) > 1 else seconds
    return min(seconds, key=seconds.__getitem__)


def measure_floats(build: Path, bits: int, dim: int) -> Iterator[Case]:
    weights = random_tables(bits, dim)
    ours = EmbsimTables(build, weights)
    huge = on_huge_pages(weights)
    for point in points():
        entry = fastest_entry_point(weights, point)
        sides = {
            "embsim": ours.forward,
            "peer": ENTRY_POINTS[entry](weights),
            "peer on huge pages": ENTRY_POINTS[entry](huge),
            "embedding_bag": embedding_bag(weights),
        }
        batch = point.ids.draw(point.bag)
        expected = ours.forward(*batch)
        # Terms are below 1, so two sums in fp32 differ by less than this before they are stored.
        bound = point.bag**2 * 2**-23
        for forward in sides.values():
            got = forward(*batch).reshape(expected.shape)
            rounding = torch.finfo(got.dtype).eps
            torch.testing.assert_close(got.float(), expected, rtol=rounding, atol=bound)

        name = f"fp{bits}, dim {dim}, {point}"
        case = point.compare(name, point.rounds(sides))
        if case.counts and case.threads == 1 and case.ratio() > 4 * case.ratio("embedding_bag"):
            raise RuntimeError(
                f"{name}: FBGEMM is far behind PyTorch, so it lost its vector kernels"
            )
        case.details["ratio_to_embedding_bag"] = case.ratio("embedding_bag")
        case.details["peer_entry_point"] = entry
        yield case
    ours.close()


def measure_quantized(build: Path, bits: int, dim: int) -> Iterator[Case]:
    weights = random_tables(bits, dim)
    ours = EmbsimTables(build, weights, bits)
    sides = {
        "embsim": ours.forward,
        "peer": inference_forward(weights, bits),
        "peer on huge pages": inference_forward(on_huge_pages(weights), bits),
    }
    for point in points():
        batch = point.ids.draw(point.bag)
        # Each element is two terms below 1.
        bound = (2 * point.bag) ** 2 * 2**-23
        torch.testing.assert_close(ours.forward(*batch), sides["peer"](*batch), rtol=0, atol=bound)
        yield point.compare(f"int{bits}, dim {dim}, {point}", point.rounds(sides))
    ours.close()


def measure(build: Path, key: str) -> Iterator[Case]:
    torch.manual_seed(0)
    for bits, dim in itertools.product((32, 16) if key == "forward_float" else (8, 4), (32, 128)):
        yield from (measure_floats if bits >= 16 else measure_quantized)(build, bits, dim)

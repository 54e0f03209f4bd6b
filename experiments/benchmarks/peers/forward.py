"""`forward_float`: pooled fp32 and fp16 lookups against FBGEMM's fastest entry point."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from .bridge import EmbsimTables
from .fbgemm import ENTRY_POINTS, Forward, embedding_bag
from .grid import Ids, lookups_per_second, on_huge_pages, random_tables, time_round
from .measure import Case, median_seconds


def fastest_entry_point(weights: torch.Tensor, ids: Ids, bag: int) -> str:
    forwards = {entry: make(weights) for entry, make in ENTRY_POINTS.items()}
    seconds = {entry: time_round(forward, ids, bag) for entry, forward in forwards.items()}
    best = min(seconds.values())
    # One round rules out an entry point that is far behind. The others get a proper contest.
    close = {
        e: partial(time_round, f, ids, bag) for e, f in forwards.items() if seconds[e] < 3 * best
    }
    seconds = median_seconds(close) if len(close) > 1 else seconds
    return min(seconds, key=seconds.__getitem__)


def measure_case(name: str, sides: dict[str, Forward], ids: Ids, bag: int) -> Case:
    batch = ids.draw(bag)
    expected = sides["embsim"](*batch)
    for forward in sides.values():
        got = forward(*batch).reshape(expected.shape)
        # Terms are below 1, so two sums in fp32 differ by less than `atol` before they are stored.
        rounding = torch.finfo(got.dtype).eps
        torch.testing.assert_close(got.float(), expected, rtol=rounding, atol=bag**2 * 2**-23)

    seconds = median_seconds({side: partial(time_round, f, ids, bag) for side, f in sides.items()})
    rate = lookups_per_second(bag, seconds)
    case = Case(name, rate["embsim"], rate["peer"], torch.get_num_threads(), counts=bag > 1)
    if case.counts and case.threads == 1 and rate["embedding_bag"] > 4 * rate["peer"]:
        raise RuntimeError(f"{name}: FBGEMM is far behind PyTorch, so it lost its vector kernels")
    case.details["ratio_if_peer_has_huge_pages"] = rate["embsim"] / rate["peer on huge pages"]
    case.details["ratio_to_embedding_bag"] = rate["embsim"] / rate["embedding_bag"]
    return case


def measure_tables(build: Path, bits: int, dim: int) -> Iterator[Case]:
    weights = random_tables(bits, dim)
    ours = EmbsimTables(build, weights)
    huge = on_huge_pages(weights)

    for bag, zipf, threads in itertools.product((20, 1), (0, 1.05), (1, 2)):
        torch.set_num_threads(threads)
        ids = Ids(zipf)
        entry = fastest_entry_point(weights, ids, bag)
        make = ENTRY_POINTS[entry]
        sides = {
            "embsim": ours.forward,
            "peer": make(weights),
            "peer on huge pages": make(huge),
            "embedding_bag": embedding_bag(weights),
        }
        name = f"fp{bits}, dim {dim}, bag {bag}, {ids}, threads {threads}"
        case = measure_case(name, sides, ids, bag)
        case.details["peer_entry_point"] = entry
        yield case
    ours.close()


def measure(build: Path, _key: str) -> Iterator[Case]:
    torch.manual_seed(0)
    for bits, dim in itertools.product((32, 16), (32, 128)):
        yield from measure_tables(build, bits, dim)

"""`forward_quantized`: pooled int8 and int4 lookups against FBGEMM's inference operator."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from .bridge import EmbsimTables
from .fbgemm import inference_forward
from .grid import Ids, lookups_per_second, on_huge_pages, random_tables, time_round
from .measure import Case, median_seconds


def measure_tables(build: Path, bits: int, dim: int) -> Iterator[Case]:
    weights = random_tables(bits, dim)
    ours = EmbsimTables(build, weights, bits)
    sides = {
        "embsim": ours.forward,
        "peer": inference_forward(weights, bits),
        "peer on huge pages": inference_forward(on_huge_pages(weights), bits),
    }
    for bag, zipf, threads in itertools.product((20, 1), (0, 1.05), (1, 2)):
        torch.set_num_threads(threads)
        ids = Ids(zipf)
        batch = ids.draw(bag)
        # Each element is two terms below 1.
        bound = (2 * bag) ** 2 * 2**-23
        torch.testing.assert_close(ours.forward(*batch), sides["peer"](*batch), rtol=0, atol=bound)

        seconds = median_seconds({s: partial(time_round, f, ids, bag) for s, f in sides.items()})
        rate = lookups_per_second(bag, seconds)
        name = f"int{bits}, dim {dim}, bag {bag}, {ids}, threads {threads}"
        case = Case(name, rate["embsim"], rate["peer"], threads, counts=bag > 1)
        case.details["ratio_if_peer_has_huge_pages"] = rate["embsim"] / rate["peer on huge pages"]
        yield case
    ours.close()


def measure(build: Path, _key: str) -> Iterator[Case]:
    torch.manual_seed(0)
    for bits, dim in itertools.product((8, 4), (32, 128)):
        yield from measure_tables(build, bits, dim)

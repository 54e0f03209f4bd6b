"""`backward`: an fp32 step of row-wise Adagrad against FBGEMM's."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from .bridge import EmbsimTables
from .fbgemm import row_wise_adagrad, training_forward
from .grid import BATCH_SIZE, ROWS, TABLES, Ids, lookups_per_second, on_huge_pages, time_round
from .measure import Case, median_seconds


def measure_tables(build: Path, dim: int) -> Iterator[Case]:
    weights = torch.empty(TABLES, ROWS, dim).uniform_(-1, 1)
    grad = torch.empty(BATCH_SIZE, TABLES * dim).uniform_(-1, 1)
    ours = EmbsimTables(build, weights)
    sides: dict[str, Callable[[torch.Tensor, torch.Tensor], None]] = {
        "embsim": partial(ours.backward, grad),
        "peer": row_wise_adagrad(weights, grad),
        "peer on huge pages": row_wise_adagrad(on_huge_pages(weights), grad),
    }

    # A step moves an element by about 0.01, and must move both sides' alike.
    batch = Ids(1.05).draw(1)
    sides["embsim"](*batch)
    sides["peer"](*batch)
    expected = training_forward(weights)(*batch)
    torch.testing.assert_close(ours.forward(*batch), expected, rtol=0, atol=1e-6)

    for bag, zipf, threads in itertools.product((20, 1), (0, 1.05), (1, 2)):
        torch.set_num_threads(threads)
        ids = Ids(zipf)
        seconds = median_seconds({s: partial(time_round, f, ids, bag) for s, f in sides.items()})
        rate = lookups_per_second(bag, seconds)
        name = f"fp32, dim {dim}, bag {bag}, {ids}, threads {threads}"
        case = Case(name, rate["embsim"], rate["peer"], threads, counts=bag > 1)
        case.details["ratio_if_peer_has_huge_pages"] = rate["embsim"] / rate["peer on huge pages"]
        yield case
    ours.close()


def measure(build: Path, _key: str) -> Iterator[Case]:
    torch.manual_seed(0)
    for dim in (32, 128):
        yield from measure_tables(build, dim)

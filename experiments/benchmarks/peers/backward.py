"""`backward`: an fp32 step of row-wise Adagrad against FBGEMM's."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from .bridge import EmbsimTables
from .fbgemm import row_wise_adagrad, training_forward
from .grid import BATCH_SIZE, ROWS, TABLES, Call, Ids, on_huge_pages, points
from .measure import Case


def measure_tables(build: Path, dim: int) -> Iterator[Case]:
    weights = torch.empty(TABLES, ROWS, dim).uniform_(-1, 1)
    grad = torch.empty(BATCH_SIZE, TABLES * dim).uniform_(-1, 1)
    ours = EmbsimTables(build, weights)
    sides: dict[str, Call] = {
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

    for point in points():
        yield point.compare(f"fp32, dim {dim}, {point}", point.rounds(sides))
    ours.close()


def measure(build: Path, _key: str) -> Iterator[Case]:
    torch.manual_seed(0)
    for dim in (32, 128):
        yield from measure_tables(build, dim)

"""`forward_of_gather`: pooled lookups against a loop that only fetches the same rows."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from .bridge import EmbsimTables
from .grid import BATCH_SIZE, TABLES, Call, Point, points, random_tables
from .measure import Case, median_seconds


def fastest_gather(tables: EmbsimTables, point: Point) -> Call:
    loops = {
        f"{ahead} {to_l2}": partial(tables.gather, ahead, to_l2)
        for ahead, to_l2 in itertools.product((16, 48, 128), (False, True))
    }
    seconds = median_seconds(point.rounds(loops), rounds=3)
    return loops[min(seconds, key=seconds.__getitem__)]


def measure(build: Path, _key: str) -> Iterator[Case]:
    torch.manual_seed(0)
    for bits, dim in itertools.product((32, 16, 8, 4), (32, 128)):
        tables = EmbsimTables(build, random_tables(bits, dim), bits if bits < 16 else 0)
        # The loop allocates nothing, so neither does the lookup.
        forward = partial(tables.forward_into, torch.zeros(BATCH_SIZE, TABLES * dim))
        for point in points(bags=[20]):
            kind = "int" if bits < 16 else "fp"
            rounds = point.rounds({"embsim": forward, "peer": fastest_gather(tables, point)})
            yield point.compare(
                f"{kind}{bits}, dim {dim}, {point.ids}, threads {point.threads}", rounds
            )
        tables.close()

"""`forward_of_gather`: pooled lookups against a loop that only fetches the same rows."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from .bridge import EmbsimTables
from .grid import BATCH_SIZE, TABLES, Call, Ids, lookups_per_second, random_tables, time_round
from .measure import Case, median_seconds

BAG = 20


def fastest_gather(tables: EmbsimTables, ids: Ids) -> Call:
    loops = {
        f"{ahead} {to_l2}": partial(tables.gather, ahead, to_l2)
        for ahead, to_l2 in itertools.product((16, 48, 128), (False, True))
    }
    rounds = {name: partial(time_round, loop, ids, BAG) for name, loop in loops.items()}
    seconds = median_seconds(rounds, rounds=3)
    return loops[min(seconds, key=seconds.__getitem__)]


def measure(build: Path, _key: str) -> Iterator[Case]:
    torch.manual_seed(0)
    for bits, dim in itertools.product((32, 16, 8, 4), (32, 128)):
        tables = EmbsimTables(build, random_tables(bits, dim), bits if bits < 16 else 0)
        # The loop allocates nothing, so neither does this.
        forward = partial(tables.forward_into, torch.zeros(BATCH_SIZE, TABLES * dim))
        for zipf, threads in itertools.product((0, 1.05), (1, 2)):
            torch.set_num_threads(threads)
            ids = Ids(zipf)
            sides: dict[str, Call] = {"embsim": forward, "peer": fastest_gather(tables, ids)}
            rounds = {side: partial(time_round, call, ids, BAG) for side, call in sides.items()}
            rate = lookups_per_second(BAG, median_seconds(rounds))
            name = f"{'int' if bits < 16 else 'fp'}{bits}, dim {dim}, {ids}, threads {threads}"
            yield Case(name, rate["embsim"], rate["peer"], threads)
        tables.close()

"""`kv_lookup`: pooled lookups by resident 64-bit keys, against embsim's own dense table."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from .bridge import EmbsimKeyedTable, EmbsimTables
from .grid import CALLS_PER_ROUND, Ids, lookups_per_second, time_calls, time_round
from .measure import Case, median_seconds

KEYS = 10_000_000
DIM = 128
CHUNK = 500_000


def measure(build: Path, _key: str) -> Iterator[Case]:
    torch.manual_seed(0)
    keys = torch.randint(-(2**63), 2**63 - 1, (KEYS,))
    keyed = EmbsimKeyedTable(build, KEYS + CHUNK, DIM)
    weights = torch.empty(1, KEYS, DIM)
    for rows, some in zip(weights[0].split(CHUNK), keys.split(CHUNK), strict=True):
        rows.copy_(keyed.forward(some, torch.arange(CHUNK + 1)))
    dense = EmbsimTables(build, weights)
    del weights, rows

    def time_keys(ids: Ids, bag: int) -> float:
        batches = (ids.draw(bag) for _ in range(CALLS_PER_ROUND + 1))
        return time_calls(keyed.forward, [(keys[rows], offsets) for rows, offsets in batches])

    for bag, zipf, threads in itertools.product((20, 1), (0, 1.05), (1, 2)):
        torch.set_num_threads(threads)
        ids = Ids(zipf, KEYS)
        indices, offsets = ids.draw(bag)
        if not torch.equal(keyed.forward(keys[indices], offsets), dense.forward(indices, offsets)):
            raise RuntimeError("the two tables differ")
        rounds = {
            "embsim": partial(time_keys, ids, bag),
            "peer": partial(time_round, dense.forward, ids, bag),
        }
        rate = lookups_per_second(bag, median_seconds(rounds))
        name = f"bag {bag}, {ids}, threads {threads}"
        yield Case(name, rate["embsim"], rate["peer"], threads, counts=bag > 1)
    keyed.close()
    dense.close()

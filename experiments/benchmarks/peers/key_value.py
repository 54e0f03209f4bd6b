"""`kv_lookup`: pooled lookups by resident 64-bit keys, against embsim's own dense table."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from .bridge import EmbsimKeyedTable, EmbsimTables
from .grid import points
from .measure import Case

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

    for point in points(rows=KEYS):
        indices, offsets = point.ids.draw(point.bag)
        if not torch.equal(keyed.forward(keys[indices], offsets), dense.forward(indices, offsets)):
            raise RuntimeError("the two tables differ")
        by_key = partial(point.time_round, keyed.forward, keys)
        by_row = partial(point.time_round, dense.forward)
        yield point.compare(str(point), {"embsim": by_key, "peer": by_row})
    keyed.close()
    dense.close()

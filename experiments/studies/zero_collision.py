"""Collisions and lost rows against memory, while new ids keep coming."""

import pathlib

import pandas

import embsim
from _study import run

MEBIBYTES = [8, 16, 32, 64, 128, 256]
MEASURES = {"collisions": "Lookups of another id's row", "came_back": "Lookups of an evicted row"}


def measure(trace: pathlib.Path) -> pandas.DataFrame:
    embsim.generate_trace(
        trace, tables=1, rows=10**6, pooling=5, batches=300, zipf=1.05, new_ids=0.005
    )
    budgets = [size << 20 for size in MEBIBYTES]
    runs = embsim.zch(trace, budget=budgets, hash_eviction="lru", ttl=20, input_hash_size=0).frame()
    runs["MiB"] = runs.budget // 2**20
    by_size = runs.set_index(["MiB", "module"])
    return pandas.concat({key: (by_size[key] / by_size.lookups).unstack() for key in MEASURES})


if __name__ == "__main__":
    run(measure, MEASURES, log_x=True)

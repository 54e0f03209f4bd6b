"""FBGEMM's caches against the other policies and Belady's bound, on steady and drifting ids."""

import pathlib

import pandas

import embsim
from _study import run

POLICIES = [
    "fbgemm-lru",
    "fbgemm-lfu",
    "fbgemm-direct",
    "lru",
    "sieve",
    "s3-fifo",
    "arc",
    "lookahead",
    "belady",
]
DRIFTS = {"steady": 0, "drifting": 0.02}


def measure(trace: pathlib.Path) -> pandas.DataFrame:
    tables = {}
    for name, drift in DRIFTS.items():
        embsim.generate_trace(
            trace, tables=1, rows=10**6, pooling=10, batches=300, zipf=1.05, drift=drift
        )
        runs = embsim.replay(
            trace, policy=POLICIES, load_factor=[0.02, 0.05, 0.1, 0.2], warmup=100
        ).frame()
        hits = runs.pivot(index="load_factor", columns="policy", values="distinct_hit_rate")
        tables[name] = 1 - hits[POLICIES].rename_axis("load factor")
    return pandas.concat(tables)


if __name__ == "__main__":
    run(measure, {name: f"Misses per distinct id, {name}" for name in DRIFTS}, log_x=True)

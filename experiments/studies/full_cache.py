"""The misses that remain in a warm cache with a line for every row, or more."""

import pathlib

import pandas

import embsim
from _study import run

ROWS = 128_000
SIZES = [1, 1.1, 1.2, 1.3, 1.5]
CACHES = {
    "direct-mapped": ("fbgemm-direct", 32),
    "32 ways": ("fbgemm-lru", 32),
    "64 ways": ("fbgemm-lru", 64),
    "fully associative": ("lru", 32),
}
SKEWS = {"uniform": 0, "Zipf 0.8": 0.8}


def miss_rates(trace: pathlib.Path, policy: str, ways: int) -> list[float]:
    rows = [round(size * ROWS) for size in SIZES]
    result = embsim.replay(trace, policy=policy, ways=ways, cache_rows=rows, warmup=300)
    return [1 - each["distinct_hit_rate"] for each in result["results"]]


def measure(trace: pathlib.Path) -> pandas.DataFrame:
    tables = {}
    for name, zipf in SKEWS.items():
        embsim.generate_trace(trace, tables=1, rows=ROWS, pooling=10, batches=400, zipf=zipf)
        rates = {cache: miss_rates(trace, *settings) for cache, settings in CACHES.items()}
        tables[name] = pandas.DataFrame(rates, pandas.Index(SIZES, name="lines for each row"))
    return pandas.concat(tables)


if __name__ == "__main__":
    titles = {name: f"Misses per distinct id, {name}" for name in SKEWS}
    run(measure, titles, not_drawn=["direct-mapped"])

"""LRU written in Python: in embsim's `replay`, and in libCacheSim's `PluginCache`.

The sides are timed by CPU time, without the start of their interpreters.
"""

import multiprocessing
import os
import subprocess
import tempfile
import time
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import libcachesim

from .measure import Case, median_seconds, run_embsim

BATCH_SIZE, BAG, BATCHES = 2048, 20, 25
REQUESTS = BATCH_SIZE * BAG * BATCHES  # Just over a million.
SIZES = (10_000, 100_000)


def run_peer(trace: Path, rows: int) -> tuple[float, int]:
    """The seconds of the loop alone, and its misses. The hooks do what `python_lru.Lru` does."""
    reader = libcachesim.TraceReader(str(trace), libcachesim.TraceType.ORACLE_GENERAL_TRACE)

    def insert(order: OrderedDict[int, None], request: libcachesim.Request) -> None:
        order[request.obj_id] = None

    cache = libcachesim.PluginCache(
        cache_size=rows,
        cache_init_hook=lambda _: OrderedDict(),
        cache_hit_hook=lambda order, request: order.move_to_end(request.obj_id),
        cache_miss_hook=insert,
        cache_eviction_hook=lambda order, _: order.popitem(last=False)[0],
        cache_remove_hook=lambda order, key: order.pop(key, None),
        cache_free_hook=lambda _: None,
        hashpower=rows.bit_length() + 2,
    )
    start = time.process_time()
    miss_ratio, _ = cache.process_trace(reader)
    return time.process_time() - start, round(miss_ratio * REQUESTS)


def compare(build: Path, ours: Path, theirs: Path, rows: int) -> Case:
    misses: dict[str, int] = {}

    def time_ours() -> float:
        # The package is built for another interpreter than the peers'.
        script = Path(__file__).with_name("python_lru.py")
        seconds, count = subprocess.check_output(
            [build / "python-env/bin/python", "-P", script, ours, str(rows)],
            env=os.environ | {"PYTHONPATH": str(build / "python"), "OPENBLAS_NUM_THREADS": "1"},
        ).split()
        misses["ours"] = int(count)
        return float(seconds)

    def time_peer() -> float:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, misses["peer"] = process.submit(run_peer, theirs, rows).result()
        return seconds

    seconds = median_seconds({"embsim": time_ours, "peer": time_peer}, rounds=7)
    if misses["ours"] != misses["peer"]:
        raise RuntimeError(f"LRU with {rows} rows: the misses differ: {misses}")
    details: dict[str, float | str] = {"hit_rate": 1 - misses["ours"] / REQUESTS}
    return Case(f"LRU in Python, {rows:,} rows", REQUESTS, seconds, details=details)


def measure(build: Path, _key: str) -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "trace.h5"), Path(folder, "trace.oracleGeneral")
        shape = f"--tables 1 --rows 1000000 --pooling {BAG} --zipf 1.05 "
        shape += f"--batch-size {BATCH_SIZE} --batches {BATCHES}"
        run_embsim(build, "trace", "generate", "-o", ours, *shape.split())
        run_embsim(build, "trace", "export", ours, "-o", theirs)
        for rows in SIZES:
            yield compare(build, ours, theirs, rows)

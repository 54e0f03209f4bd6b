"""`replay_fbgemm_lru`: the `embsim replay` command against libCacheSim's native LRU loop."""

import json
import multiprocessing
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import libcachesim
import numpy as np

from .measure import Case, median_seconds

ROWS = 10_000_000
BATCH_SIZE, BAG, BATCHES = 2048, 20, 489
REQUESTS = BATCH_SIZE * BAG * BATCHES  # Just over 20 million.
ORACLE_GENERAL = np.dtype([("time", "<u4"), ("id", "<u8"), ("size", "<u4"), ("next", "<i8")])


def embsim(build: Path, *words: object) -> Any:
    command = [str(word) for word in (build / "embsim", *words, "--json")]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def write_traces(build: Path, ours: Path, theirs: Path) -> None:
    shape = (
        f"--tables 1 --rows {ROWS} --pooling {BAG} --batch-size {BATCH_SIZE} --batches {BATCHES}"
    )
    embsim(build, "trace", "generate", "-o", ours, "--zipf", 1.05, *shape.split())
    records = np.zeros(REQUESTS, ORACLE_GENERAL)
    with h5py.File(ours) as trace:
        records["id"] = trace["ids"][:]
    records["size"] = 1
    records["next"] = -1  # LRU does not look ahead.
    records.tofile(theirs)


def run_peer(trace: Path, rows: int, hashpower: int) -> tuple[float, float]:
    """The seconds of the loop alone, and its miss ratio."""
    reader = libcachesim.TraceReader(str(trace), libcachesim.TraceType.ORACLE_GENERAL_TRACE)
    cache = libcachesim.LRU(cache_size=rows, hashpower=hashpower)
    start = time.perf_counter()
    miss_ratio, _ = cache.process_trace(reader)
    return time.perf_counter() - start, miss_ratio


def measure_size(build: Path, ours: Path, theirs: Path, rows: int) -> Case:
    details: dict[str, float | str] = {}

    def time_ours() -> float:
        start = time.perf_counter()
        result = embsim(build, "replay", ours, "--cache-rows", rows, "--threads", 1)["results"][0]
        seconds = time.perf_counter() - start
        if result["lookups"] != REQUESTS:
            raise RuntimeError(f"embsim replayed {result['lookups']} of {REQUESTS} requests")
        details["hit_rate"] = result["hit_rate"]
        return seconds

    def time_peer(hashpower: int) -> float:
        # In a process of its own: a heap that an earlier round has freed slows down both sides.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, miss_ratio = process.submit(run_peer, theirs, rows, hashpower).result()
        details["peer_hit_rate"] = 1 - miss_ratio
        return seconds

    # The peer's speed depends on the size of its hash table, so it gets the best of three.
    hashpower = min((rows.bit_length(), rows.bit_length() + 2, 24), key=time_peer)
    details["peer_hashpower"] = str(hashpower)
    seconds = median_seconds({"ours": time_ours, "peer": lambda: time_peer(hashpower)})
    rate = {side: REQUESTS / 1e6 / taken for side, taken in seconds.items()}
    return Case(f"cache of {rows:,} rows", rate["ours"], rate["peer"], details=details)


def measure(build: Path) -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "trace.h5"), Path(folder, "trace.oracleGeneral.bin")
        write_traces(build, ours, theirs)
        for rows in (100_000, 1_000_000):
            yield measure_size(build, ours, theirs, rows)

"""The `replay` and `curve` commands against libCacheSim's native loops."""

import functools
import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import libcachesim

from .measure import Case, median_seconds, run_embsim, timed

ROWS = 10_000_000
BATCH_SIZE, BAG, BATCHES = 2048, 20, 489
REQUESTS = BATCH_SIZE * BAG * BATCHES  # Just over 20 million.
SIZES = (100_000, 1_000_000)
# The policy and further options of each key that is compared with libCacheSim's LRU.
AGAINST_LRU = {
    "replay_fbgemm_lru": ("fbgemm-lru",),
    "replay_lru": ("lru",),
    "replay_explain": ("fbgemm-lru", "--explain"),
    "curve": ("curve",),
}
OTHERS = {
    "fifo": "FIFO",
    "lfu": "LFU",
    "sieve": "Sieve",
    "s3-fifo": "S3FIFO",
    "arc": "ARC",
    "belady": "Belady",
}


def run_peer(trace: Path, policy: str, rows: int, hashpower: int) -> tuple[float, int]:
    """The seconds of the loop alone, and its misses."""
    reader = libcachesim.TraceReader(str(trace), libcachesim.TraceType.ORACLE_GENERAL_TRACE)
    cache = getattr(libcachesim, policy)(cache_size=rows, hashpower=hashpower)
    seconds, (miss_ratio, _) = timed(lambda: cache.process_trace(reader))
    return seconds, round(miss_ratio * REQUESTS)


class Traces:
    """One sequence of requests, in each side's own format."""

    def __init__(self, build: Path) -> None:
        self.build = build
        self.folder = tempfile.TemporaryDirectory()
        self.ours = Path(self.folder.name, "trace.h5")
        self.theirs = Path(self.folder.name, "trace.oracleGeneral")
        shape = f"--tables 1 --rows {ROWS} --pooling {BAG} --zipf 1.05 "
        shape += f"--batch-size {BATCH_SIZE} --batches {BATCHES}"
        run_embsim(build, "trace", "generate", "-o", self.ours, *shape.split())
        run_embsim(build, "trace", "export", self.ours, "-o", self.theirs)

    def run_ours(self, rows: int, policy: str, *options: str) -> tuple[float, int]:
        """The seconds of the whole command, and its misses. `policy` may be "curve"."""
        if policy == "curve":
            seconds, result = run_embsim(self.build, "curve", self.ours, "--threads", 1)
            points = result["tables"][0]["points"]
            return seconds, next(p["misses"] for p in points if p["cache_rows"] == rows)
        words = ("--policy", policy, "--cache-rows", rows, "--threads", 1, *options)
        seconds, result = run_embsim(self.build, "replay", self.ours, *words)
        return seconds, result["results"][0]["misses"]

    def run_theirs(self, rows: int, policy: str, hashpower: int) -> tuple[float, int]:
        """Runs the peer in a new process: a heap that an earlier round has freed slows it down."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(run_peer, self.theirs, policy, rows, hashpower).result()


@functools.cache
def traces_for(build: Path) -> Traces:
    """All keys share the traces, which are deleted when the program ends."""
    return Traces(build)


@functools.cache
def best_hashpower(traces: Traces, rows: int) -> int:
    """The peer's speed depends on the size of its hash table, so it gets the best of three."""
    choices = (rows.bit_length(), rows.bit_length() + 2, 24)
    return min(choices, key=lambda hashpower: traces.run_theirs(rows, "LRU", hashpower)[0])


def compare(traces: Traces, rows: int, peer: str, policy: str, *options: str) -> Case:
    hashpower = best_hashpower(traces, rows)
    misses: dict[str, int] = {}

    def time_ours() -> float:
        seconds, misses["ours"] = traces.run_ours(rows, policy, *options)
        return seconds

    def time_peer() -> float:
        seconds, misses["peer"] = traces.run_theirs(rows, peer, hashpower)
        return seconds

    seconds = median_seconds({"embsim": time_ours, "peer": time_peer}, rounds=7)
    if policy != "fbgemm-lru" and misses["ours"] != misses["peer"]:
        raise RuntimeError(f"{policy} with {rows} rows: the misses differ: {misses}")

    case = Case(f"{' '.join((policy, *options))}, {rows:,} rows", REQUESTS, seconds, group=policy)
    case.details = {
        "hit_rate": 1 - misses["ours"] / REQUESTS,
        "peer_hit_rate": 1 - misses["peer"] / REQUESTS,
    }
    return case


def measure(build: Path, key: str) -> Iterator[Case]:
    if key == "replay_others":
        pairs: list[tuple[str, ...]] = [(peer, policy) for policy, peer in OTHERS.items()]
    else:
        pairs = [("LRU", *AGAINST_LRU[key])]
    for pair in pairs:
        for rows in SIZES:
            yield compare(traces_for(build), rows, *pair)

"""The `replay` and `curve` commands against libCacheSim's native loops."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import libcachesim

from .measure import Case, median_seconds, run_embsim, timed

ROWS = 10_000_000
BATCH_SIZE, BAG, BATCHES = 2048, 20, 489
REQUESTS = BATCH_SIZE * BAG * BATCHES  # Just over 20 million.
SIZES = (100_000, 1_000_000)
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


@dataclass
class Traces:
    """One sequence of requests, in each side's own format."""

    build: Path
    ours: Path
    theirs: Path
    hashpowers: dict[int, int] = field(default_factory=dict)

    def compare(self, policy: str, peer: str, rows: int) -> Case:
        """`policy` may be "curve". For a policy, it also times `--explain`."""
        misses: dict[str, int] = {}

        def time_ours(*more: str) -> float:
            if policy == "curve":
                seconds, result = run_embsim(self.build, "curve", self.ours, "--threads", 1)
                points = result["tables"][0]["points"]
                misses["ours"] = next(p["misses"] for p in points if p["cache_rows"] == rows)
                return seconds
            options = ("--policy", policy, "--cache-rows", rows, "--threads", 1, *more)
            seconds, result = run_embsim(self.build, "replay", self.ours, *options)
            misses["ours"] = result["results"][0]["misses"]
            return seconds

        def time_peer(hashpower: int) -> float:
            # In a process of its own: a heap that an earlier round has freed slows down both sides.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, misses["peer"] = process.submit(
                    run_peer, self.theirs, peer, rows, hashpower
                ).result()
            return seconds

        # The peer's speed depends on the size of its hash table, so it gets the best of three.
        if rows not in self.hashpowers:
            choices = (rows.bit_length(), rows.bit_length() + 2, 24)
            self.hashpowers[rows] = min(choices, key=time_peer)
        sides = {"embsim": time_ours, "peer": lambda: time_peer(self.hashpowers[rows])}
        if policy != "curve":
            sides["explained"] = lambda: time_ours("--explain")
        seconds = median_seconds(sides, rounds=7)
        if policy != "fbgemm-lru" and misses["ours"] != misses["peer"]:
            raise RuntimeError(f"{policy} with {rows} rows: the misses differ: {misses}")

        case = Case(f"{policy}, {rows:,} rows", REQUESTS, seconds, group=policy)
        case.details = {
            "hit_rate": 1 - misses["ours"] / REQUESTS,
            "peer_hit_rate": 1 - misses["peer"] / REQUESTS,
        }
        if "explained" in seconds:
            case.details["ratio_with_explain"] = seconds["peer"] / seconds["explained"]
        return case


def measure(build: Path, key: str) -> Iterator[Case]:
    own_policy = key.removeprefix("replay_").replace("_", "-")
    peers = OTHERS if key == "replay_others" else {own_policy: "LRU"}
    with tempfile.TemporaryDirectory() as folder:
        traces = Traces(build, Path(folder, "trace.h5"), Path(folder, "trace.oracleGeneral"))
        shape = f"--tables 1 --rows {ROWS} --pooling {BAG} --zipf 1.05 "
        shape += f"--batch-size {BATCH_SIZE} --batches {BATCHES}"
        run_embsim(build, "trace", "generate", "-o", traces.ours, *shape.split())
        run_embsim(build, "trace", "export", traces.ours, "-o", traces.theirs)
        for policy, peer in peers.items():
            for rows in SIZES:
                yield traces.compare(policy, peer, rows)

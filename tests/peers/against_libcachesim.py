"""Holds the classic policies' miss counts against the `libcachesim` wheel."""

import json
import os
import sys
import tempfile
from pathlib import Path

import libcachesim
from program import embsim, recording

POLICIES = {
    "lru": libcachesim.LRU,
    "lfu": libcachesim.LFU,
    "fifo": libcachesim.FIFO,
    "sieve": libcachesim.Sieve,
    "s3-fifo": libcachesim.S3FIFO,
    "arc": libcachesim.ARC,
    "belady": libcachesim.Belady,
}
SIZES = [1, 2, 7, 20, 25, 99, 400, 814, 3000, 50_000]
GENERATED = [
    "--tables 1 --rows 3000 --pooling 3 --batch-size 50 --batches 120 --zipf 0.9 --drift 0.02",
    "--tables 3 --rows 100000 --pooling 4 --batch-size 256 --batches 100 --zipf 1.05 --drift 0.05",
    "--tables 1 --rows 5000 --pooling 9 --batch-size 99 --batches 200 --zipf 1.2 --new-ids 0.01",
    "--tables 2 --rows 500 --pooling 1 --batch-size 7 --batches 3000",
    "--preset meta-2021 --batch-size 128 --batches 100",
]


def peer_misses(requests, policy, rows, lookups):
    reader = libcachesim.TraceReader(str(requests), libcachesim.TraceType.ORACLE_GENERAL_TRACE)
    return round(POLICIES[policy](cache_size=rows, hashpower=16).process_trace(reader)[0] * lookups)


def compare(trace):
    """Returns the peer's misses by policy and size, and the counts of ours that differ."""
    requests = trace.with_suffix(".oracleGeneral")
    embsim("trace", "export", trace, "-o", requests, "--overwrite")
    sizes = ",".join(map(str, SIZES))
    results = embsim("replay", trace, "--policy", ",".join(POLICIES), "--cache-rows", sizes)[
        "results"
    ]
    # Below 20 rows, libCacheSim's S3-FIFO admits nothing.
    results = [r for r in results if r["policy"] != "s3-fifo" or r["cache_rows"] >= 20]
    misses, differences = {}, []
    for result in results:
        expected = peer_misses(requests, result["policy"], result["cache_rows"], result["lookups"])
        misses.setdefault(result["policy"], {})[result["cache_rows"]] = expected
        if result["misses"] != expected:
            differences.append((result["policy"], result["cache_rows"], result["misses"], expected))
    return misses, differences


def main():
    commands = [["generate", *options.split()] for options in GENERATED]
    if data := os.environ.get("EMBSIM_TEST_DATA"):
        months = sorted(Path(data, "online_retail").glob("*.csv.gz"))
        commands.append(["import", *months, "--columns", "StockCode", "--bag-by", "InvoiceNo"])
    failed, recorded = False, {}
    with tempfile.TemporaryDirectory() as folder:
        for command in commands:
            embsim("trace", *command, "-o", Path(folder, "t.h5"))
            misses, differences = compare(Path(folder, "t.h5"))
            if (options := " ".join(map(str, command[1:]))) in GENERATED[:-1]:
                recorded[options] = misses
            compared = sum(map(len, misses.values()))
            print(f"{command[0]}: {compared} counts, of which these differ: {differences}")
            failed |= bool(differences)
    if path := recording(".json"):
        path.write_text(json.dumps(recorded) + "\n")
    sys.exit(failed)


if __name__ == "__main__":
    main()

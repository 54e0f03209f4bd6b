"""`import_text`: the `trace import` command against pyarrow's CSV reader, on Criteo's format."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from .measure import Case, median_seconds, run_embsim, timed

SAMPLES = 1_000_000


def write_log(build: Path, path: Path) -> int:
    """Zipf ids over MLPerf's tables, with a fifth of the counts and some ids missing."""
    shapes = path.with_suffix(".h5")
    _, stats = run_embsim(
        build, "trace", "generate", "--preset", "mlperf-dlrm-v2", "--batches", 1, "-o", shapes
    )
    random = np.random.default_rng(0)
    columns = [random.integers(0, 2, SAMPLES).astype(str)]
    for _ in range(13):
        counts = random.pareto(0.7, SAMPLES).clip(0, 1e6).astype(int).astype(str)
        columns.append(np.where(random.random(SAMPLES) < 0.2, "", counts))
    for t, table in enumerate(stats["tables"]):
        hashes = (random.zipf(1.15, SAMPLES) % table["rows"] + t * 1_000_003) * 2_654_435_761
        ids = np.frombuffer(hashes.astype(">u4").tobytes().hex().encode(), "S8").astype(str)
        columns.append(np.where(random.random(SAMPLES) < (0.2 if t % 4 == 3 else 0), "", ids))
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    csv.write_csv(pa.table({str(c): cells for c, cells in enumerate(columns)}), path, options)
    return sum(int((cells != "").sum()) for cells in columns[14:])


def compare(build: Path, log: Path, lookups: int, threads: int) -> Case:
    def time_ours() -> float:
        seconds, stats = run_embsim(
            build, "trace", "import", log, "-o", log.with_suffix(".h5"), "--threads", threads
        )
        if sum(table["lookups"] for table in stats["tables"]) != lookups:
            raise RuntimeError("embsim did not import every id")
        return seconds

    def time_peer() -> float:
        pa.set_cpu_count(threads)
        options = csv.ReadOptions(autogenerate_column_names=True, use_threads=threads > 1)
        seconds, table = timed(lambda: csv.read_csv(log, options, csv.ParseOptions(delimiter="\t")))
        if table.shape != (SAMPLES, 40):
            raise RuntimeError("pyarrow did not read every row")
        return seconds

    seconds = median_seconds({"embsim": time_ours, "peer": time_peer})
    case = Case(f"Criteo's log, threads: {threads}", lookups, seconds, threads)
    case.details["megabytes_per_second"] = log.stat().st_size / 1e6 / seconds["embsim"]
    return case


def measure(build: Path, _key: str) -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "day.tsv")
        lookups = write_log(build, log)
        for threads in (1, 2):
            yield compare(build, log, lookups, threads)

"""The time and memory of the `plan` command, for MLPerf DLRMv2 on 16 ranks."""

import multiprocessing
import os
import resource
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from .measure import run_embsim

TRACE = "--preset mlperf-dlrm-v2 --batch-size 65536 --batches 20 --zipf 1.05"
JOB = "--ranks 16 --ranks-per-host 8 --hardware h100"
CORES = 2
ROUNDS = 3


def run_plan(build: Path, trace: Path) -> tuple[float, int]:
    """The seconds and peak resident bytes of one command, which is this process's only child."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    seconds, _ = run_embsim(build, "plan", trace, *JOB.split(), "--threads", CORES)
    return seconds, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss


def measure(build: Path) -> tuple[float, int]:
    """The median seconds of the whole command, and the median of its peak resident bytes."""
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.h5")
        run_embsim(build, "trace", "generate", "-o", trace, *TRACE.split())
        # Linux counts a parent's peak as its child's too, so each round gets a small, new parent.
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as parents:
            rounds = [parents.submit(run_plan, build, trace).result() for _ in range(ROUNDS)]
    seconds, peaks = zip(*rounds, strict=True)
    return statistics.median(seconds), statistics.median_low(peaks)

"""A function for each command. Wherever one takes a trace, it also takes `Ids` to import."""

import os
from typing import Unpack

from embsim import _keywords
from embsim._commands import run
from embsim._keywords import Path, Size, Some
from embsim._options import documented
from embsim._results import Result
from embsim._sources import Ids
from embsim._torchrec import Curves, Plan


@documented("demo")
def demo(**options: Unpack[_keywords.Demo]) -> Result:
    """Generates a trace, checks the kernels, replays it, and writes a report."""
    return run(Result, "demo", [], options, "replay.results")


@documented("trace import")
def import_trace(files: Ids, output: Path, **options: Unpack[_keywords.TraceImport]) -> Result:
    """Turns files, a data frame, arrays or batches into a trace."""
    return run(Result, "trace import", [], {**options, "output": output}, "tables", trace=files)


@documented("trace generate")
def generate_trace(output: Path, **options: Unpack[_keywords.TraceGenerate]) -> Result:
    """Makes a trace of uniform, Zipf, drifting or production-like ids."""
    return run(Result, "trace generate", [], {**options, "output": output}, "tables")


@documented("trace export")
def export_trace(trace: Path, output: Path, **options: Unpack[_keywords.TraceExport]) -> Result:
    """Writes a trace for libCacheSim, or as NumPy arrays."""
    return run(Result, "trace export", [trace], {**options, "output": output}, "files")


@documented("trace stats")
def trace_stats(trace: Ids, **options: Unpack[_keywords.TraceStats]) -> Result:
    """Describes each table's bags, skew, reuse and working set."""
    return run(Result, "trace stats", [], options, "tables", trace=trace)


@documented("check")
def check(trace: Ids = (), **options: Unpack[_keywords.Check]) -> Result:
    """Holds each backend, or the outputs in a case, against the oracle. See `["passed"]`."""
    return run(Result, "check", [], options, "checks", trace=trace)


@documented("replay")
def replay(trace: Ids, **options: Unpack[_keywords.Replay]) -> Result:
    """Runs a trace through FBGEMM's caches or others."""
    return run(Result, "replay", [], options, "results", trace=trace)


@documented("curve")
def curve(trace: Ids, **options: Unpack[_keywords.Curve]) -> Curves:
    """Gives each table's exact LRU miss curve, and its statistics for TorchRec."""
    return run(Curves, "curve", [], options, "tables.points", trace=trace)


@documented("plan")
def plan(trace: Ids, budget: Size, **options: Unpack[_keywords.Plan]) -> Plan:
    """Chooses placements and load factors within each rank's budget of HBM."""
    return run(Plan, "plan", [], {**options, "budget": budget}, "tables", trace=trace)


@documented("zch")
def zch(trace: Ids, **options: Unpack[_keywords.Zch]) -> Result:
    """Compares zero-collision schemes and sizes on a trace's raw ids."""
    return run(Result, "zch", [], options, "results", trace=trace)


@documented("infer")
def infer(checkpoint: Path, trace: Ids, **options: Unpack[_keywords.Infer]) -> Result:
    """Serves a trace from a quantised, sharded checkpoint, and measures the error."""
    return run(Result, "infer", [checkpoint], options, "tables", trace=trace)


@documented("pipeline")
def pipeline(trace: Ids, **options: Unpack[_keywords.Pipeline]) -> Result:
    """Checks train pipelines for hazards, and simulates what they overlap."""
    return run(Result, "pipeline", [], options, "results", trace=trace)


@documented("profile")
def profile(files: Some[Path], **options: Unpack[_keywords.Profile]) -> Result:
    """Replays PyTorch's profiles, perhaps with faster or slower kernels."""
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    return run(Result, "profile", paths, options, "ranks")


@documented("train")
def train(trace: Ids, **options: Unpack[_keywords.Train]) -> Result:
    """Trains a small DLRM, on one rank or under mpirun on many."""
    return run(Result, "train", [], options, "loss", trace=trace)


@documented("sweep")
def sweep(study: Path, **options: Unpack[_keywords.Sweep]) -> Result:
    """Runs a grid of replay, zch or pipeline. A run that fails has an `error`, and warns."""
    return run(Result, "sweep", [study], options, "rows")


@documented("bench")
def bench(trace: Ids = (), **options: Unpack[_keywords.Bench]) -> Result:
    """Times every operator, replay and import against this machine's limit."""
    return run(Result, "bench", [], options, "benchmarks", trace=trace)


@documented("bench compare")
def bench_compare(before: Path, after: Path, **options: Unpack[_keywords.BenchCompare]) -> Result:
    """Says what changed in speed between two files of `bench`'s JSON, or two programs."""
    return run(Result, "bench compare", [before, after], options, "changes")

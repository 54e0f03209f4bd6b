"""Runs a list of commands within their limits of time and memory, and archives what they print.

Items start in the order of the list. Neighbours run side by side while the memory allows it, and an
item that measures time runs alone. Each runs under `timeout`, which ends it with all its children,
even if this process has been killed by then.
"""

import math
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .archive import FIRST_ITEM, Archive, Status
from .host import GIB, Memory, chosen_gpu

MOST_AT_ONCE = 8
MOST_OUTPUT_BYTES = 1 << 20
NOTHING = Memory()
# What any process takes for its CUDA context, its libraries and its small arrays.
PROCESS = Memory(GIB, GIB)


@dataclass(frozen=True)
class Item:
    name: str
    command: Sequence[str]
    limit: int  # The most seconds that it may take.
    memory: Memory = NOTHING  # The most that it allocates, beyond `PROCESS`.
    after: Sequence[str] = ()  # The items that must have passed first.
    alone: bool = False
    # A probe tries whether one of the host's tools works. If it fails, it counts as skipped.
    is_probe: bool = False
    # Reads the output of a command that ended well, and returns what is wrong with it, if anything.
    judge: Callable[[Archive, str], str] = lambda archive, name: ""


@dataclass(frozen=True)
class Job:
    """An item that is running."""

    item: Item
    process: subprocess.Popen[bytes]
    start: float
    limit: int


def shortened(output: bytes) -> bytes:
    if len(output) <= MOST_OUTPUT_BYTES:
        return output
    return output[: MOST_OUTPUT_BYTES // 2] + b"\n[...]\n" + output[-MOST_OUTPUT_BYTES // 2 :]


@dataclass
class Runner:
    archive: Archive
    path: Path  # Where the archive is kept up to date.
    bundle: Path
    scratch: Path  # The working folder of every command.
    seconds: float  # The limit of the whole run.
    free_memory: Callable[[], Memory]

    def __post_init__(self) -> None:
        self.deadline = time.monotonic() + self.seconds
        self.jobs: dict[int, Job] = {}
        self.free = NOTHING  # What was free when no job was running.

    def run(self, items: Sequence[Item]) -> None:
        """The archive must have a record for each item."""
        self.archive.write(self.path)
        try:
            for item in items:
                while self.jobs and not self.may_join(item):
                    self.finish_one()
                self.start_or_skip(item)
            while self.jobs:
                self.finish_one()
        finally:
            for job in self.jobs.values():
                job.process.terminate()
                job.process.wait()
                self.keep_output(job.item.name)
            self.archive.write(self.path)

    def may_join(self, item: Item) -> bool:
        """Whether the item can start beside the jobs that are running."""
        running = [job.item for job in self.jobs.values()]
        if len(running) >= min(MOST_AT_ONCE, len(os.sched_getaffinity(0))):
            return False
        if item.alone or any(other.alone or other.name in item.after for other in running):
            return False
        return self.free.holds(sum((PROCESS + i.memory for i in [item, *running]), NOTHING))

    def reason_to_skip(self, item: Item) -> str:
        for earlier in (FIRST_ITEM, *item.after):
            if earlier != item.name and not self.archive.has_passed(earlier):
                return f"{earlier} has not passed"
        if time.monotonic() >= self.deadline:
            return "the run's time was up"
        if not self.jobs:
            self.free = self.free_memory()
        if not self.free.holds(PROCESS + item.memory):
            return f"it needs {PROCESS + item.memory}, but {self.free} were free"
        return ""

    def environment(self, item: Item) -> dict[str, str]:
        own = {
            "PATH": f"{self.bundle}:{os.environ['PATH']}:/usr/local/cuda/bin",
            "TMPDIR": str(self.scratch),
            # CUDA then numbers the GPUs as nvidia-smi does.
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "CUDA_VISIBLE_DEVICES": chosen_gpu(),
        }
        return dict(os.environ) | own | ({} if item.alone else {"OMP_NUM_THREADS": "2"})

    def start_or_skip(self, item: Item) -> None:
        if reason := self.reason_to_skip(item):
            self.conclude(item.name, Status.SKIPPED, reason)
            return
        self.archive.records[item.name].status = Status.RUNNING
        self.archive.write(self.path)
        start = time.monotonic()
        limit = max(1, min(item.limit, math.ceil(self.deadline - start)))
        out, err = self.logs_of(item.name)
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("wb") as stdout, err.open("wb") as stderr:
            process = subprocess.Popen(
                ["timeout", "--kill-after=2", str(limit), *item.command],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=self.scratch,
                env=self.environment(item),
            )
        self.jobs[process.pid] = Job(item, process, start, limit)

    def logs_of(self, name: str) -> list[Path]:
        return [self.scratch / f"{name}.out", self.scratch / f"{name}.err"]

    def keep_output(self, name: str) -> None:
        """Archives an item's logs, and any failing case that `embsim check` has shrunk."""
        for file in [*self.logs_of(name), *self.scratch.glob("embsim-failures/*.json")]:
            if content := shortened(file.read_bytes()):
                self.archive.files[str(file.relative_to(self.scratch))] = content

    def finish_one(self) -> None:
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        assert ended is not None
        job = self.jobs.pop(ended.si_pid)
        exit_status, name = job.process.wait(), job.item.name
        seconds = self.archive.records[name].seconds = round(time.monotonic() - job.start, 2)
        self.keep_output(name)
        if exit_status == 0:
            complaint = self.complaint_about(job.item)
            status, note = Status.FAILED if complaint else Status.PASSED, complaint
        elif seconds >= job.limit:
            status, note = Status.TIMED_OUT, f"its limit was {job.limit} s"
        else:
            status, note = Status.FAILED, f"it ended with status {exit_status}"
        if job.item.is_probe and status != Status.PASSED:
            status, note = Status.SKIPPED, f"the tool is absent or does not work here: {note}"
        self.conclude(name, status, note)
        self.archive.write(self.path)

    def complaint_about(self, item: Item) -> str:
        try:
            return item.judge(self.archive, item.name)
        except (KeyError, TypeError, ValueError) as problem:
            return f"its output cannot be read: {problem!r}"

    def conclude(self, name: str, status: Status, note: str) -> None:
        record = self.archive.records[name]
        record.status, record.note = status, note
        print(f"{status:9} {record.seconds:6.1f} s  {name}{': ' if note else ''}{note}", flush=True)

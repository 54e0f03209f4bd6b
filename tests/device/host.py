"""What the host has to offer: its GPU, and the memory that is free just now."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import Error

GIB = 1 << 30


@dataclass(frozen=True)
class Memory:
    """An amount of the GPU's memory and of the host's, in bytes."""

    gpu: float = 0
    host: float = 0

    def __add__(self, other: "Memory") -> "Memory":
        return Memory(self.gpu + other.gpu, self.host + other.host)

    def holds(self, other: "Memory") -> bool:
        return other.gpu <= self.gpu and other.host <= self.host

    def __str__(self) -> str:
        return f"{self.gpu / GIB:.1f} GiB of the GPU and {self.host / GIB:.1f} GiB of the host"


def chosen_gpu() -> str:
    """The index or UUID of the first GPU that this process may use."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]


def ask_gpu(field: str) -> str:
    command = ["nvidia-smi", f"--id={chosen_gpu()}", f"--query-gpu={field}"]
    try:
        return subprocess.check_output(
            [*command, "--format=csv,noheader,nounits"], text=True, timeout=20
        ).strip()
    except (OSError, subprocess.SubprocessError) as problem:
        raise Error("nvidia-smi", str(problem), "use a host with an NVIDIA GPU") from None


def free_gpu_bytes() -> int:
    mebibytes = ask_gpu("memory.free")
    if not mebibytes.isdigit():
        raise Error("nvidia-smi", f'gives "{mebibytes}" as the free memory', "use a whole GPU")
    return int(mebibytes) << 20


def free_host_bytes() -> int:
    """What the system has available, or less under a container's limit."""
    free = int(re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[0]) << 10
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        limit = Path("/sys/fs/cgroup", name)
        if limit.exists() and limit.read_text().strip().isdigit():
            free = min(free, int(limit.read_text()))
    return free


def free_memory(rehearsal: bool) -> Memory:
    """In a rehearsal, the host's memory stands in for the GPU's."""
    host = free_host_bytes()
    return Memory(host if rehearsal else free_gpu_bytes(), host)

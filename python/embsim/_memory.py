"""Watches how much memory a call takes, without putting any limit on the process."""

import contextlib
import dataclasses
import errno
import re
import resource
import threading
from collections.abc import Iterator

_SECONDS_BETWEEN_SAMPLES = 0.002


@dataclasses.dataclass
class Growth:
    bytes: int = 0
    """How far the resident memory of the process rose above its size at the start."""


@contextlib.contextmanager
def watch_memory() -> Iterator[Growth]:
    """Gives the growth, which is known when the block has ended.

    The system knows the process's peak exactly, but that tells nothing of a rise that stays below
    an earlier one. So a thread samples the size as well.
    """
    growth, has_ended = Growth(), threading.Event()
    start, earlier_peak = _resident_bytes(), _peak_bytes()

    def sample() -> None:
        is_last = False
        while not is_last:
            is_last = has_ended.wait(_SECONDS_BETWEEN_SAMPLES)
            growth.bytes = max(growth.bytes, _resident_bytes() - start)

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield growth
    finally:
        has_ended.set()
        sampler.join()
    if (peak := _peak_bytes()) > earlier_peak:
        growth.bytes = max(growth.bytes, peak - start)


def _resident_bytes() -> int:
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * resource.getpagesize()


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def is_out_of_memory(error: Exception) -> bool:
    """Recognises how NumPy, PyTorch, CUDA, C++ and the system say that they found no memory."""
    words = r"can(no|')t allocate memory|out of memory|not enough memory|bad_alloc"
    return (
        isinstance(error, MemoryError)
        or getattr(error, "errno", None) == errno.ENOMEM
        or re.search(words, str(error), re.IGNORECASE) is not None
    )

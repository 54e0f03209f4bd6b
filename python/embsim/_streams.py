"""Where operators and modules run."""

import functools
import threading
from typing import Any

from embsim import _native
from embsim.settings import Where


def with_defaults(where: Where) -> dict[str, Any]:
    if unknown := where.keys() - Where.__annotations__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return {"backend": "simd", "threads": 0, **where}


def stream(where: Where) -> Any:
    """Each thread has its own, so that none waits for another. They keep their scratch memory."""
    return _stream(threading.get_ident(), **with_defaults(where))


@functools.lru_cache(maxsize=16)
def _stream(_thread: int, backend: str, threads: int) -> Any:
    return _native.Stream(backend, threads)

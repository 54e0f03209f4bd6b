"""Tables of billions of elements that take almost no memory.

A tall array is anonymous memory in which only a few listed rows have been written. The system gives
a page memory only when it is written, and knows which pages have been touched at all. That shows
whether a kernel read the whole array, and where to look for what it wrote by mistake.
"""

import contextlib
import ctypes
import math
import mmap
from collections.abc import Iterator

import numpy as np

from embsim._arrays import Array

_MAP_NORESERVE = 0x4000  # Python names this flag only from 3.13.
_PAGES_AT_ONCE = 1 << 20
_mincore = ctypes.CDLL(None, use_errno=True).mincore
_mincore.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)


class TallArray:
    """An `array` of `height` rows that has `values` in its `rows`, and is zero elsewhere."""

    def __init__(self, values: Array, rows: Array, height: int) -> None:
        self._rows = rows
        self._width = values.shape[1]
        size = height * self._width
        # An offset that wraps to a negative number lands in this margin, and so does not crash.
        self._margin = math.ceil(min(size, 1 << 31) / mmap.PAGESIZE) * mmap.PAGESIZE
        memory = mmap.mmap(
            -1, (self._margin + size) * values.itemsize, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE
        )
        for advice in (mmap.MADV_NOHUGEPAGE, mmap.MADV_DONTDUMP):
            with contextlib.suppress(OSError):  # Not every system has huge pages.
                memory.madvise(advice)
        self._whole = np.frombuffer(memory, np.uint8).view(values.dtype)
        self.array = self._whole[self._margin :].reshape(height, self._width)
        self.array[rows] = values

    def was_scanned(self) -> bool:
        """Whether most of the pages that hold no listed row have been touched."""
        row_bytes = self.array.strides[0]
        starts = self._rows[:, None] * row_bytes
        within = np.append(np.arange(0, row_bytes, mmap.PAGESIZE), row_bytes - 1)
        listed = len(np.unique((starts + within) // mmap.PAGESIZE))
        others = self.array.nbytes // mmap.PAGESIZE - listed
        touched = sum(end - first for first, end in _touched(self._whole)) * self._whole.itemsize
        return others >= 8 and touched // mmap.PAGESIZE - listed > others / 2

    def is_viewed_by(self, output: Array) -> bool:
        return output.ctypes.data == self.array.ctypes.data and output.flags.c_contiguous

    def listed_rows(self, output: Array) -> Array:
        """Gives the listed rows of an output that has as many elements as the array."""
        return output.reshape(self.array.shape)[self._rows]

    def stray(self, output: Array) -> tuple[int, int, float] | None:
        """Gives the row, column and value of such an output's first element that should be zero."""
        if self.is_viewed_by(output):
            flat, margin, runs = self._whole, self._margin, _touched(self._whole)
        else:
            flat, margin, step = output.reshape(-1), 0, 1 << 20
            runs = ((first, first + step) for first in range(0, flat.size, step))
        for first, end in runs:
            positions = first + np.flatnonzero(flat[first:end])
            rows, columns = np.divmod(positions - margin, self._width)
            nearest = self._rows[np.searchsorted(self._rows, rows).clip(max=len(self._rows) - 1)]
            for i in np.flatnonzero(nearest != rows)[:1]:
                return int(rows[i]), int(columns[i]), float(flat[positions[i]])
        return None


def _touched(flat: Array) -> Iterator[tuple[int, int]]:
    """Gives the runs of elements whose pages have been touched. The array starts on a page."""
    per_page = mmap.PAGESIZE // flat.itemsize
    states = np.zeros(_PAGES_AT_ONCE, np.uint8)
    for first in range(0, flat.size, _PAGES_AT_ONCE * per_page):
        part = flat[first : first + _PAGES_AT_ONCE * per_page]
        if _mincore(part.ctypes.data, part.nbytes, states.ctypes.data) != 0:
            raise OSError(ctypes.get_errno(), "mincore failed")
        pages = np.flatnonzero(states[: math.ceil(part.size / per_page)].view(bool))
        for run in np.split(pages, np.flatnonzero(np.diff(pages) > 1) + 1) if pages.size else ():
            yield first + int(run[0]) * per_page, first + (int(run[-1]) + 1) * per_page

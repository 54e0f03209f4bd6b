"""embsim's operators, through the functions of bridge.cpp."""

import ctypes
from pathlib import Path

import torch


class EmbsimTables:
    """A copy of some tables in embsim's memory."""

    def __init__(self, build: Path, weights: torch.Tensor) -> None:
        """`weights` is [tables, rows, dim], of fp32 or fp16."""
        self._library = ctypes.CDLL(str(build / "libembsim_peer_bridge.so"))
        self._library.embsim_make_tables.restype = ctypes.c_void_p
        self._library.embsim_forward.restype = ctypes.c_bool
        self._library.embsim_backward.restype = ctypes.c_bool
        self._count, rows, self._dim = weights.shape
        self._tables = ctypes.c_void_p(
            self._library.embsim_make_tables(
                ctypes.c_void_p(weights.data_ptr()),
                self._count,
                ctypes.c_int64(rows),
                self._dim,
                ctypes.c_bool(weights.dtype == torch.float16),
            )
        )
        if not self._tables:
            raise MemoryError("embsim could not copy the tables")

    def forward(self, indices: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        """Like the peer, it allocates its output on each call and uses torch's thread count."""
        batch_size = (len(offsets) - 1) // self._count
        output = torch.empty(batch_size, self._count * self._dim)
        self._call("embsim_forward", indices, offsets, output)
        return output

    def backward(self, grad: torch.Tensor, indices: torch.Tensor, offsets: torch.Tensor) -> None:
        self._call("embsim_backward", indices, offsets, grad)

    def _call(
        self, name: str, indices: torch.Tensor, offsets: torch.Tensor, pooled: torch.Tensor
    ) -> None:
        if not getattr(self._library, name)(
            self._tables,
            torch.get_num_threads(),
            ctypes.c_void_p(indices.data_ptr()),
            ctypes.c_void_p(offsets.data_ptr()),
            ctypes.c_int64(len(pooled)),
            ctypes.c_void_p(pooled.data_ptr()),
        ):
            raise RuntimeError(f"{name} failed")

    def close(self) -> None:
        self._library.embsim_free_tables(self._tables)

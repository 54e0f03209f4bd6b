"""embsim's operators, through the functions of bridge.cpp. They use torch's thread count."""

import ctypes
from pathlib import Path
from typing import TypeAlias

import torch

Argument: TypeAlias = torch.Tensor | int | bytes


class Bridged:
    """An object in embsim's memory."""

    def __init__(self, build: Path, kind: str, *arguments: Argument) -> None:
        self._library = ctypes.CDLL(str(build / "libembsim_peer_bridge.so"))
        self._kind = kind
        self._address = self._invoke(f"make_{kind}", ctypes.c_void_p, *arguments)
        if not self._address:
            raise MemoryError(f"embsim could not make its {kind}")

    def close(self) -> None:
        self._invoke(f"free_{self._kind}", None, self._address)

    def _call(self, name: str, *arguments: Argument) -> None:
        threads = torch.get_num_threads()
        if not self._invoke(name, ctypes.c_bool, self._address, threads, *arguments):
            raise RuntimeError(f"{name} failed")

    def _invoke(self, name: str, returns: type | None, *arguments: Argument) -> int:
        function = getattr(self._library, f"embsim_{name}")
        function.restype = returns
        words = (a.data_ptr() if isinstance(a, torch.Tensor) else a for a in arguments)
        result: int = function(*(w if isinstance(w, bytes) else ctypes.c_int64(w) for w in words))
        return result


class EmbsimTables(Bridged):
    def __init__(self, build: Path, weights: torch.Tensor, bits: int = 0) -> None:
        """Copies `weights`: [tables, rows, dim] of fp32 or fp16, or with `bits`, rows of bytes."""
        self._count, rows, width = weights.shape
        self._dim = (width - 4) * 8 // bits if bits else width
        bits = bits or 8 * weights.element_size()
        super().__init__(build, "tables", weights, self._count, rows, self._dim, bits)

    def forward(self, indices: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        """Like the peer, it allocates its output on each call."""
        output = torch.empty((len(offsets) - 1) // self._count, self._count * self._dim)
        self.forward_into(output, indices, offsets)
        return output

    def forward_into(self, out: torch.Tensor, indices: torch.Tensor, offsets: torch.Tensor) -> None:
        self._call("forward", indices, offsets, len(out), out)

    def backward(self, grad: torch.Tensor, indices: torch.Tensor, offsets: torch.Tensor) -> None:
        self._call("backward", indices, offsets, len(grad), grad)

    def gather(self, ahead: int, to_l2: bool, indices: torch.Tensor, _offsets: torch.Tensor) -> int:
        settings = (torch.get_num_threads(), indices, len(indices) // self._count, ahead, to_l2)
        return self._invoke("gather", ctypes.c_int64, self._address, *settings)


class EmbsimKeyedTable(Bridged):
    def __init__(self, build: Path, rows: int, dim: int) -> None:
        self._dim = dim
        super().__init__(build, "keyed", rows, dim)

    def forward(self, keys: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        output = torch.empty(len(offsets) - 1, self._dim)
        self._call("keyed_forward", keys, offsets, len(output), output)
        return output


class EmbsimMch(Bridged):
    def __init__(self, build: Path, slots: int, policy: str, interval: int) -> None:
        super().__init__(build, "mch", slots, policy.encode(), interval)

    def remap(self, ids: torch.Tensor) -> torch.Tensor:
        rows = torch.empty_like(ids)
        self._call("remap", ids, len(ids), rows)
        return rows

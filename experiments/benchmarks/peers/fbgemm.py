"""The ways into FBGEMM's CPU kernels, called without their Python modules' overhead."""

import ctypes
import importlib
from collections.abc import Callable

import torch

# conda-forge's torch holds two copies of cpuinfo. Left alone, the wheel reads the one that is never
# filled in, finds no vector instructions, and runs its scalar kernels at a twentieth of the speed.
ctypes.CDLL("libtorch.so", ctypes.RTLD_GLOBAL)
importlib.import_module("fbgemm_gpu")  # Registers the operators.

Forward = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""From int64 indices and offsets to summed bags, by sample and then table."""

SUM = 0
FP32 = 0
SPARSE_TYPES = {32: FP32, 16: 1, 8: 2, 4: 3}
HOST = 3


def training_forward(weights: torch.Tensor) -> Forward:
    """`weights` is [tables, rows, dim], and is not copied."""
    count, rows, dim = weights.shape
    steps = torch.arange(count + 1)
    layout = (
        weights.view(-1),
        steps[:-1] * rows * dim,
        (steps * dim).int(),
        count * dim,
        steps * rows,
    )
    operator = torch.ops.fbgemm.split_embedding_codegen_forward_cpu

    def forward(indices: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        return operator(*layout, indices, offsets, SUM, None, FP32)

    return forward


def inference_forward(weights: torch.Tensor, bits: int = 0) -> Forward:
    """Sums bags through the operator for quantised tables. With `bits`, rows are of bytes."""
    count, rows, width = weights.shape
    dim = (width - 4) * 8 // bits if bits else width
    bits = bits or 8 * weights.element_size()
    steps = torch.arange(count + 1)
    layout = {
        "dev_weights": weights.view(-1).view(torch.uint8),
        "uvm_weights": torch.empty(0, dtype=torch.uint8),
        "weights_placements": torch.full((count,), HOST, dtype=torch.int32),
        "weights_offsets": steps[:-1] * rows * width * weights.element_size(),
        "weights_tys": torch.full((count,), SPARSE_TYPES[bits], dtype=torch.uint8),
        "D_offsets": (steps * dim).int(),
        "total_D": count * dim,
        "max_int2_D": 0,
        "max_int4_D": dim if bits == 4 else 0,
        "max_int8_D": dim if bits == 8 else 0,
        "max_float16_D": dim if bits == 16 else 0,
        "max_float32_D": dim if bits == 32 else 0,
        "pooling_mode": SUM,
        "indice_weights": None,
        "output_dtype": FP32,
        "row_alignment": 1,
    }
    operator = torch.ops.fbgemm.int_nbit_split_embedding_codegen_lookup_function

    def forward(indices: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        return operator(indices=indices, offsets=offsets, **layout)

    return forward


ENTRY_POINTS = {"training": training_forward, "inference": inference_forward}


def embedding_bag(weights: torch.Tensor) -> Forward:
    """PyTorch's operator, on its own copy of FBGEMM. It is threaded, and keeps the tables' type."""
    count, rows, dim = weights.shape
    first_rows = torch.arange(count)[:, None] * rows

    def forward(indices: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        linear = (indices.view(count, -1) + first_rows).view(-1)
        bags = torch.nn.functional.embedding_bag(
            linear, weights.view(-1, dim), offsets, mode="sum", include_last_offset=True
        )
        return bags.view(count, -1, dim).transpose(0, 1)

    return forward


def row_wise_adagrad(
    weights: torch.Tensor, grad: torch.Tensor
) -> Callable[[torch.Tensor, torch.Tensor], None]:
    """Steps `weights` in place, at FBGEMM's default rate and eps."""
    count, rows, dim = weights.shape
    steps = torch.arange(count + 1)
    on_host = torch.full((count,), HOST, dtype=torch.int32)
    bits = (count * rows).bit_length()
    layout = (on_host, steps[:-1] * rows * dim, (steps * dim).int(), dim, steps * rows, bits)
    state = (torch.zeros(count * rows), on_host, steps[:-1] * rows, torch.tensor(0.01), 1e-8)
    operator = torch.ops.fbgemm.split_embedding_backward_codegen_rowwise_adagrad_cpu

    def backward(indices: torch.Tensor, offsets: torch.Tensor) -> None:
        operator(grad, weights.view(-1), *layout, indices, offsets, SUM, None, False, *state)

    return backward

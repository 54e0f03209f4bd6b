"""Runs your CUDA kernels without a GPU, on embsim's PTX interpreter.

The interface follows CuPy's `RawModule`, with NumPy arrays. A launch raises `embsim.Error` at a
fault or a race, and otherwise gives counts of the kernel's work.
"""

from embsim.ptx._module import Function, Module

__all__ = ["Function", "Module"]

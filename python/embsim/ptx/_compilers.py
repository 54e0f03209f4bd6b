"""Compiles CUDA source to PTX, with the toolkit's nvcc or with NVRTC from PyPI."""

import ctypes
import os
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile
from typing import Literal, TypeAlias

from embsim._errors import Error

Backend: TypeAlias = Literal["nvcc", "nvrtc"]

# NVRTC has no standard library, so libcu++ stands in for the headers that kernels mostly include.
_C_HEADERS = ["assert", "float", "limits", "math", "stddef", "stdint"]
_CPP_HEADERS = ["array", "limits", "tuple", "type_traits", "utility"]
_FORWARD = """#include <cuda/std/%s>
namespace cuda { namespace std {} }
namespace std { using namespace ::cuda::std; }
"""
_STANDARD_HEADERS = {
    **{name: _FORWARD % f"c{c}" for c in _C_HEADERS for name in (f"c{c}", f"{c}.h")},
    **{name: _FORWARD % name for name in _CPP_HEADERS},
    **dict.fromkeys(["cstdio", "stdio.h"], ""),  # printf is built in.
}


def compile_source(
    code: str,
    path: pathlib.Path | None,
    options: list[str],
    expressions: list[str],
    backend: Backend | None,
) -> str:
    """Gives the PTX of `code`, which is the content of `path` if there is one."""
    if backend not in (None, "nvcc", "nvrtc"):
        raise Error("backend", f"{backend!r} is not a compiler", "choose from nvcc and nvrtc")
    place = "code" if path is None else os.fspath(path)
    # A file is included, and not copied, so that it finds the headers beside it.
    source = code if path is None else f'#include "{path.resolve()}"'
    # Taking a kernel's address instantiates it, and leaves its symbol in the PTX for `symbols_of`.
    source += '\n#line 1 "name_expressions"\n'
    for number, expression in enumerate(expressions):
        source += f"__device__ auto embsim_name_{number} = &{expression.removeprefix('&')};\n"
    if not any(re.match(r"--?(arch|gpu-architecture|gencode|generate-code)", o) for o in options):
        options = ["-arch=compute_80", *options]
    options = [*options, "-lineinfo", "-I."]

    if backend != "nvrtc" and (nvcc := _find_nvcc()):
        return _with_nvcc(nvcc, source, options, place)
    if backend == "nvcc":
        raise Error("backend", "nvcc was not found", "put it on the PATH, or set CUDA_HOME")
    return _with_nvrtc(source, options, place)


def symbols_of(expressions: list[str], ptx: str) -> dict[str, str]:
    """Gives the symbol of each name expression that the PTX was compiled with."""
    symbols = dict(re.findall(r"\bembsim_name_(\d+) = ([\w$]+);", ptx))
    return {name: symbols.get(str(number), name) for number, name in enumerate(expressions)}


def _find_nvcc() -> str | None:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [*os.get_exec_path(), *(f"{home}/bin" for home in homes if home)]
    return shutil.which("nvcc", path=os.pathsep.join(folders))


def _with_nvcc(nvcc: str, source: str, options: list[str], place: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        file, ptx = pathlib.Path(folder, "code.cu"), pathlib.Path(folder, "code.ptx")
        file.write_text(source, errors="surrogateescape")
        command = [nvcc, "-ptx", *options, os.fspath(file), "-o", os.fspath(ptx)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode != 0 or not ptx.exists():
            log = (done.stdout + done.stderr).replace(folder + os.sep, "")
            raise Error(place, f"nvcc cannot compile it:\n{log.strip()}")
        return ptx.read_text(errors="replace")


def _with_nvrtc(source: str, options: list[str], place: str) -> str:
    nvrtc, headers = _load_nvrtc()
    options = [*options, f"-I{headers}", f"-I{headers / 'cccl'}"]
    program = ctypes.c_void_p()

    def strings(texts: list[str]) -> ctypes.Array[ctypes.c_char_p]:
        return (ctypes.c_char_p * len(texts))(*map(os.fsencode, texts))

    def fetch(what: str) -> str:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{what}"](program, text)
        return text.value.decode(errors="replace")

    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program),
        os.fsencode(source),
        b"code.cu",
        len(_STANDARD_HEADERS),
        strings([*_STANDARD_HEADERS.values()]),
        strings([*_STANDARD_HEADERS]),
    )
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), strings(options)) != 0:
            log = fetch("ProgramLog").strip()
            is_host_code = "host function" in log or "cannot open source file" in log
            hint = "NVRTC takes no host code or system headers; put those in #ifndef __CUDACC_RTC__"
            raise Error(place, f"NVRTC cannot compile it:\n{log}", hint if is_host_code else "")
        return fetch("PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def _load_nvrtc() -> tuple[ctypes.CDLL, pathlib.Path]:
    """Gives the library and the headers of NVIDIA's wheels. PyTorch brings only some of those."""
    parts = ["lib/libnvrtc.so.13", "include/cuda_fp16.h", "include/cccl", "include/crt"]
    for folder in sys.path:
        root = pathlib.Path(folder, "nvidia/cu13").absolute()
        if all((root / part).exists() for part in parts):
            # NVRTC opens this library by its name alone, and not every wheel tells it where.
            for builtins in root.glob("lib/libnvrtc-builtins.so.*"):
                ctypes.CDLL(os.fspath(builtins))
            return ctypes.CDLL(os.fspath(root / parts[0])), root / "include"
    raise Error("Module", "needs NVRTC to compile CUDA source", "pip install 'embsim[nvrtc]'")

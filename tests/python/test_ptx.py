"""`embsim.ptx`, and the manual's pages on it."""

import concurrent.futures
import ctypes
import pathlib
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile

import numpy as np
import pytest

import embsim
from embsim.ptx import Module

ROOT = pathlib.Path(__file__).parents[2]

KERNELS = """\
#include <cassert>
#include <cstdint>
struct Tables { bool negate; const float* rows; int16_t dim; };
__constant__ int weights[2] = {3, 4};
__device__ int launches;

extern "C" __global__ void f(float* out, float x, int n) { *out = x * n; }
__global__ void copy(const float* from, float* to, int64_t first, int stride) {
  to[threadIdx.x] = from[first + threadIdx.x * stride];  // copy
}
__global__ void copy4(const float4* from, float4* to) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void pick(const float* const* tables, Tables more, const float* bias, float* out) {
  out[0] = tables[1][0] + (bias ? *bias : 0);
  out[1] = more.negate ? -more.rows[more.dim] : 0;
}
__global__ void weigh(int* out) { *out = weights[0] * weights[1] + ++launches; }
__global__ void reverse(int* values) {
  extern __shared__ int staged[];
  staged[threadIdx.x] = values[threadIdx.x];
  __syncthreads();
  values[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}
__global__ void arrive(int* order) { order[1 + atomicAdd(order, 1)] = blockIdx.x; }
__global__ void churn(volatile int* out) { for (int i = 0;; ++i) *out = i; }
__global__ void fill(char* out) { out[blockIdx.x * blockDim.x + threadIdx.x] = 1; }
__global__ void fill_and_trap(char* out, int count) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) out[i] = 1;
  __trap();
}
namespace mine {
template <class T, int kAdd> __global__ void add(T* out, T x) { *out = x + kAdd; }
}
"""

LIBRARIES = """\
#include <stdint.h>
#include <cmath>
#include <cstdio>
#include <limits>
#include <type_traits>
#include <cooperative_groups.h>
#include <cuda_fp16.h>
#include <cub/block/block_reduce.cuh>
#include "threads.h"
static_assert(std::is_same_v<std::int64_t, int64_t> && std::numeric_limits<int8_t>::max() == 127);

__global__ void total(const half2* pairs, half scale, float* out) {
  using Reduce = cub::BlockReduce<float, kThreads>;
  __shared__ Reduce::TempStorage storage;
  const auto block = cooperative_groups::this_thread_block();
  const float2 pair = __half22float2(__ldg(&pairs[block.thread_rank()]) * __half2half2(scale));
  const float sum = Reduce(storage).Sum(std::fabs(pair.x) + pair.y);
  if (block.thread_rank() == 0) *out = sum;
}
#ifndef __CUDACC_RTC__
void launch() { total<<<1, kThreads>>>(nullptr, 0, nullptr); }
#endif
"""


@pytest.fixture(scope="module")
def module():
    instances = ["mine::add<long, 1 + 1>", "mine::add<float, 2>"]
    return Module(code=KERNELS, backend="nvrtc", name_expressions=instances)


@pytest.fixture(params=["nvcc", "nvrtc"])
def compiler(request, monkeypatch):
    """Makes a machine on which `Module` chooses that compiler."""
    if request.param == "nvrtc":
        monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    elif shutil.which("nvcc") is None:
        pytest.skip("there is no nvcc")
    return request.param


def floats(count):
    return np.arange(count, dtype=np.float32)


def test_a_file_compiles_with_the_toolkits_headers_and_its_own(compiler, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/total.cu").write_text(LIBRARIES)
    (tmp_path / "src/threads.h").write_text("constexpr int kThreads = THREADS;")
    total = Module(path="src/total.cu", options=("-DTHREADS=64",)).get_function("total")
    pairs, out = np.arange(128, dtype=np.float16), floats(1)
    with pytest.raises(embsim.Error, match=r"is of float32, but the kernel takes __half2\*"):
        total((1,), (64,), (floats(64), 2, out))
    total((1,), (64,), (pairs, 2, out))
    assert out[0] == 2 * sum(range(128))
    # The place is the user's line alone, though the load is in one of the toolkit's headers.
    with pytest.raises(embsim.Error, match=r"thread 63, at total\.cu:16: reads 4 bytes out of"):
        total((1,), (64,), (pairs[:-2], 2, out))


def test_the_compilers_complaint_has_its_line(compiler):
    with pytest.raises(
        embsim.Error, match=rf"(?is)^code: {compiler} cannot.*\ncode\.cu\(2\).*nope"
    ):
        Module(code="\n__global__ void k() { nope(); }")
    with pytest.raises(embsim.Error, match=r"name_expressions\(1\).*absent"):
        Module(code="", name_expressions=["absent<int>"])


def test_ptx_runs_without_a_compiler(module, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    monkeypatch.setattr(sys, "path", [])
    pathlib.Path("kernels.ptx").write_text(module.ptx)
    for loaded in (Module(code=module.ptx), Module(path="kernels.ptx")):
        out = floats(1)
        assert loaded.get_function("f")(1, 1, (out, 2, -3))["name"] == "f"
        assert out[0] == -6
    with pytest.raises(embsim.Error, match=r"pip install 'embsim\[nvrtc\]'"):
        Module(code=KERNELS)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "needs either code or path"),
        ({"path": "absent.cu"}, "absent.cu: cannot be read"),
        ({"path": sys.executable}, "is not text"),
        ({"code": "", "options": "-O3"}, "options: is '-O3'"),
        ({"code": "", "backend": "clang"}, "choose from nvcc and nvrtc"),
        ({"code": "void host() {}", "backend": "nvrtc"}, "#ifndef __CUDACC_RTC__"),
        ({"code": ".version 8.0\n.target sm_80\nnonsense"}, "line 3"),
        ({"code": ".version 8.0", "options": ["-DX"]}, "cannot apply to PTX"),
    ],
)
def test_a_bad_module_is_refused(keywords, message):
    with pytest.raises(embsim.Error, match=message):
        Module(**keywords)


def test_a_kernel_is_found_by_any_of_its_names(module):
    out = np.zeros(1, np.int64)
    counts = module.get_function("mine::add<long, 1 + 1>")(1, 1, (out, 2**40))
    assert out[0] == 2**40 + 2
    for name in (counts["symbol"], "mine::add<long,2>", "add<long, 2>"):
        assert module.get_function(name).name == "mine::add<long, 2>"
    with pytest.raises(embsim.Error, match="'add' fits 2 kernels"):
        module.get_function("add")
    with pytest.raises(embsim.Error, match=r"(?s)not a kernel.*'copy4'"):
        module.get_function("cpy")


def test_a_launch_gives_its_own_counts(module):
    copy, copy4 = module.get_function("copy"), module.get_function("copy4")
    source, target = floats(256), floats(256)
    loads = {"requests": 1, "sectors": 4, "sector_use": 1, "usual_width": 4}
    assert copy(1, 32, (source, target, 0, 1))["loads"] == loads
    assert copy(1, 32, (source[1:], target, 0, 1))["loads"]["sectors"] == 5
    counts = copy(1, 32, (source, target, 0, 8))
    assert (counts["launches"], counts["trips"], counts["loads"]["sector_use"]) == (1, 1, 1 / 8)
    assert target[:32].tolist() == source[::8].tolist()
    assert copy4(1, 32, (source.view("f4,f4,f4,f4"), target))["loads"]["usual_width"] == 16


def test_pointers_and_structs_reach_their_arrays(module):
    pick, out = module.get_function("pick"), floats(2)
    tables = [floats(0), floats(9)[5:]]
    pick(1, 1, (tables, (np.True_, floats(8), np.int16(7)), None, out))
    assert out.tolist() == [5, -7]
    plain = np.zeros(1, np.dtype("?,u8,i2", align=True))
    pick(1, 1, (tables, plain, floats(3)[2:], out))
    assert out.tolist() == [7, 0]
    with pytest.raises(embsim.Error, match=r"at byte 0 of args\[0\]\[1\], which has 0 bytes"):
        pick(1, 1, (tables[::-1], plain, None, out))
    with pytest.raises(embsim.Error, match=r"args\[1\]: has 16 bytes, but .* has 24"):
        pick(1, 1, (tables, (np.True_, floats(8)), None, out))


def test_variables_outlast_launches_and_their_module(module):
    own, out = Module(code=module.ptx), np.zeros(1, np.int32)
    weigh, launches = own.get_function("weigh"), own.get_global("launches", np.int32)
    weigh(1, 1, (out,))
    assert out[0] == 3 * 4 + 1
    own.get_global("weights", np.int32)[0] = 10
    weigh(1, 1, (out,))
    del own, weigh
    assert (out[0], launches[0]) == (10 * 4 + 2, 2)


def test_dynamic_shared_memory_has_a_gpus_limits(module):
    reverse, values = module.get_function("reverse"), np.arange(64, dtype=np.int32)
    with pytest.raises(embsim.Error, match="of dynamic shared memory, which has 252 bytes"):
        reverse(1, 64, (values,), shared_mem=252)
    with pytest.raises(embsim.Error, match="max_dynamic_shared_size_bytes"):
        reverse(1, 64, (values,), shared_mem=2**16)
    reverse.max_dynamic_shared_size_bytes = 2**16
    reverse(1, 64, (values,), shared_mem=2**16)
    assert values.tolist() == list(range(63, -1, -1))


def test_static_shared_memory_has_a_gpus_limit():
    code = ".version 8.0\n.target sm_80\n.entry k() { .shared .b8 s[100000]; st.shared.b8 [s], 1; }"
    with pytest.raises(embsim.Error, match="100000 bytes of static shared memory, and may have 49"):
        Module(code=code).get_function("k")(1, 1, ())


def test_the_seed_alone_chooses_the_order_on_any_thread(module):
    def order(seed):
        arrivals = np.zeros(501, np.int32)
        module.get_function("arrive")(500, 1, (arrivals,), seed=seed)
        return tuple(arrivals)

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        orders = list(threads.map(order, [0, 1] * 8))
    assert len(set(orders)) == 2
    assert orders == orders[:2] * 8


def test_a_fault_has_its_line_and_its_argument(module):
    copy, values = module.get_function("copy"), floats(64)
    line = 1 + [text.endswith("// copy") for text in KERNELS.splitlines()].index(True)
    for args, cause in [
        (
            (values[:31], floats(32), 0, 1),
            r"out of bounds, at byte 124 of args\[0\], which has 124",
        ),
        ((values[1:], floats(32), -1, 1), r"at byte -4 of args\[0\], which has 252 bytes"),
        ((values, floats(32), 2**33, 1), r"at byte 34,359,738,368 of args\[0\]"),
        ((None, floats(32), 0, 1), "a null pointer"),
        ((values, np.frombuffer(bytes(128), np.float32), 0, 1), r"args\[1\], which is read-only"),
        (
            (values[1:], values, 0, 1),
            r"at byte 4 of args\[1\] \(shared with args\[0\]\), in a race",
        ),
    ]:
        with pytest.raises(embsim.Error, match=cause) as caught:
            copy(1, 32, args)
        assert re.fullmatch(
            rf"kernel copy, block 0, thread \d+, at code\.cu:{line}", caught.value.place
        )
    with pytest.raises(embsim.Error, match=r"misaligned, at byte 0 of args\[0\]"):
        module.get_function("copy4")(1, 1, (values[1:], floats(4)))
    for buffer in (bytes(64), values.data):
        shifted = np.frombuffer(buffer, np.float32, offset=4)
        with pytest.raises(embsim.Error, match=r"misaligned, at byte 0 of args\[0\]"):
            module.get_function("copy4")(1, 1, (shifted, floats(4)))
    values = floats(64)
    copy(1, 32, (values[32:], values[:32], 0, 1))
    assert values[0] == 32


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        (
            "copy",
            (floats(1),),
            r"(?s)has 1 values, but kernel copy takes 4.*float\*, long long, int",
        ),
        ("weigh", floats(1), "give a tuple"),
        (
            "copy",
            (np.zeros(1), None, 0, 0),
            r"args\[0\]: is of float64, but the kernel takes float\*",
        ),
        ("copy4", (np.zeros(8, np.float16), None), r"is of float16, but the kernel takes float4\*"),
        ("copy", (floats(4)[::2], None, 0, 0), "has gaps"),
        ("copy", (floats(4).reshape(2, 2).T, None, 0, 0), "is not in C order"),
        ("copy", ([1.0], None, 0, 0), "is a list"),
        ("copy", (None, 5, 0, 0), r"args\[1\]: is a Python int"),
        ("copy", (None, None, floats(1), 0), "is an array, but the kernel takes long long"),
        ("copy", (None, None, np.int32(0), 0), "is int32, but the kernel takes long long"),
        ("copy", (None, None, 0, 2**31), "from -2147483648 to 2147483647"),
        ("f", (floats(1).astype(">f4"), 0, 0), "which a GPU cannot read"),
        ("f", (None, np.float64(1), 0), "is float64, but the kernel takes a float of 4 bytes"),
        ("f", (None, np.int32(1), 0), "is int32"),
        ("f", (None, 0, 1.5), "is 1.5, but the kernel takes an integer of 4 bytes"),
        ("f", (None, 0, floats(1)), "is an array"),
        ("pick", (floats(1), (), None, None), "give a list of arrays"),
        ("pick", ([], (True,), None, None), r"args\[1\]\[0\]: is a Python bool"),
    ],
)
def test_a_wrong_argument_is_refused(module, name, args, message):
    with pytest.raises(embsim.Error, match=message):
        module.get_function(name)(1, 1, args)


@pytest.mark.parametrize(
    ("grid", "block", "message"),
    [
        ((0,), (1,), r"a grid of \(0, 1, 1\)"),
        ((1,), (64, 32), r"blocks of \(64, 32, 1\)"),
        ((1,), (2**32 - 1,) * 3, "cannot launch blocks"),
        ((2.0,), (1,), "grid: 2.0 is not a whole number"),
        ((1,), (1, 1, 1, 1), "block: has 4 dimensions"),
    ],
)
def test_a_wrong_shape_is_refused(module, grid, block, message):
    with pytest.raises(embsim.Error, match=message):
        module.get_function("f")(grid, block, (floats(1), 0, 0))


def test_a_huge_array_costs_only_what_is_touched(module):
    with tempfile.TemporaryFile() as sparse:
        huge = np.memmap(sparse, np.float32, "w+", shape=2**35)
    copy, out = module.get_function("copy"), np.zeros(32, np.float32)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    copy(1, 32, (floats(32), huge[-32:], 0, 1))
    copy(1, 32, (huge, out, len(huge) - 32, 1))
    assert out.tolist() == huge[-32:].tolist() == list(range(32))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**17  # In KiB.


def test_a_huge_grid_starts_at_once_and_runs_each_block(module):
    fill, out = module.get_function("fill"), np.zeros(2**20 + 5, np.int8)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with pytest.raises(embsim.Error, match="out of bounds"):
        fill(2**28, 1, (out[:1],))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**17  # In KiB.
    assert fill(len(out), 1, (out,))["warps"] == out.sum() == len(out)


def test_a_fault_frees_what_the_race_detector_has_noted(module):
    class Heap(ctypes.Structure):
        _fields_ = (("others", ctypes.c_size_t * 7), ("used", ctypes.c_size_t * 3))

    heap = ctypes.CDLL(None).mallinfo2
    heap.restype = Heap
    kernel, out = module.get_function("fill_and_trap"), np.zeros(2**19, np.int8)
    before = heap().used[0]
    with pytest.raises(embsim.Error, match="traps"):
        kernel(1, 32, (out, len(out)))
    assert heap().used[0] - before < 2**22


def test_a_signal_stops_a_launch(module):
    def interrupt(*_):
        raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            module.get_function("churn")(1, 1, (np.zeros(1, np.int32),))
    finally:
        signal.signal(signal.SIGVTALRM, earlier)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_references_example_runs(compiler):
    exec(blocks("reference/ptx.md", "python")[0], {})


def test_the_how_to_meets_each_fault_and_then_passes():
    page = "how-to/cuda-kernels.md"
    [kernel], [tests] = blocks(page, "cuda"), blocks(page, "python")
    pathlib.Path("test_embedding_bag.py").write_text(tests)

    def run(*chosen):
        pathlib.Path("embedding_bag.cu").write_text(kernel)
        command = [sys.executable, "-B", "-m", "pytest", "--basetemp=temp", *chosen]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def comparable(text):
        """The thread, the id and the values depend on the problem and on the order of warps."""
        text = " ".join(text.replace("\nE ", " ").split())
        return re.sub(r"(block|thread|at byte) [\d,]+|-?\d+\.\d[\de+-]*|\d{9,}", r"\1", text)

    oracle, coalescing = re.findall(r"def (test_\w+)", tests)
    names = (oracle, oracle, coalescing)
    for name, message, diff in zip(names, blocks(page, "text"), blocks(page, "diff"), strict=True):
        assert comparable(message) in comparable(run("-k", name))
        lines = diff.splitlines(keepends=True)
        old, new = ("".join(text[1:] for text in lines if text[0] != sign) for sign in "+-")
        assert kernel.count(old) == 1
        kernel = kernel.replace(old, new)
    assert "= 2 passed in" in run()

"""The run `peers`: embsim beside PyTorch on the same shapes, and the hardware's own counts."""

import sys
from collections.abc import Iterator
from dataclasses import replace

from .commands import Commands, Shape
from .host import GIB, Memory
from .runner import Item

SHAPES = {
    "wide": Shape(),
    "narrow": Shape(dim=32),
    "fp16": Shape(dtype="fp16"),
    "uniform": Shape(zipf=0),
    # NVIDIA's published timings of FBGEMM have this shape.
    "unpooled": Shape(tables=1, rows=1 << 24, pooling="none", batch_size=1 << 20, bag=1),
}
# HierarchicalKV's published rates are for operations on so many keys, with rows of this width.
KEYS = replace(SHAPES["unpooled"], dim=32, zipf=0)

# The workloads whose kernels `ncu` counts, each on one table of the default shape.
PROFILED = (
    "tbe_forward/",
    "tbe_forward_quantized/int8",
    "quantize_rows",
    "tbe_backward/exact_row_wise_adagrad",
    "linearize_cache_indices/",
    "get_unique_indices",
    "cache_prefetch/fbgemm-lru",
    "block_bucketize",
    "kv_forward",
    "mch_remap",
    "hash_remap",
    "deduplicate_bags",
)
METRICS = (
    "gpu__time_duration.sum",
    "launch__registers_per_thread",
    "smsp__inst_executed.sum",
    "smsp__thread_inst_executed.sum",
    "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
)


def timings(make: Commands) -> Iterator[Item]:
    find_torch = f"import torch; assert {make.rehearsal} or torch.cuda.is_available()"
    probe = Item("torch", [sys.executable, "-c", find_torch], 40, is_probe=True)
    yield probe
    for name, full in SHAPES.items():
        yield make.bench(f"time/{name}", "tbe_forward/|tbe_backward/exact_sgd", full)
        shape = make.sized(full)
        device = "cpu" if make.rehearsal else "cuda"
        command = [sys.executable, "-B", "-m", "device.time_peers", device, str(shape)]
        memory = Memory(1.2 * shape.table_bytes + 2 * shape.batch_bytes, 2 * GIB)
        yield Item(f"peers/{name}", command, 40, memory, [probe.name], alone=True)
    yield make.bench("time/unpooled-adam", "tbe_backward/adam", SHAPES["unpooled"], on_gpu=3)
    yield make.bench("time/keys", "kv_forward", KEYS, on_gpu=4)


def counters(make: Commands) -> Iterator[Item]:
    tool = f"ncu --clock-control none --csv --launch-count 40 --metrics {','.join(METRICS)}"
    probe = Item("ncu", make.under(tool, make.tests("[#intrinsics]")), 30, is_probe=True)
    yield probe
    for pattern in PROFILED:
        name = f"counters/{pattern.split('/')[0]}"
        # `ncu` keeps a copy of the memory, from which it replays each kernel.
        item = make.bench(name, pattern, Shape(tables=1, batches=1), on_gpu=4, on_host=2, limit=25)
        # With nothing on its input, `--turns` only sets the workload up and calls it for 0.1 s.
        command = make.under(tool, [*item.command, "--turns"])
        yield replace(item, command=command, after=[probe.name])


def items(make: Commands) -> list[Item]:
    return [*timings(make), *counters(make)]

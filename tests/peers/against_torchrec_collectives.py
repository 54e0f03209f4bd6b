"""Runs the `torchrec` wheel over gloo, and compares the bytes of its collectives with `pipeline`'s.

Each case gives one plan both to `DistributedModelParallel` on four local ranks and to embsim. The
tensors are counted in PyTorch's dispatcher, which no collective can bypass.
"""

import collections
import dataclasses
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
import torchrec
from fbgemm_gpu import quantize_comm
from gloo_ranks import RANKS, on_ranks
from program import embsim
from torch.distributed._shard.sharding_spec import EnumerableShardingSpec, ShardMetadata
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.fbgemm_qcomm_codec import (
    CommType,
    QCommsConfig,
    get_qcomm_codecs_registry,
)
from torchrec.distributed.sharding_plan import calculate_shard_sizes_and_offsets
from torchrec.distributed.types import EmbeddingModuleShardingPlan, ParameterSharding, ShardingPlan

SAMPLES, DENSE_PARAMETERS = 6 * RANKS, 7
# Unpooled tables may also be data-parallel, but FBGEMM's dense kernel for CPUs always pools.
UNPOOLED_TYPES = ["table_wise", "row_wise", "column_wise"]
HOST_TYPES = ["table_row_wise", "table_column_wise", "grid_shard"]


@dataclasses.dataclass
class Table:
    sharding: str
    rows: int = 50
    dim: int = 16
    features: int = 1
    pooled: bool = True
    dtype: str = "fp32"
    sizes: list | None = None  # Of uneven shards, each as [rows, columns].
    weighted: bool = False

    @property
    def module(self):
        return "sequences" if not self.pooled else "weighted" if self.weighted else "bags"


@dataclasses.dataclass
class Case:
    tables: list[Table]
    comm_dtype: str = "fp32,fp32"


def cases():
    """Tables of 1 and 5 rows leave some shards empty. FBGEMM's CPU kernel refuses those last."""
    every = [Table(sharding) for sharding in ["data_parallel", *UNPOOLED_TYPES, *HOST_TYPES]]
    unpooled = [Table(sharding, pooled=False) for sharding in UNPOOLED_TYPES]
    for table in every + unpooled:
        yield Case([dataclasses.replace(table, rows=n, features=1 + n % 2) for n in (1, 5, 50)])
    weighted = [dataclasses.replace(table, weighted=True) for table in every]
    yield Case(weighted)
    yield Case(unpooled + every + weighted)
    for comm_dtype in ("fp32,fp32", "fp16,bf16", "bf16,fp32", "fp8,fp8"):
        yield Case(every + unpooled, comm_dtype=comm_dtype)
    yield Case([dataclasses.replace(table, dtype="fp16") for table in every])
    yield Case([Table("column_wise", sizes=[[50, 4], [50, 12]]), Table("table_wise", dim=8)])
    # Training routes ids by equal blocks, and counts those beyond a shard's end as its row 0.
    yield Case([Table("row_wise", sizes=[[20, 16], [10, 16], [5, 16], [15, 16]])])


def sharding_of(table, number, host_size):
    whole = torch.empty(table.rows, table.dim, device="meta")
    sizes, offsets = calculate_shard_sizes_and_offsets(
        whole, RANKS, host_size, table.sharding, col_wise_shard_dim=8
    )
    if table.sizes:
        sizes = table.sizes
        steps = np.array(sizes) * (np.array(sizes[0]) < whole.shape)
        offsets = (steps.cumsum(0) - steps).tolist()
    host = number * host_size % RANKS
    first = {"table_wise": number, "column_wise": number, "row_wise": 0, "data_parallel": 0}
    span = host_size if table.sharding == "table_column_wise" else RANKS
    ranks = [(first.get(table.sharding, host) + i % span) % RANKS for i in range(len(sizes))]
    if table.sharding == "data_parallel":
        return ParameterSharding(table.sharding, "dense", ranks)
    shards = [
        ShardMetadata(offset, size, f"rank:{rank}/cpu")
        for offset, size, rank in zip(offsets, sizes, ranks, strict=True)
    ]
    return ParameterSharding(table.sharding, "fused", ranks, EnumerableShardingSpec(shards))


def plan_of(case, host_size):
    modules = collections.defaultdict(EmbeddingModuleShardingPlan)
    for t, table in enumerate(case.tables):
        modules[f"sparse.{table.module}"][f"t{t}"] = sharding_of(table, t, host_size)
    return ShardingPlan(dict(modules))


def keys_of(case, t):
    return [f"t{t}f{f}" for f in range(case.tables[t].features)]


def bags_of(case):
    """Gives each feature's bags in the global batch."""
    draw = np.random.default_rng(0)
    return {
        key: [draw.integers(table.rows, size=n) for n in draw.integers(5, size=SAMPLES)]
        for t, table in enumerate(case.tables)
        for key in keys_of(case, t)
    }


class Counter(TorchDispatchMode):
    """Adds up the larger buffer of each collective, under the name of the current `stage`."""

    def __init__(self):
        super().__init__()
        self.stage = None
        self.bytes = collections.Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "c10d" in func.namespace:
            buffers = [leaf.nbytes for leaf in tree_leaves(args) if torch.is_tensor(leaf)]
            stage = "all_reduce" if "allreduce" in func.__name__ else self.stage
            # An all-to-all's second buffer is what the rank sends.
            self.bytes[stage] += buffers[1] if "alltoall" in func.__name__ else max(buffers)
        return func(*args, **(kwargs or {}))


class Model(torch.nn.Module):
    def __init__(self, case):
        super().__init__()
        configs = collections.defaultdict(list)
        for t, table in enumerate(case.tables):
            config = torchrec.EmbeddingBagConfig if table.pooled else torchrec.EmbeddingConfig
            data_type = torchrec.DataType[table.dtype.upper()]
            configs[table.module].append(
                config(table.rows, table.dim, f"t{t}", data_type, keys_of(case, t))
            )
        meta = torch.device("meta")
        self.sparse = torch.nn.ModuleDict()
        for name, own in configs.items():
            self.sparse[name] = (
                torchrec.EmbeddingCollection(own, meta)
                if name == "sequences"
                else torchrec.EmbeddingBagCollection(own, name == "weighted", meta)
            )
        self.dense = torch.nn.Parameter(torch.ones(DENSE_PARAMETERS))

    def forward(self, batches, counter):
        total = 0
        for name, module in self.sparse.items():
            context = module.create_context()
            counter.stage = "exchange_sizes"
            sizes = module.input_dist(context, batches[name])
            counter.stage = "exchange_ids"
            ids = sizes.wait().wait()
            counter.stage = "exchange_output"
            output = module.compute_and_output_dist(context, ids).wait()
            for part in output.values() if isinstance(output, dict) else [output]:
                total += part.values().square().sum()
        counter.stage = "exchange_gradients"
        return total * self.dense.sum()


def torchrec_bytes(rank, case, host_size):
    """Gives one rank's bytes in a step."""
    types = [CommType(name) for name in case.comm_dtype.split(",")]
    # The codecs are those of a job on GPUs. For CPUs, TorchRec would replace bf16 by fp16.
    codecs = get_qcomm_codecs_registry(QCommsConfig(*types), device=torch.device("cuda"))
    model = DistributedModelParallel(
        Model(case),
        device=torch.device("cpu"),
        plan=plan_of(case, host_size),
        sharders=[
            sharder(qcomm_codecs_registry=codecs)
            for sharder in (EmbeddingBagCollectionSharder, EmbeddingCollectionSharder)
        ],
    )
    features, share = bags_of(case), SAMPLES // RANKS
    bags = [bag for feature in features.values() for bag in feature[rank * share :][:share]]
    ids = torch.from_numpy(np.concatenate(bags))
    lengths = torch.tensor([len(bag) for bag in bags], dtype=torch.int32)
    batches = {
        name: torchrec.KeyedJaggedTensor(
            list(features), ids, torch.ones(len(ids)) if name == "weighted" else None, lengths
        )
        for name in model.module.sparse
    }
    # DistributedDataParallel settles its buckets in the first steps, with collectives of its own.
    for _ in range(3):
        model(batches, Counter()).backward()
    with Counter() as counter:
        model(batches, counter).backward()
    return counter.bytes


def embsim_bytes(folder, case, host_size):
    bags = [bag for feature in bags_of(case).values() for bag in feature]
    lengths = np.array([len(bag) for bag in bags]).reshape(-1, SAMPLES)
    has_weights = any(table.weighted for table in case.tables)
    weights = {"weights": np.ones(lengths.sum(), np.float32)} if has_weights else {}
    np.savez(folder / "ids.npz", indices=np.concatenate(bags), lengths=lengths, **weights)
    columns = map(str, itertools.count(1))
    (folder / "tables.toml").write_text(
        "".join(
            f"[[table]]\nname='t{t}'\nrows={table.rows}\ndim={table.dim}\ndtype='{table.dtype}'\n"
            f"pooling='{'sum' if table.pooled else 'none'}'\n"
            f"weighted={json.dumps(table.weighted)}\n"
            f"columns={[next(columns) for _ in range(table.features)]}\n"
            for t, table in enumerate(case.tables)
        )
    )
    (folder / "plan.json").write_text(json.dumps(plan_of(case, host_size)._serialize()))
    return embsim(
        *("pipeline", folder / "ids.npz", "--tables", folder / "tables.toml"),
        *("--plan", folder / "plan.json", "--ranks", RANKS, "--ranks-per-host", host_size),
        *("--comm-dtype", case.comm_dtype, "--dense-parameters", DENSE_PARAMETERS),
        *("--schedule", "base", "--steps", 4, "--dense-us", "1,1"),
    )["collective_bytes"]


def allow_flat_fp8():
    """TorchRec quantises flat tensors, but FBGEMM's fp8 kernels for CPUs only take matrices."""

    def on_a_row(convert):
        return lambda values, *form: convert(values.reshape(1, -1), *form).view(values.shape)

    for name in ("fp32_to_hfp8_with_clamp", "hfp8_to_fp32"):
        setattr(quantize_comm, name, on_a_row(getattr(quantize_comm, name)))


def main():
    allow_flat_fp8()
    every = list(cases())
    on_hosts = [case for case in every if case.tables[-1].sharding in HOST_TYPES]
    with tempfile.TemporaryDirectory() as folder:
        for host_size, chosen in ((2, every), (1, on_hosts), (RANKS, on_hosts)):
            for case, ranks in zip(
                chosen, on_ranks(host_size, torchrec_bytes, chosen), strict=True
            ):
                theirs = sum(ranks, collections.Counter())
                ours = collections.Counter(embsim_bytes(Path(folder), case, host_size))
                assert ours == theirs, (case, host_size, ours, theirs)
            print(f"{len(chosen)} cases agree with {host_size} ranks to a host")


if __name__ == "__main__":
    main()

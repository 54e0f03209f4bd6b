"""One rank of TorchRec's DLRM on the CPU, with fused tables, which trains an epoch when asked."""

import os
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.datasets.utils import Batch
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.models.dlrm import DLRM, DLRMTrain
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward
from torchrec.optim.optimizers import in_backward_optimizer_filter

TABLES, ROWS, DENSE, BATCH_SIZE, STEPS = 26, 100_000, 13, 2048, 30
LEARNING_RATE = 0.02
NAMES = [f"C{table + 1}" for table in range(TABLES)]


@dataclass
class Model:
    dim: int
    bottom: list[int]
    top: list[int]


def read_batches(folder: Path, rank: int, ranks: int) -> list[Any]:
    """The batches are collated beforehand, which embsim does within its time."""
    ids, dense, labels = (
        torch.from_numpy(np.load(folder / f"day_{part}.npy"))[rank::ranks].chunk(STEPS)
        for part in ("sparse", "dense", "labels")
    )
    lengths = torch.ones(ids[0].numel(), dtype=torch.int32)
    return [
        Batch(
            dense[step].log1p(),
            KeyedJaggedTensor(NAMES, ids[step].T.flatten(), lengths=lengths),
            labels[step].flatten(),
        )
        for step in range(STEPS)
    ]


def make_pipeline(model: Model, ranks: int) -> Any:
    cpu = torch.device("cpu")
    configs = [EmbeddingBagConfig(ROWS, model.dim, name, feature_names=[name]) for name in NAMES]
    tables = EmbeddingBagCollection(configs, device=torch.device("meta"))
    apply_optimizer_in_backward(torch.optim.Adagrad, tables.parameters(), {"lr": LEARNING_RATE})
    whole = DLRMTrain(DLRM(tables, DENSE, [*model.bottom, model.dim], [*model.top, 1], cpu))
    fused = ParameterConstraints(sharding_types=["table_wise"], compute_kernels=["fused"])
    planner = EmbeddingShardingPlanner(
        Topology(ranks, "cpu"), BATCH_SIZE // ranks, constraints=dict.fromkeys(NAMES, fused)
    )
    sharders = [EmbeddingBagCollectionSharder()]
    plan = planner.collective_plan(whole, sharders, dist.GroupMember.WORLD)
    sharded = DistributedModelParallel(whole, device=cpu, plan=plan, sharders=sharders)
    dense = [tensor for _, tensor in in_backward_optimizer_filter(sharded.named_parameters())]
    return TrainPipelineSparseDist(sharded, torch.optim.Adagrad(dense, LEARNING_RATE), cpu)


def serve(
    asker: Connection, folder: Path, model: Model, rank: int, ranks: int, threads: int, meeting: str
) -> None:
    """Says when it is ready, and then answers each True with an epoch's seconds."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(threads)
    dist.init_process_group("gloo", f"file://{meeting}/store", rank=rank, world_size=ranks)
    batches = read_batches(folder, rank, ranks)
    pipeline = make_pipeline(model, ranks)
    asker.send(None)
    while asker.recv():
        start = time.perf_counter()
        epoch = iter(list(batches))
        for _ in batches:
            pipeline.progress(epoch)
        asker.send(time.perf_counter() - start)
    dist.destroy_process_group()

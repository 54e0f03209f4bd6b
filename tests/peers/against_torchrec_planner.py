"""Plans some jobs with TorchRec's planner and with `plan`, and prints both plans' steps twice.

One pair of times is from embsim's simulator, and the other from TorchRec's own cost model. Neither
is measured. The batches are small unless you pass --full. --only NAME runs the jobs whose names
contain NAME.
"""

import dataclasses
import json
import logging
import statistics
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import torchrec
from program import embsim
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.enumerators import EmbeddingEnumerator
from torchrec.distributed.planner.perf_models import NoopPerfModel
from torchrec.distributed.planner.types import Shard
from torchrec.distributed.sharding_plan import construct_module_sharding_plan
from torchrec.optim.rowwise_adagrad import RowWiseAdagrad

# The options of `trace generate` for each model, and its global batch in a full run.
MODELS = {
    "dlrm-v2": ("--preset mlperf-dlrm-v2", 65536),
    "dlrm-v2 narrow": ("--preset mlperf-dlrm-v2 --dim 32", 32768),
    "60 small": ("--tables 60 --rows 200000 --dim 64 --pooling 3", 16384),
    "6 wide": ("--tables 6 --rows 20000000 --dim 256 --pooling 40", 8192),
}


@dataclasses.dataclass
class Job:
    model: str
    hardware: str
    hbm_gib: int
    ranks: int
    ranks_per_host: int

    def __str__(self):
        return f"{self.model} on {self.hardware}x{self.ranks}"


JOBS = [
    Job("dlrm-v2", "a100", 40, 2, 2),
    Job("dlrm-v2", "a100", 40, 4, 4),
    Job("dlrm-v2", "a100", 40, 8, 8),
    Job("dlrm-v2", "h100", 80, 16, 8),
    Job("dlrm-v2 narrow", "a100", 40, 8, 4),
    Job("60 small", "h100", 80, 16, 8),
    Job("6 wide", "a100", 40, 4, 4),
    Job("6 wide", "h100", 80, 32, 8),
]


def torchrec_step_us(plan, model, topology, local_batch, pooling_factors):
    """Gives TorchRec's estimate of any plan of an `EmbeddingBagCollection`.

    That is the sum of the slowest rank's kernels and collectives for embeddings, with no overlap.
    It leaves out the dense model, and the exchange of ids.
    """
    constraints = {
        name: ParameterConstraints(
            [table.sharding_type],
            [table.compute_kernel],
            pooling_factors=pooling_factors[name],
            cache_params=table.cache_params,
            key_value_params=table.key_value_params,
        )
        for name, table in plan.items()
    }
    enumerator = EmbeddingEnumerator(topology, local_batch, constraints)
    options = enumerator.enumerate(model, [EmbeddingBagCollectionSharder()])
    for option in options:
        table = plan[option.name]
        if spec := table.sharding_spec:
            option.shards = [Shard(shard.shard_sizes, shard.shard_offsets) for shard in spec.shards]
        for shard, rank in zip(option.shards, table.ranks, strict=True):
            shard.rank = rank
    enumerator.populate_estimates(options)
    return 1000 * NoopPerfModel(topology).rate(options)


def model_of(tables):
    configs = [
        torchrec.EmbeddingBagConfig(table["rows"], table["dim"], table["name"]) for table in tables
    ]
    model = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    _apply_optimizer_in_backward(RowWiseAdagrad, model.parameters(), {"lr": 0.01})
    return model


def topology_of(job):
    return Topology(
        job.ranks, "cuda", hbm_cap=job.hbm_gib << 30, local_world_size=job.ranks_per_host
    )


def torchrec_plan(model, topology, local_batch, pooling_factors):
    constraints = {
        name: ParameterConstraints(pooling_factors=own) for name, own in pooling_factors.items()
    }
    planner = EmbeddingShardingPlanner(topology, local_batch, stats=[], constraints=constraints)
    return planner.plan(model, [EmbeddingBagCollectionSharder()]).plan[""]


def compare(job, trace, global_batch):
    """Gives the simulated steps of TorchRec's plan and ours, and TorchRec's estimates of them."""
    machines = ["--hardware", job.hardware, "--hbm", f"{job.hbm_gib}GiB"]
    machines += ["--ranks", job.ranks, "--ranks-per-host", job.ranks_per_host]
    answer = embsim("plan", trace, *machines)
    model = model_of(answer["tables"])
    pooling_factors = {table["name"]: table["pooling_factors"] for table in answer["tables"]}
    setting = (model, topology_of(job), global_batch // job.ranks, pooling_factors)

    printed = {}
    exec(answer["fused_params"], printed)
    ours = construct_module_sharding_plan(
        model, printed["per_param_sharding"], None, job.ranks_per_host, job.ranks, "cuda"
    )
    theirs = torchrec_plan(*setting)
    saved = trace.with_suffix(".json")
    saved.write_text(json.dumps(theirs._serialize()))
    simulated = embsim("pipeline", trace, *machines, "--plan", saved, "--schedule", "sparse-dist")
    estimates = [torchrec_step_us(plan, *setting) for plan in (theirs, ours)]
    return [simulated["results"][0]["step_us"], answer["step_us"]], estimates


def main():
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    is_full = "--full" in sys.argv
    only = sys.argv[sys.argv.index("--only") + 1] if "--only" in sys.argv else ""
    print(f"{'':28}{'embsim: step in ms':>30}{'TorchRec: embeddings in ms':>30}")
    print(f"{'job':28}" + f"{'TorchRec':>10}{'embsim':>10}{'ratio':>10}" * 2)
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for job in (job for job in JOBS if only in str(job)):
            shape, batch = MODELS[job.model]
            batch, batches = (batch, 20) if is_full else (batch // 32, 4)
            if not (trace := Path(folder, job.model + ".h5")).exists():
                size = ["--batch-size", batch, "--batches", batches]
                embsim("trace", "generate", "-o", trace, *shape.split(), *size, "--zipf", 1.05)
            pairs = compare(job, trace, batch)
            cells = (f"{a / 1000:10.2f}{b / 1000:10.2f}{b / a:10.2f}" for a, b in pairs)
            print(f"{job!s:28}" + "".join(cells), flush=True)
            ratios.append([ours / theirs for theirs, ours in pairs])
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"{'geometric mean':28}" + "".join(f"{mean:30.2f}" for mean in means))
    assert all(simulated <= 1 for simulated, _ in ratios), "TorchRec's plan simulates faster"


if __name__ == "__main__":
    main()

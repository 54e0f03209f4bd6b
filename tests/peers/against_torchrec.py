"""Hands `curve` and `plan` to the `torchrec` wheel's planner, and compares the TBEs that result."""

import json
import random
import tempfile
from pathlib import Path

import torch
import torchrec
from program import embsim
from torchrec.distributed.embedding_sharding import group_tables
from torchrec.distributed.embedding_types import EmbeddingComputeKernel, ShardedEmbeddingTable
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.proposers import EmbeddingOffloadScaleupProposer
from torchrec.distributed.planner.shard_estimators import EmbeddingOffloadStats
from torchrec.distributed.sharding_plan import construct_module_sharding_plan
from torchrec.distributed.types import CacheParams
from torchrec.modules.embedding_configs import DataType, PoolingType

ROWS = 2_000_000


def model_of(names):
    configs = [
        torchrec.EmbeddingBagConfig(
            name=name, num_embeddings=ROWS, embedding_dim=128, feature_names=[name]
        )
        for name in names
    ]
    return torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))


def torchrec_plan(constraints, hbm, fused_params=None, proposer=None):
    model = model_of(constraints)
    topology = Topology(world_size=2, compute_device="cuda", hbm_cap=hbm)
    planner = EmbeddingShardingPlanner(topology, constraints=constraints, proposer=proposer)
    return planner.plan(model, [EmbeddingBagCollectionSharder(fused_params=fused_params)]).plan[""]


def curves_give_a_plan(trace):
    constraints = {}
    for table in embsim("curve", trace, "--load-factor", "0.005,0.01,0.1")["tables"]:
        counts = torch.tensor(table["mrc_hist_counts"])
        stats = EmbeddingOffloadStats(
            table["cacheability"], table["expected_lookups"], counts, table["height"]
        )
        for point in table["points"]:
            rate = stats.expected_miss_rate(point["load_factor"])
            assert abs(rate - point["steady_distinct_miss_rate"]) < 1e-4, (rate, point)
        constraints[table["name"]] = ParameterConstraints(
            compute_kernels=["fused_uvm_caching"],
            sharding_types=["table_wise"],
            cache_params=CacheParams(load_factor=0.005, stats=stats, prefetch_pipeline=True),
        )
    plan = torchrec_plan(constraints, 1 << 29, proposer=EmbeddingOffloadScaleupProposer())
    factors = [plan[name].cache_params.load_factor for name in constraints]
    print("TorchRec's load factors:", factors)
    assert all(factor > 0.005 for factor in factors)


def our_plan_can_be_pasted(trace, sharding):
    ours = embsim("plan", trace, "--budget", "1200MiB", "--ranks", 2, "--sharding", sharding)
    pasted = {}
    exec(ours["fused_params"], pasted)
    plan = torchrec_plan(pasted["constraints"], 8 << 30, pasted["fused_params"])
    kept = construct_module_sharding_plan(
        model_of(plan), pasted["per_param_sharding"], world_size=2, local_size=2, device_type="cuda"
    )
    assert any(table["placement"] == "cached" for table in ours["tables"])
    for table in ours["tables"]:
        theirs = plan[table["name"]]
        assert kept[table["name"]].ranks == table["ranks"]
        assert kept[table["name"]].compute_kernel == theirs.compute_kernel
        assert len(theirs.ranks) == len(table["ranks"])
        assert (theirs.compute_kernel == "fused") == (table["placement"] == "device")
        if table["placement"] == "cached":
            assert theirs.cache_params.load_factor == table["cache_load_factor"]


def tbes_are_grouped_alike(folder, seed):
    """Compares the sets of all caches, which follow from the groups and their merged factors."""
    draw = random.Random(seed)
    prefetch, apart = draw.random() < 0.5, draw.random() < 0.2
    specs, entries, theirs = [], [], []
    for t in range(8):
        rows, dim, factor = draw.randint(100, 99_999), draw.choice([4, 8]), draw.uniform(0.01, 1)
        dtype, pooling = draw.choice(["fp32", "fp16"]), draw.choice(["sum", "mean"])
        specs.append(
            f"[[table]]\nname='{t + 1}'\nrows={rows}\ndim={dim}\n"
            f"dtype='{dtype}'\npooling='{pooling}'"
        )
        entries.append(f"[[table]]\nname='{t + 1}'\nload_factor={factor!r}")
        params = {
            "cache_load_factor": factor,
            "prefetch_pipeline": prefetch,
            "use_one_tbe_per_table": apart,
        }
        theirs.append(
            ShardedEmbeddingTable(
                name=str(t),
                num_embeddings=rows,
                embedding_dim=dim,
                local_rows=rows,
                local_cols=dim,
                data_type=DataType[dtype.upper()],
                pooling=PoolingType[pooling.upper()],
                compute_kernel=EmbeddingComputeKernel.FUSED_UVM_CACHING,
                fused_params=params,
            )
        )
    (folder / "tables.toml").write_text("\n".join(specs))
    (folder / "plan.toml").write_text(
        "\n".join([f"one_tbe_per_table={json.dumps(apart)}", *entries])
    )
    (folder / "ids.csv").write_text("5,5,5,5,5,5,5,5\n")
    ours = embsim(
        "replay",
        folder / "ids.csv",
        "--tables",
        folder / "tables.toml",
        "--sharding",
        folder / "plan.toml",
        "--prefetch-depth",
        int(prefetch),
    )
    groups = group_tables([theirs])[0]
    lines = [
        int(sum(t.local_rows for t in g.embedding_tables) * g.fused_params["cache_load_factor"])
        for g in groups
    ]
    assert ours["caches"] == len(groups)
    assert ours["results"][0]["cache_sets"] == sum(max(1, -(-count // 32)) for count in lines)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trace = folder / "t.h5"
        embsim(
            "trace",
            "generate",
            "-o",
            trace,
            "--tables",
            3,
            "--rows",
            ROWS,
            "--zipf",
            1.05,
            "--batches",
            40,
        )
        curves_give_a_plan(trace)
        # Only with many ids in a batch is a cache faster than reading the host's rows.
        busy = ["--zipf", 1.2, "--batch-size", 8192, "--pooling", 40, "--batches", 8]
        embsim("trace", "generate", "-o", trace, "--tables", 3, "--rows", ROWS, *busy)
        for sharding in ("tw", "rw", "cw"):
            our_plan_can_be_pasted(trace, sharding)
        for seed in range(40):
            tbes_are_grouped_alike(folder, seed)


if __name__ == "__main__":
    main()

import pathlib
import re
import subprocess
import sys
import warnings

import pytest
import torch
import torchrec
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torchrec import KeyedJaggedTensor
from torchrec.distributed import embedding, embeddingbag, planner
from torchrec.modules import mc_embedding_modules, mc_modules

import embsim


def plan_by_curves(model, batches):
    """The manual's recipe, from TorchRec to a plan."""
    with embsim.Recorder("ids.h5", model.embedding_bag_configs()) as recorder:
        for batch in batches:
            recorder.record(batch)
    constraints = embsim.curve("ids.h5").constraints()
    proposers = planner.proposers
    proposer = [proposers.GreedyProposer(), proposers.EmbeddingOffloadScaleupProposer()]
    topology = planner.Topology(world_size=1, compute_device="cuda")
    chooser = planner.EmbeddingShardingPlanner(topology, constraints=constraints, proposer=proposer)
    return chooser.plan(model, [embeddingbag.EmbeddingBagCollectionSharder()])


def test_a_recorded_job_gives_a_plan_that_follows_the_curves():
    rows = 4_000_000
    configs = [
        torchrec.EmbeddingBagConfig(
            name=key, num_embeddings=rows, embedding_dim=2048, feature_names=[key]
        )
        for key in ("narrow", "wide")
    ]
    torch.manual_seed(0)
    batches = [
        KeyedJaggedTensor(
            ["narrow", "wide"],
            torch.cat([torch.randint(1000, [50_000]), torch.randint(rows // 4, [50_000])]),
            lengths=torch.full([1000], 100),
        )
        for _ in range(60)
    ]
    model = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))

    (plan,) = plan_by_curves(model, batches).plan.values()
    assert {plan[key].compute_kernel for key in plan} == {"fused_uvm_caching"}
    narrow, wide = (plan[key].cache_params for key in ("narrow", "wide"))
    assert wide.load_factor > 2 * narrow.load_factor
    for table in embsim.curve("ids.h5", load_factor=0.01)["tables"]:
        said = plan[table["name"]].cache_params.stats.expected_miss_rate(0.01)
        assert said == pytest.approx(table["points"][0]["steady_distinct_miss_rate"], abs=0.005)

    model = torchrec.EmbeddingBagCollection(
        [bag_config(key, rows) for key in ("narrow", "wide")], device=torch.device("meta")
    )
    (plan,) = plan_by_curves(model, batches).plan.values()
    assert {plan[key].compute_kernel for key in plan} == {"fused"}


def bag_config(name, rows, **more):
    return torchrec.EmbeddingBagConfig(
        name=name, num_embeddings=rows, embedding_dim=128, feature_names=[name], **more
    )


def kernels_by_default_planner(configs, constraints):
    model = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    topology = planner.Topology(world_size=4, compute_device="cuda")
    chooser = planner.EmbeddingShardingPlanner(topology, constraints=constraints)
    (plan,) = chooser.plan(model, [embeddingbag.EmbeddingBagCollectionSharder()]).plan.values()
    return {name: table.compute_kernel for name, table in plan.items()}


JOB = """
import itertools, os, signal, sys, torch, torchrec
from torch import distributed

rows = {"small": 1000, "large": 5_000_000, "huge": 400_000_000}
configs = [
    torchrec.EmbeddingBagConfig(name=k, num_embeddings=n, embedding_dim=128, feature_names=[k])
    for k, n in rows.items()
]
model = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))

def batch_of(step, ranks):
    def ids(rank, height):
        generator = torch.Generator().manual_seed(step * 4 + rank)
        return (torch.rand(16 * 20, generator=generator) ** 8 * (height - 64)).long()
    values = torch.cat([ids(rank, height) for height in rows.values() for rank in ranks])
    return torchrec.KeyedJaggedTensor(list(rows), values, lengths=torch.full([48 * len(ranks)], 20))

def until_killed():
    for step in itertools.count():
        distributed.barrier()
        if step == 50 and distributed.get_rank() == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        yield batch_of(step, [distributed.get_rank()])
"""

RECORDING = """
import embsim

distributed.init_process_group("gloo")
with embsim.Recorder("ids.h5", model.embedding_bag_configs()) as recorder:
    for batch in until_killed():
        recorder.record(batch)
"""


def test_a_recording_outlives_a_killed_job_of_four_ranks():
    pathlib.Path("job.py").write_text(JOB + RECORDING)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=4"]
    here = ["--rdzv-backend=c10d", "--rdzv-endpoint=localhost:0", "--local-addr=localhost"]
    assert subprocess.run([*torchrun, *here, "job.py"], timeout=600).returncode != 0

    names = {}
    exec(JOB, names)
    with warnings.catch_warnings(action="ignore", category=embsim.Caution):  # Of a last part.
        embsim.replay("ids.h5", load_factor=[0.05, 0.1, 0.2]).plot()
        constraints = embsim.curve("ids.h5").constraints()
        killed = embsim.replay("ids.h5", ranks=4, explain=True)
    with embsim.Recorder("whole.h5", names["model"]) as recorder:
        for step in range(50):
            recorder.record(names["batch_of"](step, range(4)))
    assert killed == embsim.replay("whole.h5", ranks=4, explain=True)

    assert constraints["large"].pooling_factors == [20]
    kernels = kernels_by_default_planner(names["configs"], constraints)
    assert kernels["huge"] == "fused_uvm_caching"
    assert {kernels["small"], kernels["large"]} <= {"fused", "dense"}


def test_the_recorder_keeps_what_the_configs_say():
    kinds = ("INT8", "INT4", "NFP8")
    configs = [bag_config(kind, 9, data_type=torchrec.DataType[kind]) for kind in kinds]
    configs.append(bag_config("keyed", 2**50, use_virtual_table=True, total_num_buckets=8))
    ids = torch.tensor([1, 2, 3, 2**49])
    with embsim.Recorder("t.h5", configs) as recorder:
        recorder.record(KeyedJaggedTensor([*kinds, "keyed"], ids, lengths=torch.ones_like(ids)))
    *quantised, keyed = embsim.trace_stats("t.h5")["tables"]
    assert [table["dtype"] for table in quantised] == ["int8", "int4", "nfp8"]
    assert [keyed[key] for key in ("module", "rows", "buckets")] == ["kv", 2**50, 8]


def test_torchrec_plans_a_virtual_table_within_embsims_budget():
    config = torchrec.EmbeddingConfig(
        name="a",
        num_embeddings=2**50,
        embedding_dim=128,
        feature_names=["a"],
        use_virtual_table=True,
        total_num_buckets=8,
    )
    model = torchrec.EmbeddingCollection([config], device=torch.device("meta"))
    with embsim.Recorder("t.h5", model) as recorder:
        ids = torch.arange(1000) * 2**40
        recorder.record(KeyedJaggedTensor(["a"], ids, lengths=torch.full([100], 10)))
    topology = planner.Topology(world_size=4, compute_device="cuda")
    planned = embsim.plan("t.h5", "1GiB", ranks=4)
    for answer in (planned, embsim.curve("t.h5", ranks=4)):
        chooser = planner.EmbeddingShardingPlanner(topology, constraints=answer.constraints())
        (plan,) = chooser.plan(model, [embedding.EmbeddingCollectionSharder()]).plan.values()
        assert (plan["a"].compute_kernel, plan["a"].sharding_type) == (
            "dram_virtual_table",
            "row_wise",
        )


def test_the_recorder_finds_managed_collision_in_a_model():
    device = torch.device("cpu")
    remapper = mc_modules.MCHManagedCollisionModule(
        zch_size=8,
        device=device,
        eviction_policy=mc_modules.LFU_EvictionPolicy(),
        eviction_interval=1,
    )
    configs = [bag_config("a", 8)]
    model = mc_embedding_modules.ManagedCollisionEmbeddingBagCollection(
        torchrec.EmbeddingBagCollection(configs, device=device),
        mc_modules.ManagedCollisionCollection({"a": remapper}, configs),
    )
    with embsim.Recorder("t.h5", model) as recorder:
        ids = torch.tensor([3, 11, 2**60])
        recorder.record(KeyedJaggedTensor(["a"], ids, lengths=torch.tensor([3])))
    (table,) = embsim.trace_stats("t.h5")["tables"]
    assert (table["module"], table["distinct_ids"], table["out_of_range"]) == ("mch", 3, 0)


def test_a_plan_converts_to_what_it_prints():
    embsim.generate_trace("t.h5", tables=1, rows=100_000, pooling=200, zipf=1.2)
    plan = embsim.plan("t.h5", "10MiB", ranks=2, sharding="cw", prefetch_pipeline=True)
    names = {}
    snippet = re.search(
        r"^ *from torchrec.distributed.planner.*?constraints = .*?^ *}", repr(plan), re.S | re.M
    )
    exec("\n".join(line.strip() for line in snippet[0].splitlines()), names)
    assert plan.cache_params()
    assert plan.constraints() == names["constraints"]
    assert names["fused_params"].pop("optimizer").value == plan["optimizer"]
    assert plan.fused_params() == names["fused_params"]


def test_the_sharders_get_the_planned_optimizer():
    embsim.generate_trace("t.h5", tables=1, rows=1000, batches=4, batch_size=64)
    plan = embsim.plan("t.h5", optimizer=EmbOptimType.ADAM)
    assert plan["optimizer"] == "adam"
    for sharder in plan.sharders()[:2]:
        assert sharder.fused_params["optimizer"] is EmbOptimType.ADAM
    own, *_ = plan.sharders(optimizer=EmbOptimType.LAMB)
    assert own.fused_params["optimizer"] is EmbOptimType.LAMB


def test_the_recorder_takes_an_unweighted_and_a_weighted_collection():
    model = torch.nn.ModuleList(
        torchrec.EmbeddingBagCollection([bag_config(key, 9)], is_weighted=key == "b")
        for key in "ab"
    )
    ids, lengths = torch.tensor([1, 2]), torch.tensor([1, 1])
    plain = KeyedJaggedTensor(["a"], ids, lengths=lengths)
    weighted = KeyedJaggedTensor(["b"], ids, weights=torch.tensor([0.5, 2]), lengths=lengths)
    with embsim.Recorder("t.h5", model, strict=True) as recorder:
        recorder.record([weighted, plain])
    trace = embsim.Trace("t.h5")
    assert [table["weighted"] for table in trace.tables] == [False, True]
    assert list(trace[0].per_sample_weights) == [1, 1, 0.5, 2]


def test_the_recorder_takes_deduplicated_batches_and_configs(bags_in):
    batch = KeyedJaggedTensor(
        ["a", "b"],
        torch.tensor([1, 2, 3, 4]),
        weights=torch.tensor([1, 2, 3, 4], dtype=torch.float16),
        lengths=torch.tensor([2, 1, 1], dtype=torch.int32),
        stride_per_key_per_rank=[[1], [2]],
        inverse_indices=(["b", "a"], torch.tensor([[0, 1, 1], [0, 0, 0]])),
    )
    config = torchrec.EmbeddingBagConfig(
        name="t",
        num_embeddings=10,
        embedding_dim=8,
        feature_names=["b", "a"],
        data_type=torchrec.DataType.FP16,
        pooling=torchrec.PoolingType.MEAN,
    )
    with embsim.Recorder("t.h5", [config]) as recorder:
        recorder.record(batch, labels=torch.tensor([0, 1, 1]))
    trace = embsim.Trace("t.h5")
    assert bags_in(trace) == {"b": [[3], [4]], "a": [[1, 2]]}
    assert (trace.samples, trace[0].per_sample_weights.tolist()) == (3, [3, 4, 1, 2])
    assert [trace.tables[0][key] for key in ("dim", "dtype", "pooling")] == [8, "fp16", "mean"]
    assert embsim.Batch.of(batch).inverse_indices.tolist() == [[0, 0, 0], [0, 1, 1]]


def test_a_keyed_jagged_tensor_is_looked_up_as_torchrec_does():
    configs = [
        torchrec.EmbeddingBagConfig(
            name=key, num_embeddings=9, embedding_dim=4, feature_names=[key]
        )
        for key in "ab"
    ]
    model = torchrec.EmbeddingBagCollection(configs)
    batch = KeyedJaggedTensor(["a", "b"], torch.arange(5), lengths=torch.tensor([2, 0, 1, 2]))
    output = embsim.ops.tbe_forward([bag.weight for bag in model.embedding_bags.values()], batch)
    assert output == pytest.approx(model(batch).values().detach().numpy())

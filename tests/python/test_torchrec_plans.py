"""Plans on their way from TorchRec to embsim, and back."""

import dataclasses
import pathlib
import sys
import warnings

import pytest
import torch
import torchrec
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torchrec.distributed import DistributedModelParallel, planner, sharding_plan, types, utils
from torchrec.modules import mc_embedding_modules, mc_modules

import embsim

sys.path.append(str(pathlib.Path(__file__).parents[1] / "peers"))
from gloo_ranks import RANKS, on_ranks

META, CPU = torch.device("meta"), torch.device("cpu")
POOLED = ["tw", "rw", "cw", "dp", "twrw", "twcw", "grid"]
# One table for each sharding type, in the words of a plan file.
SHARDS = {
    "tw": {"ranks": [3]},
    "cw": {"ranks": [2, 0], "column_sizes": [4, 12]},
    "twrw": {"ranks": [2, 3]},
    "twcw": {"ranks": [1, 0]},
    "grid": {"ranks": [2, 3, 0, 1]},
    "unpooled_cw": {"ranks": [1, 1, 3, 0]},
}
SIMULATED = {"schedule": "sparse-dist", "steps": 4, "dense_us": [10, 20]}


def bags(names, rows=50, device=META, dim=16, **more):
    configs = [torchrec.EmbeddingBagConfig(rows, dim, name, **more) for name in names]
    return torchrec.EmbeddingBagCollection(configs, device=device)


class Model(torch.nn.Module):
    """Has each kind of embedding module, at different depths."""

    def __init__(self, device=META):
        super().__init__()
        self.bags = bags(POOLED, device=device)
        names = ["unpooled_tw", "unpooled_rw", "unpooled_cw"]
        configs = [torchrec.EmbeddingConfig(50, 16, name) for name in names]
        mapped = bags(["mapped_rw"], 64, device)
        remapper = mc_modules.MCHManagedCollisionModule(
            64, device, mc_modules.LFU_EvictionPolicy(), eviction_interval=1
        )
        maps = mc_modules.ManagedCollisionCollection(
            {"mapped_rw": remapper}, mapped.embedding_bag_configs()
        )
        self.inner = torch.nn.Module()
        self.inner.sequences = torchrec.EmbeddingCollection(configs, device)
        self.inner.mapped = mc_embedding_modules.ManagedCollisionEmbeddingBagCollection(
            mapped, maps
        )
        self.keys = [*POOLED, *names, "mapped_rw"]

    def forward(self, batch):
        self.inner.mapped(batch)[0].values()
        sequences = {key: part.values() for key, part in self.inner.sequences(batch).items()}
        return self.bags(batch).to_dict() | sequences


def batch_of(keys, seed=0, rows=50):
    ids = torch.randint(rows, [len(keys) * 24], generator=torch.Generator().manual_seed(seed))
    return torchrec.KeyedJaggedTensor(keys, ids, lengths=torch.full([len(keys) * 8], 3))


def record(model, keys, rows=50):
    with embsim.Recorder("ids.h5", model) as recorder:
        for step in range(4):
            recorder.record(batch_of(keys, step, rows))
    return "ids.h5"


def step_of(**options):
    return embsim.pipeline("ids.h5", **SIMULATED | options)["results"][0]["step_us"]


@pytest.fixture(autouse=True)
def _without_cautions():
    with warnings.catch_warnings(action="ignore", category=embsim.Caution):
        yield


@pytest.fixture
def planned():
    """A plan of `Model` with every sharding type."""
    keys = Model().keys
    tables = [{"name": k, "sharding": k.split("_")[-1], **SHARDS.get(k, {})} for k in keys]
    given = {"ranks": RANKS, "ranks_per_host": 2, "table": tables}
    return embsim.plan(record(Model(), keys), sharding=given, **SIMULATED)


def run_sharded(rank, plan, host_size):
    torch.manual_seed(0)
    whole, model = Model(CPU), Model()
    # On CPUs, FBGEMM cannot reset row-wise Adagrad's state of the rows that a remapper evicts.
    sharders = plan.sharders(optimizer=EmbOptimType.EXACT_SGD)
    sharded = DistributedModelParallel(
        model, device=CPU, plan=plan.sharding_plan(model, device="cpu"), sharders=sharders
    )
    for key, weights in whole.state_dict().items():
        own = sharded.state_dict()[key]
        if "mapped" in key:
            continue
        if not isinstance(own, ShardedTensor):
            own.copy_(weights)
            continue
        for shard in own.local_shards():
            (row, column), (height, width) = shard.metadata.shard_offsets, shard.tensor.shape
            shard.tensor.copy_(weights[row : row + height, column : column + width])
    batch = batch_of(whole.keys, rank)
    output, expected = sharded(batch), whole(batch)
    sum(part.sum() for part in output.values()).backward()
    return max(float((output[key] - expected[key]).abs().max()) for key in expected)


def test_distributed_model_parallel_runs_our_plan_with_the_unsharded_output(planned):
    (errors,) = on_ranks(2, run_sharded, [planned])
    assert max(errors) < 1e-6


def test_torchrec_misroutes_uneven_rows_and_plan_warns_of_that(planned):
    uneven = dict(planned, tables=[dict(table) for table in planned["tables"]])
    uneven["tables"][POOLED.index("rw")]["row_sizes"] = [20, 10, 5, 15]
    plan = embsim.plan("ids.h5", sharding=uneven, **SIMULATED)
    assert any("uneven blocks" in warning for warning in plan["warnings"])
    (errors,) = on_ranks(2, run_sharded, [plan])
    assert max(errors) > 0.01


def test_a_plan_survives_the_way_to_torchrec_and_back(planned):
    theirs = planned.sharding_plan(Model())
    assert list(theirs.plan) == ["bags", "inner.sequences", "inner.mapped"]
    places = [str(shard.placement) for shard in theirs.plan["bags"]["cw"].sharding_spec.shards]
    assert places == ["rank:2/cuda:0", "rank:0/cuda:0"]
    assert step_of(plan=theirs) == step_of(plan=planned) == planned["step_us"]
    again = embsim.plan("ids.h5", sharding=theirs, **SIMULATED)
    assert again.sharding_plan(Model()) == theirs


@pytest.mark.parametrize("rows", [1, 5, 50])
@pytest.mark.parametrize("how", POOLED)
def test_shards_are_cut_as_torchrec_cuts_them(how, rows):
    model = bags(["a"], rows)
    plan = embsim.plan(
        record(model, ["a"], rows), sharding=how, ranks=6, ranks_per_host=3, **SIMULATED
    )
    ours = plan.sharding_plan(model).plan[""]["a"]
    whole, width = torch.empty(rows, 16), plan["tables"][0]["shard_dim"]
    theirs = sharding_plan.calculate_shard_sizes_and_offsets(whole, 6, 3, ours.sharding_type, width)
    assert len(ours.ranks) == len(theirs[0])
    if how != "dp":
        shards = ours.sharding_spec.shards
        assert theirs == ([s.shard_sizes for s in shards], [s.shard_offsets for s in shards])
    # Sizes are kept only where they differ from the ones that embsim gives by default.
    (table,) = embsim.plan("ids.h5", sharding={"a": ours}, ranks=6, **SIMULATED)["tables"]
    assert (table["sharding"], table["row_sizes"], table["column_sizes"]) == (how, [], [])


def test_every_job_takes_a_torchrec_plan_with_its_caches():
    model = bags(["a", "b", "c"], 6400)
    record(model, ["a", "b", "c"], 6400)
    generators = {
        "a": sharding_plan.table_wise(0, compute_kernel="fused_uvm_caching"),
        "b": sharding_plan.table_wise(0, compute_kernel="fused_uvm"),
        "c": sharding_plan.data_parallel(),
    }
    plan = sharding_plan.construct_module_sharding_plan(model, generators, None, 1, 1, "cuda")
    plan["a"].cache_params = types.CacheParams(load_factor=0.05, prefetch_pipeline=True)
    assert embsim.replay("ids.h5", plan=plan)["results"][0]["cache_rows"] == 320
    resized = embsim.replay("ids.h5", sharding=plan, load_factor=0.1)
    assert resized["results"][0]["cache_rows"] == 640
    assert embsim.plan("ids.h5", sharding=plan, **SIMULATED)["prefetch_pipeline"]
    assert embsim.curve("ids.h5", plan=plan)["tables"]
    assert embsim.train("ids.h5", plan=plan, output="trained.h5")["loss"]
    tables = [{"name": name, "rows": 6400, "dim": 16} for name in "abc"]
    embsim.ShardedEmbedding(tables, plan=plan)
    with pytest.raises(embsim.Error, match="6400 x 16"):
        embsim.ShardedEmbedding([table | {"dim": 8} for table in tables], plan=plan)
    whole = {name: dataclasses.replace(plan["a"], cache_params=None) for name in "abc"}
    assert embsim.zch("ids.h5", plan=whole, slots=64)["results"]


def test_a_virtual_table_keeps_its_buckets_store_and_cache():
    model = bags(["a", "b"], 6 * 2**40, use_virtual_table=True, total_num_buckets=6)
    record(model, ["a", "b"], 6 * 2**40)
    plan = embsim.plan("ids.h5", "10MiB", ranks=4, **SIMULATED)
    theirs = plan.sharding_plan(model).plan[""]
    heights = [shard.shard_sizes[0] for shard in theirs["a"].sharding_spec.shards]
    assert heights == [2**41, 2**41, 2**40, 2**40]
    assert plan["bytes"] <= 10 * 2**20
    assert step_of(plan=theirs) == step_of(plan=plan) == plan["step_us"]

    for table in theirs.values():
        table.compute_kernel = "ssd_virtual_table"
        table.key_value_params = types.KeyValueParams(max_l1_cache_size=2)
    assert embsim.replay("ids.h5", plan=theirs)["results"][0]["cache_rows"] == 4 * 2**21 // 64
    kept = embsim.plan("ids.h5", "10MiB", sharding=theirs, **SIMULATED).sharding_plan(model)
    assert kept.plan[""]["a"].compute_kernel == "ssd_virtual_table"


@pytest.mark.parametrize(("virtual", "kernel"), [(True, "ssd_virtual_table"), (False, "key_value")])
def test_an_offloaded_table_takes_its_sizes_to_torchrec_and_back(virtual, kernel):
    model = bags(["a"], 2**32, use_virtual_table=virtual, total_num_buckets=4 if virtual else None)
    record(model, ["a"], 2**32)
    plan = embsim.plan("ids.h5", "10MiB", ranks=2, dram="5GiB", store="dram_ssd", **SIMULATED)
    theirs = plan.sharding_plan(model).plan[""]
    assert theirs["a"].compute_kernel == kernel
    params = utils.add_params_from_parameter_sharding({}, theirs["a"])
    assert params["l2_cache_size"] == plan["tables"][0]["l2_cache_size"] >= 1
    assert isinstance(params["l2_cache_size"], int)
    again = embsim.pipeline("ids.h5", plan=theirs, ranks=2, **SIMULATED)["results"][0]
    assert [tier["name"] for tier in again["tiers"]] == ["hbm", "dram", "ssd"]
    assert again["step_us"] == plan["step_us"]


def test_a_plan_is_usable_where_torchrecs_planner_counts_more_memory():
    model = bags(["a"], 10_000_000)
    plan = embsim.plan(record(model, ["a"], 10_000_000), "700MiB", **SIMULATED)
    topology = planner.Topology(1, "cuda", hbm_cap=700 * 2**20)
    chooser = planner.EmbeddingShardingPlanner(topology, constraints=plan.constraints())
    with pytest.raises(planner.types.PlannerError):
        chooser.plan(model, plan.sharders())
    assert plan.sharding_plan(model).plan[""]["a"].compute_kernel == "fused"


def test_load_factors_and_the_collectives_types_reach_torchrec_unrounded():
    embsim.generate_trace("ids.h5", tables=1, rows=100_003, pooling=200, zipf=1.2)
    options = {"ranks": 2, "sharding": "rw", "comm_dtype": ["fp16", "bf16"]}
    plan = embsim.plan("ids.h5", "10MiB", prefetch_pipeline=True, **options)
    cache = plan.sharding_plan(bags(["t0"], 100_003, dim=128)).plan[""]["t0"].cache_params
    assert cache == types.CacheParams(
        load_factor=plan["tables"][0]["cache_load_factor"], prefetch_pipeline=True
    )
    codecs = plan.sharders()[0].qcomm_codecs_registry["POOLED_EMBEDDINGS_ALL_TO_ALL"]
    assert codecs.forward.quantized_dtype == torch.float16
    assert codecs.backward.quantized_dtype == torch.bfloat16


def test_a_plan_refuses_another_model():
    plan = embsim.plan(record(bags(["a"]), ["a"]), sharding="twrw", ranks=2, **SIMULATED)
    sequences = torchrec.EmbeddingCollection([torchrec.EmbeddingConfig(50, 16, "a")], META)
    for model, complaint in [
        (bags(["b"]), "not in the plan"),
        (bags(["a"], 51), r"was planned as \(50, 16\)"),
        (sequences, "EmbeddingCollection does not allow"),
        (torch.nn.Linear(1, 1), "no embedding module"),
    ]:
        with pytest.raises(embsim.Error, match=complaint):
            plan.sharding_plan(model)

import pathlib
import re

import pytest
import torch
import torchrec
from torchrec import KeyedJaggedTensor

import embsim

MANUAL = pathlib.Path(__file__).parents[2] / "docs/python.md"


def test_the_manuals_ten_lines_give_a_plan_that_follows_the_curves():
    script = re.search(r"## From TorchRec.*?```python\n(.*?)```", MANUAL.read_text(), re.S)[1]
    assert len([line for line in script.splitlines() if line]) <= 10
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
    names = {"model": model, "batches": batches}
    exec(script, names)

    (plan,) = names["plan"].plan.values()
    assert {plan[key].compute_kernel for key in plan} == {"fused_uvm_caching"}
    narrow, wide = (plan[key].cache_params for key in ("narrow", "wide"))
    assert wide.load_factor > 2 * narrow.load_factor
    assert narrow.stats.expected_miss_rate(0.01) == 0
    assert wide.stats.expected_miss_rate(0.01) > 0.5


def test_a_plan_converts_to_what_it_prints(trace):
    plan = embsim.plan(trace, "40KiB", ranks=2, sharding="cw", prefetch_pipeline=True)
    names = {}
    snippet = re.search(
        r"^ *from torchrec.distributed.planner.*?constraints = .*?^ *}", repr(plan), re.S | re.M
    )
    exec("\n".join(line.strip() for line in snippet[0].splitlines()), names)
    assert plan.cache_params()
    assert plan.constraints() == names["constraints"]
    assert plan.fused_params() == names["fused_params"]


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

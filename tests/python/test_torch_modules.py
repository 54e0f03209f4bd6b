"""`embsim.torch`, beside TorchRec's own modules."""

import copy
import io
import pathlib
import re
import subprocess
import sys
import time

import pytest
import torch
import torchrec
from torch.utils.checkpoint import checkpoint
from torchrec import KeyedJaggedTensor, PoolingType
from torchrec.models.dlrm import DLRM
from torchrec.modules import embedding_configs as policies
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward
from torchrec.optim.rowwise_adagrad import RowWiseAdagrad

import embsim.torch
from embsim import Caution, Error
from embsim.torch import (
    KeyValueEmbedding,
    ManagedCollisionEmbedding,
    QuantizedCollection,
    TableBatchedEmbedding,
)

ROOT = pathlib.Path(__file__).parents[2]


def config(name, *keys, rows=40, dim=4, kind=torchrec.EmbeddingBagConfig, **more):
    return kind(rows, dim, name, feature_names=list(keys or name), **more)


def batch_of(keys, seed=0, samples=6, rows=40, weighted=False):
    random = torch.Generator().manual_seed(seed)
    lengths = torch.randint(4, [len(keys) * samples], generator=random)
    ids = (rows * torch.rand(int(lengths.sum()), generator=random) ** 3).long()
    weights = torch.rand(len(ids), generator=random).requires_grad_() if weighted else None
    return KeyedJaggedTensor(list(keys), ids, weights, lengths)


def loss_of(output):
    values = (
        [each.values() for each in output.values()]
        if isinstance(output, dict)
        else [output.values()]
    )
    return sum(
        ((f + 1) * own + torch.arange(own.shape[1])).square().mean() for f, own in enumerate(values)
    )


def train(module, seeds, **batches):
    for seed in seeds:
        loss_of(module(batch_of("ab", seed, **batches))).backward()


def assert_same_weights(ours, theirs):
    state = ours.state_dict()
    torch.testing.assert_close(
        {key: state[key] for key in theirs.state_dict()}, dict(theirs.state_dict())
    )


@pytest.mark.parametrize("cache", [None, {"load_factor": 0.05}], ids=["no cache", "cache"])
@pytest.mark.parametrize("name", ["exact_sgd", "exact_row_wise_adagrad"])
def test_dlrm_trains_to_torchrecs_loss(name, cache):
    torch.manual_seed(0)
    sizes = {"rows": 2000, "dim": 16, "weight_init_min": -0.3, "weight_init_max": 0.3}
    configs = [config(keys, **sizes) for keys in ("a", "bc", "d")]
    rate = 100.0 if name == "exact_sgd" else 0.1
    fused = {"name": name, "learning_rate": rate, "eps": 1e-8}
    tables = torchrec.EmbeddingBagCollection(configs)
    ours = TableBatchedEmbedding(configs, optimizer=fused, cache=cache)
    models = [DLRM(own, 4, [32, 16], [32, 1]) for own in (tables, ours, copy.deepcopy(tables))]
    for model in models[1:]:
        model.load_state_dict(models[0].state_dict())
    models[2].sparse_arch.requires_grad_(False)  # This one shows what training the rows is worth.
    rows = set(tables.parameters())
    rest = [own for model in models for own in model.parameters() if own not in rows]
    of_rows = (
        torch.optim.SGD(list(rows), rate)
        if name == "exact_sgd"
        else RowWiseAdagrad(list(rows), rate, eps=1e-8)
    )
    optimizers = torch.optim.SGD(rest, 0.5), of_rows

    history = []
    for step in range(50):
        dense, sparse = torch.rand(128, 4), batch_of("abcd", step, samples=128, rows=2000)
        labels = (sparse["a"].lengths() + sparse["c"].lengths() > 3).float()[:, None]
        losses = torch.stack(
            [
                torch.nn.functional.binary_cross_entropy_with_logits(model(dense, sparse), labels)
                for model in models
            ]
        )
        losses.sum().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        history.append(losses.detach())
    theirs, own, frozen = torch.stack(history).T
    print(f"from {theirs[0]:.3f} to {theirs[-1]:.3f}, within {(own - theirs).abs().max():.1e}")
    assert (own - theirs).abs().max() < 1e-4
    assert frozen[-1] - own[-1] > 0.01
    counters = ours.unwrap().counters()
    assert (0 < counters["num_unique_misses"] < counters["num_unique_indices"]) == bool(cache)


def deduplicated():
    inverse = ["b", "a"], torch.tensor([[0, 2, 1, 2], [1, 0, 0, 1]])
    return KeyedJaggedTensor(
        ["a", "b"],
        torch.arange(8),
        lengths=torch.tensor([2, 1, 0, 3, 2]),
        stride_per_key_per_rank=[[1, 1], [2, 1]],
        inverse_indices=inverse,
    )


MIXED = [config("s", "b"), config("m", "a", "b", dim=8, pooling=PoolingType.MEAN), config("t", "a")]
UNPOOLED = [config(*keys, kind=torchrec.EmbeddingConfig) for keys in ("tba", "ub")]
CASES = {
    "keys in another order, and one unused": ([config("a"), config("bc", dim=8)], batch_of("cxab")),
    "shared keys and two poolings": (MIXED, batch_of("ab")),
    "weights that are not used": ([config("ab")], batch_of("ab", weighted=True)),
    "deduplicated bags": (MIXED, deduplicated()),
    "no pooling": (UNPOOLED, batch_of("ab")),
}


@pytest.mark.parametrize("case", CASES)
def test_a_step_equals_that_of_torchrecs_collection(case):
    configs, batch = CASES[case]
    is_pooled = configs is not UNPOOLED
    theirs = (torchrec.EmbeddingBagCollection if is_pooled else torchrec.EmbeddingCollection)(
        configs
    )
    ours = TableBatchedEmbedding(configs, optimizer={"learning_rate": 0.5})
    ours.load_state_dict(theirs.state_dict())
    found, expected = ours(batch), theirs(batch)
    assert list(found.keys()) == list(expected.keys())
    for key in expected.keys():  # noqa: SIM118
        parts = [
            out[key] if is_pooled else (out[key].values(), out[key].lengths())
            for out in (found, expected)
        ]
        torch.testing.assert_close(*parts)
    (loss_of(found) + loss_of(expected)).backward()
    torch.optim.SGD(theirs.parameters(), 0.5).step()
    assert_same_weights(ours, theirs)


@pytest.mark.parametrize("keys", ["ab", "bxa"])
def test_weights_get_their_gradients(keys):
    theirs = torchrec.EmbeddingBagCollection([config("ab")], is_weighted=True)
    ours = TableBatchedEmbedding([config("ab")], is_weighted=True, optimizer={"learning_rate": 9})
    for is_training in (True, False):
        ours.train(is_training).load_state_dict(theirs.state_dict())
        batches = [batch_of(keys, weighted=True) for _ in range(2)]
        for module, batch in zip((ours, theirs), batches, strict=True):
            (loss_of(module(batch)) + loss_of(module(batch))).backward()
        torch.testing.assert_close(*(batch.weights().grad for batch in batches))
    torch.autograd.grad(loss_of(ours.train()(batches[0])), batches[0].weights())
    assert_same_weights(ours, theirs)


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        (TableBatchedEmbedding, {"padding_idx": 0}),
        (KeyValueEmbedding, {}),
        (ManagedCollisionEmbedding, {}),
    ],
)
@pytest.mark.parametrize("sizes", [None, [[2, 4], [5, 1]]])
def test_weights_gradients_equal_those_of_the_fused_backward(kind, more, sizes):
    table = {"name": "t", "rows": 40, "dim": 4, "features": ["a", "b"], "pooling": "mean", **more}
    module, other = (kind([table], is_weighted=True) for _ in range(2))
    plain = batch_of("ab", weighted=True)
    weights, fused = plain.weights(), torch.empty(len(plain.values()))
    batch = KeyedJaggedTensor(
        ["a", "b"], plain.values(), weights, plain.lengths(), stride_per_key_per_rank=sizes
    )
    module(batch).values().square().sum().backward()
    other.unwrap().backward(2 * other.unwrap().forward(batch), fused)
    assert fused.any()
    torch.testing.assert_close(weights.grad, fused, atol=1e-9, rtol=1e-4)


def test_two_lookups_share_one_backward():
    theirs = torchrec.EmbeddingBagCollection([config("ab")])
    ours = TableBatchedEmbedding([config("ab")], cache={"sets": 1, "prefetch_pipeline": True})
    ours.load_state_dict(theirs.state_dict())
    ours.learning_rate = 0.25
    for module in (theirs, ours):
        loss = (module(batch_of("ab", 1)).values() * module(batch_of("ab", 2)).values()).sum()
        loss.backward(retain_graph=True)
    torch.optim.SGD(theirs.parameters(), 0.25).step()
    assert_same_weights(ours, theirs)
    with pytest.raises(Error, match="has run for this lookup already"):
        loss.backward()


ADAM = {"name": "adam", "learning_rate": 0.1}
TWO = [config("a"), config("b", pooling=PoolingType.MEAN)]
HALF = [config("ab", data_type=torchrec.DataType.FP16)]
MODULES = {
    "dense": lambda: TableBatchedEmbedding(TWO, optimizer=ADAM),
    "cached fp16": lambda: TableBatchedEmbedding(HALF, optimizer=ADAM, cache={"sets": 1}),
    "bf16 dicts": lambda: TableBatchedEmbedding(
        [{"name": key, "rows": 40, "dim": 4, "dtype": "bf16"} for key in "ab"]
    ),
    "kv": lambda: KeyValueEmbedding(
        TWO,
        optimizer=ADAM,
        store="dram",
        cache_sets=1,
        eviction={"rule": "age", "ttl": 2, "every_steps": 2},
    ),
    "kv on disk": lambda: KeyValueEmbedding(
        [config("a"), config("b", dim=8)], store="dram_ssd", dram_rows=4, folder="rows"
    ),
    "mch": lambda: ManagedCollisionEmbedding(
        [config("ab", rows=8)], optimizer=ADAM, collision=[{"eviction_interval": 2}]
    ),
    "hash": lambda: ManagedCollisionEmbedding(
        TWO, module="hash", optimizer=ADAM, collision=[{"max_probe": 4}, {"max_probe": 8}]
    ),
}


def assert_same_bits(first, second):
    tables = [own.name for own in first.embedding_bag_configs()]
    arrays = [
        [{key: array.tobytes() for key, array in module.unwrap(t).table(t).items()} for t in tables]
        for module in (first, second)
    ]
    assert arrays[0] == arrays[1]
    assert (first.step, first.learning_rate) == (second.step, second.learning_rate)


@pytest.mark.parametrize("kind", MODULES)
def test_a_resumed_run_has_the_same_bits(kind):
    whole, resumed = (torch.nn.Sequential(MODULES[kind]()) for _ in range(2))
    train(resumed, [9])
    whole[0].learning_rate = 0.3
    train(whole, range(3))
    torch.save(whole.state_dict(), file := io.BytesIO())
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    copied = copy.deepcopy(whole)
    for model in (whole, resumed, copied):
        train(model, range(3, 7))
    assert whole[0].step == 7
    assert_same_bits(whole[0], resumed[0])
    assert_same_bits(whole[0], copied[0])


@pytest.mark.parametrize("kind", MODULES)
def test_lookups_outside_training_change_nothing(kind):
    module = MODULES[kind]()
    train(module, range(3))
    untouched = copy.deepcopy(module)
    with torch.no_grad():
        outputs = [module(batch_of("ab", 5))]
    outputs.append(module.eval()(batch_of("ab", 5)))
    outputs.append(module.train().requires_grad_(False)(batch_of("ab", 5)))
    assert not any(output.values().requires_grad for output in outputs)
    for own in (module.requires_grad_(), untouched):
        train(own, range(3, 5))
    assert_same_bits(module, untouched)


@pytest.mark.parametrize("kind", ["dense", "kv", "mch", "weighted"])
def test_a_checkpointed_lookup_is_made_once(kind):
    is_weighted = kind == "weighted"
    make = MODULES.get(kind, lambda: TableBatchedEmbedding([config("ab")], is_weighted=True))
    plain = make()
    checkpointed = copy.deepcopy(plain)
    gradients = []
    for module in (plain, checkpointed):

        def loss(seed, scale, module=module):
            batch = batch_of("ab", seed, weighted=is_weighted)
            if is_weighted:
                batch = KeyedJaggedTensor(
                    ["a", "b"], batch.values(), batch.weights() * scale[0], batch.lengths()
                )
            return (module(batch).values().mul_(2) * scale).sin().sum()

        def run(*arguments, module=module, loss=loss):
            return (
                loss(*arguments)
                if module is plain
                else checkpoint(loss, *arguments, use_reentrant=False)
            )

        scale = torch.ones(8, requires_grad=True)
        for step in range(3):
            (run(step, scale) + run(step + 1, scale)).backward()
        gradients.append(scale.grad)
    assert_same_bits(plain, checkpointed)
    assert torch.equal(*gradients)
    with pytest.raises(Error, match="use_reentrant=False"):
        checkpoint(loss, 0, scale, use_reentrant=True).backward()


def test_a_checkpoint_refuses_a_batch_that_had_two_results():
    module, batch = KeyValueEmbedding([config("ab")], admit_chance=0.5), batch_of("ab")
    loss = checkpoint(lambda: loss_of(module(batch)) + loss_of(module(batch)), use_reentrant=False)
    with pytest.raises(Error, match="different rows"):
        loss.backward()


@pytest.mark.parametrize("cache", [None, {"sets": 2, "prefetch_pipeline": True}])
def test_a_bad_id_steps_no_part(cache):
    module = TableBatchedEmbedding(TWO, optimizer=ADAM, cache=cache)
    untouched = copy.deepcopy(module)
    with pytest.raises(Error, match=r"indices\[1\]"):
        module(KeyedJaggedTensor(["a", "b"], torch.tensor([1, 400]), lengths=torch.tensor([1, 1])))
    for own in (module, untouched):
        train(own, range(2))
    assert [module.unwrap(table).step for table in "ab"] == [2, 2]
    assert_same_bits(module, untouched)


def ids_batch(**ids):
    values = torch.tensor([each for own in ids.values() for each in own])
    return KeyedJaggedTensor(list(ids), values, lengths=torch.tensor([*map(len, ids.values())]))


def keys_in(module, table):
    return sorted(module.unwrap(table).table(table)["ids"].tolist())


@pytest.mark.parametrize("kind", [KeyValueEmbedding, ManagedCollisionEmbedding])
def test_parts_start_with_different_rows(kind):
    output = kind(TWO)(ids_batch(a=[1], b=[1]))
    assert (output["a"] != output["b"]).all()


def test_parts_share_the_limits_and_the_scores():
    module = KeyValueEmbedding(TWO, eviction={"rule": "oldest", "max_rows": 6})
    loss_of(module(ids_batch(a=range(9), b=range(9)))).backward()
    assert [len(keys_in(module, table)) for table in "ab"] == [3, 3]

    def kept_under(max_bytes):
        module = KeyValueEmbedding(TWO, eviction={"rule": "oldest", "max_bytes": max_bytes})
        loss_of(module(ids_batch(a=range(99), b=range(99)))).backward()
        return [len(keys_in(module, table)) for table in "ab"]

    assert kept_under("2KiB") == kept_under(2048) != kept_under(4096)

    eviction = {"rule": "feature_score", "max_rows": 30, "feature_scores": [1, 2, 3, 4]}
    module = KeyValueEmbedding(MIXED, eviction=eviction)
    loss_of(module(ids_batch(a=[1], b=[2]))).backward()
    counts = [module.unwrap(table).table(table)["counts"].tolist() for table in "smt"]
    assert counts == [[1000], [2000, 3000], [4000]]


def virtual(*arguments, policy):
    return config(*arguments, use_virtual_table=True, virtual_table_eviction_policy=policy)


BY_SCORE = {
    "enable_auto_feature_score_collection": True,
    "feature_score_mapping": {"b": 5},
    "feature_score_default_value": 1,
    "training_id_keep_count": 2,
}


@pytest.mark.parametrize(
    ("kind", "settings", "kept"),
    [
        ("CountBased", {"eviction_threshold": 2, "decay_rate": 0.7}, [1]),
        ("CountBased", {"eviction_threshold": 0}, [1, 2, 3, 4]),
        ("TimestampBased", {"eviction_ttl_mins": 2}, [3, 4]),
        ("CountTimestampMixed", {"eviction_threshold": 2, "eviction_ttl_mins": 2}, [1, 3, 4]),
        ("FeatureL2NormBased", {"eviction_threshold": 99.0}, []),
        ("FeatureScoreBased", BY_SCORE, [2, 4]),
        ("FeatureScoreBased", {"eviction_ttl_mins": 2}, [3, 4]),
        ("FeatureScoreBased", {"enable_eviction": False}, [1, 2, 3, 4]),
    ],
)
def test_a_configs_eviction_policy_is_followed(monkeypatch, kind, settings, kept):
    make = getattr(policies, f"{kind}EvictionPolicy")
    policy = make(training_id_eviction_trigger_count=3, **settings)
    configs = [virtual("ab", policy=policy), virtual("u", "a", policy=policies.NoEvictionPolicy())]
    seconds = [1000]
    monkeypatch.setattr(time, "time", lambda: seconds[0])
    module = KeyValueEmbedding(configs)
    for now, a, b in [(1000, [1, 1, 1], [2]), (1001, [3], []), (1121, [], [4])]:
        seconds[0] = now
        loss_of(module(ids_batch(a=a, b=b))).backward()
    assert (keys_in(module, "ab"), keys_in(module, "u")) == (kept, [1, 3])


def test_eviction_completes_or_replaces_a_configs_policy():
    configs = [virtual("a", policy=policies.CountBasedEvictionPolicy()), config("b")]
    with pytest.warns(Caution, match="evicts only when you call"):
        KeyValueEmbedding(configs)
    for rule, kept in [({}, []), ({"rule": "age", "ttl": 5}, [1])]:
        module = KeyValueEmbedding(configs, eviction={"every_steps": 1, **rule})
        loss_of(module(ids_batch(a=[1], b=[2]))).backward()
        assert (keys_in(module, "a"), keys_in(module, "b")) == (kept, [2])


@pytest.mark.parametrize("kind", ["kv", "mch"])
def test_a_dropped_graph_ends_its_batch(kind):
    module = MODULES[kind]()
    output = module(batch_of("ab"))
    with pytest.raises(Error, match=r"save: .*\nhint: .*release"):
        module.state_dict()
    del output
    assert module.state_dict()


def test_weights_alone_start_the_optimizer_afresh():
    used, new = MODULES["dense"](), MODULES["dense"]()
    train(used, range(2))
    weights = torchrec.EmbeddingBagCollection(TWO).state_dict()
    for module in (used, new):
        module.load_state_dict(weights)
    assert_same_bits(used, new)


def test_optimizer_state_loads_without_its_weights():
    optimizer = dict(ADAM)
    module = TableBatchedEmbedding(TWO, optimizer=optimizer)
    optimizer["name"] = "exact_sgd"  # The module has its own copy.
    train(module, range(2))
    state, given = module.state_dict(), {"embedding_bags.a.momentum1": torch.ones(40, 4)}
    module.load_state_dict(given, strict=False)
    torch.testing.assert_close(dict(copy.deepcopy(module).state_dict()), {**state, **given})


def test_a_pickled_module_follows_map_location():
    torch.save(MODULES["dense"](), "module.pt")
    assert torch.load("module.pt", "cpu", weights_only=False).device.type == "cpu"
    with pytest.raises(Error, match="device: is meta"):
        torch.load("module.pt", "meta", weights_only=False)


def test_a_state_that_does_not_fit_is_named():
    module = MODULES["dense"]()
    state, key = module.state_dict(), "embedding_bags.b.momentum2"
    for bad, message in [
        ({**state, key: state[key].T}, rf"{key}: has the shape \(4, 40\)"),
        ({**state, "rows": state[key]}, 'Unexpected.*"rows"'),
        ({k: value for k, value in state.items() if k != key}, f'Missing.*"{key}"'),
    ]:
        with pytest.raises(RuntimeError, match=message):
            module.load_state_dict(bad)
    with pytest.raises(RuntimeError, match="its module is kv"):
        MODULES["hash"]().load_state_dict(MODULES["kv"]().state_dict())


def test_a_configs_initialisation_is_used():
    module = TableBatchedEmbedding([config("a", weight_init_min=2.0, weight_init_max=3.0)])
    weights = module.state_dict()["embedding_bags.a.weight"]
    assert 2 <= weights.min() < weights.max() <= 3


@pytest.mark.parametrize(
    "kind", [TableBatchedEmbedding, KeyValueEmbedding, ManagedCollisionEmbedding]
)
def test_saved_tables_are_served(kind):
    module = kind([*MIXED, config("u", "a", dim=8)])
    train(module, [0, 0])
    module.save("tables.h5")
    served = copy.deepcopy(QuantizedCollection("tables.h5", bits=16, unseen_reads_zeros=True))
    for batch in (batch_of("ab"), deduplicated()):
        found, expected = served(batch), module.eval()(batch)
        assert found.keys() == expected.keys() == ["b@s", "a@m", "b@m", "a@t", "a@u"]
        torch.testing.assert_close(found.values(), expected.values(), atol=1e-3, rtol=0)
    assert served.embedding_bag_configs()[1].feature_names == ["a", "b"]

    train(module.train(), [1])
    module.save("tables.h5")
    with pytest.raises(Error, match=r"tables\.h5: has changed"):
        copy.deepcopy(served)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TableBatchedEmbedding(TWO)(torch.ones(3)), "give a KeyedJaggedTensor"),
        (lambda: TableBatchedEmbedding(TWO)(batch_of("a")), "lack the key 'b'"),
        (lambda: TableBatchedEmbedding(TWO)(batch_of("ab", rows=4000)), r"indices\[\d+\]"),
        (lambda: TableBatchedEmbedding(TWO)(batch_of("ab").to("meta")), "are on meta"),
        (lambda: TableBatchedEmbedding(TWO, is_weighted=True)(batch_of("ab")), "have no weights"),
        (lambda: TableBatchedEmbedding(TWO).to("meta"), "device: is meta"),
        (lambda: TableBatchedEmbedding(TWO + TWO), "has two named 'a'"),
        (lambda: TableBatchedEmbedding(TWO + UNPOOLED), "pooled and unpooled"),
        (lambda: TableBatchedEmbedding(torchrec.EmbeddingBagCollection(TWO)), "list of configs"),
        (lambda: ManagedCollisionEmbedding(MIXED, collision=[{}, {}]), "there are 3 tables"),
        (lambda: KeyValueEmbedding(TWO, eviction={"feature_scores": [1]}), "there are 2 features"),
        (
            lambda: KeyValueEmbedding(
                [virtual("a", policy=policies.FeatureScoreBasedEvictionPolicy())]
            ),
            "takes its scores from each batch's weights",
        ),
        (lambda: TableBatchedEmbedding(TWO).unwrap().table("b"), r"part with unwrap\('b'\)"),
        (lambda: setattr(KeyValueEmbedding(TWO), "learning_rate", -1), "learning_rate"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(Error, match=message):
        call()


def test_an_optimizer_applied_in_backward_is_not_ignored_silently():
    module = TableBatchedEmbedding(TWO, optimizer={"learning_rate": 0.1})
    apply_optimizer_in_backward(torch.optim.SGD, module.parameters(), {"lr": 5.0})
    with pytest.warns(Caution, match=r"apply_optimizer_in_backward .* rate of 0\.1;"):
        train(module, [0])


def test_the_package_alone_does_not_import_torch():
    script = "import sys, embsim; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-B", "-c", script]).returncode == 0


def test_the_manuals_program_learns():
    torch.manual_seed(0)
    page = (ROOT / "docs/how-to/pytorch.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert isinstance(names["tables"], embsim.torch.TableBatchedEmbedding)
    assert names["accuracy"] > 0.95

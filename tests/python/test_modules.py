import concurrent.futures
import os
import pathlib
import time

import numpy as np
import pytest

import embsim
from embsim import Batch, Error, ops

TABLES = [{"name": "a", "rows": 100, "dim": 4}, {"name": "b", "rows": 50, "dim": 4}]
BATCH = Batch([7, 8, 9, 7, 1], [0, 2, 3, 4, 5])
RAW = Batch([-5, 2**60, -5], [0, 2, 3])
ADAM = {"name": "adam", "learning_rate": 0.1}


def test_training_through_the_cache_equals_the_operators(backend):
    module = embsim.TableBatchedEmbedding(TABLES, optimizer=ADAM, backend=backend)
    tables = [np.random.default_rng(0).random((t["rows"], 4), np.float32) for t in TABLES]
    for spec, table in zip(TABLES, tables, strict=True):
        module.set_table(spec["name"], table)
    state = ops.zero_state(tables, ADAM)
    for step in (1, 2):
        module.prefetch(BATCH)
        output = module.forward(BATCH)
        assert np.array_equal(output, ops.tbe_forward(tables, BATCH, backend=backend))
        module.backward(output)
        ops.tbe_backward(tables, BATCH, output, ADAM, state=state, step=step, backend=backend)
    assert np.array_equal(module.table("b")["weights"], tables[1])
    assert np.array_equal(module.table("b")["momentum2"], state[1]["momentum2"])
    assert (module.step, module.counters()["num_unique_misses"]) == (2, 5)


def test_key_value_rows_appear_and_leave_by_the_clock(backend):
    now = [0]
    module = embsim.KeyValueEmbedding(
        [{"name": "k", "dim": 4}],
        store="dram",
        cache_sets=1,
        eviction={"rule": "age", "ttl": 5},
        clock=lambda: now[0],
        backend=backend,
    )
    module.backward(module.forward(RAW))
    table = module.table("k")
    assert dict(zip(table["ids"], table["counts"], strict=True)) == {-5: 2, 2**60: 1}
    assert module.evict() == 0
    now[0] = 6
    assert (module.evict(), module.counters()["rows"]) == (2, 0)


def test_a_clock_may_ask_its_module_or_give_floats():
    module = embsim.KeyValueEmbedding([{"name": "k"}], clock=lambda: module.step + 40)
    for _ in range(2):
        module.backward(module.forward(RAW))
    assert set(module.table("k")["last_seen"]) == {41}

    timed = embsim.KeyValueEmbedding([{"name": "k"}], clock=time.time)
    timed.backward(timed.forward(RAW))
    assert timed.table("k")["last_seen"][0] == pytest.approx(time.time(), abs=60)


def test_a_clock_that_raises_reaches_the_caller():
    module = embsim.KeyValueEmbedding([{"name": "k"}], clock=lambda: 1 // 0)
    with pytest.raises(ZeroDivisionError):
        module.forward(RAW)


def test_modules_share_a_checkpoint_that_is_then_served():
    keyed = embsim.KeyValueEmbedding([{"name": "k", "dim": 4}])
    managed = embsim.ManagedCollisionEmbedding(
        [{"name": "m", "rows": 8, "dim": 4, "module": "hash"}], collision=[{"max_probe": 8}]
    )
    outputs = [module.forward(RAW) for module in (keyed, managed)]
    keyed.release()
    managed.release()
    assert managed.table("m")["ids"][managed.remapped()].tolist() == RAW.indices
    keyed.save("model.h5", managed)

    for name, output in zip("km", outputs, strict=True):
        served = embsim.QuantizedCollection("model.h5", tables=[name], bits=32, shards=2)
        assert np.array_equal(served.forward(RAW), output)
        served.forward(Batch([3], [0, 1]))
        assert served.unseen() == {name: 1}
    again = embsim.KeyValueEmbedding([{"name": "k", "dim": 4}], optimizer={"seed": 1})
    again.load("model.h5")
    assert np.array_equal(again.forward(RAW), outputs[0])


def import_plays():
    """Writes a `modulo` trace whose features are not named as its tables, and two share a table."""
    pathlib.Path("t.toml").write_text(
        "[[table]]\nname = 'user'\ncolumns = ['who']\n"
        "[[table]]\nname = 'track'\ncolumns = ['now', 'last']\n"
    )
    columns = {"now": [101, 102], "who": [53, 54], "last": [102, 105]}
    embsim.import_trace(columns, output="t.h5", columns=[*columns], tables="t.toml", rows=10, dim=4)
    return embsim.Trace("t.h5", raw=True)


def test_a_trace_and_its_trained_model_name_their_features():
    trace = import_plays()
    assert [table["features"] for table in trace.tables] == [["now", "last"], ["who"]]
    embsim.train(trace, output="model.h5")
    by_key = embsim.QuantizedCollection("model.h5").forward(trace[0])
    by_place = embsim.QuantizedCollection("model.h5", feature_table_map=trace.feature_table_map)
    expected = by_place.forward(trace[0]).reshape(2, 3, 4)[:, [0, 2, 1]]
    assert np.array_equal(by_key.reshape(2, 3, 4), expected)


def test_infer_explains_a_table_that_does_not_fold_the_traces_ids():
    trace = import_plays()
    embsim.TableBatchedEmbedding(trace.tables).save("model.h5")
    assert embsim.infer("model.h5", trace)["unseen"] == 0
    module = embsim.TableBatchedEmbedding([table | {"ids": "checked"} for table in trace.tables])
    module.set_table("user", np.ones((10, 4), np.float32))
    module.save("model.h5")
    with pytest.warns(embsim.Caution, match='with "ids": "modulo"'):
        result = embsim.infer("model.h5", trace)
    assert result["unseen_rate"] == 1
    assert "nothing but error" in str(result)
    assert "inf%" not in str(result)


def test_a_modulo_table_is_served_by_raw_ids(backend):
    module = embsim.TableBatchedEmbedding([TABLES[0], {**TABLES[1], "ids": "modulo"}])
    module.save("model.h5")
    served = embsim.QuantizedCollection("model.h5", bits=32, shards=3, backend=backend)
    output = served.forward(Batch([107, 107, -2, -1], [0, 1, 4]))
    assert np.array_equal(output, module.forward(Batch([0, 7, 48], [0, 1, 3])))
    assert served.unseen() == {"a": 1, "b": 0}


def test_settings_that_would_change_nothing_are_refused():
    hashed = {"name": "m", "rows": 64, "module": "hash"}
    with pytest.raises(Error, match="eviction: would change nothing"):
        embsim.ShardedEmbedding([{**hashed, "eviction": {"rule": "age"}}])
    with pytest.raises(Error, match=r'mch_policy: would change nothing, since table "m" is hash'):
        embsim.ManagedCollisionEmbedding([hashed], collision=[{"mch_policy": "lru"}])
    with pytest.raises(Error, match="load_factor: would change nothing"):
        embsim.TableBatchedEmbedding(TABLES, cache={"sets": 1, "load_factor": 0.5})
    keyed = {"name": "k", "rows": 9, "module": "kv", "placement": "device", "store": "rocksdb"}
    with pytest.raises(Error, match="its store is rocksdb"):
        embsim.ShardedEmbedding([keyed], folder="rows")


def test_a_failed_save_leaves_no_file():
    module = embsim.TableBatchedEmbedding(TABLES)
    with pytest.raises(Error):
        module.save("model.h5", module)
    assert os.listdir() == []


def test_sharded_tables_on_one_rank():
    module = embsim.ShardedEmbedding(TABLES, sharding="rw")
    before = module.weights_digest()
    module.save("model.h5")
    module.backward(module.forward(BATCH))
    assert module.weights_digest() != before
    module.load("model.h5")
    assert (module.weights_digest(), module.rank, module.ranks) == (before, 0, 1)


@pytest.mark.parametrize("comm_dtype", ["fp16", ["fp16", "bf16"]])
def test_sharded_tables_round_their_output_to_the_comm_dtype(comm_dtype):
    exact = embsim.ShardedEmbedding(TABLES).forward(BATCH)
    module = embsim.ShardedEmbedding(TABLES, ranks_per_host=2, comm_dtype=comm_dtype)
    assert np.array_equal(module.forward(BATCH), exact.astype(np.float16))


def test_threads_take_turns_at_a_module():
    module = embsim.TableBatchedEmbedding(TABLES)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(module.forward, [BATCH] * 200))
    assert all(np.array_equal(output, outputs[0]) for output in outputs)
    assert module.step == 200


def test_misuse_is_named():
    with pytest.raises(Error, match=r'tables\[0\]: has the unknown key "width"'):
        embsim.TableBatchedEmbedding([{"name": "a", "rows": 5, "width": 4}])
    module = embsim.TableBatchedEmbedding(TABLES)
    with pytest.raises(Error, match="forward"):
        module.backward(np.zeros((2, 8), np.float32))
    with pytest.raises(Error, match="has the shape"):
        module.backward(module.forward(BATCH).T)
    with pytest.raises(Error, match="momentum1: has the shape"):
        module.set_table("a", np.zeros((100, 4), np.float32), np.zeros((4, 100), np.float32))
    with pytest.raises(Error, match="choose from a, b"):
        module.table("c")


def test_evaluation_evicts_no_trained_row(backend):
    eviction = {"rule": "oldest", "max_rows": 2}
    module = embsim.KeyValueEmbedding([{"name": "k", "dim": 4}], eviction=eviction, backend=backend)
    module.backward(module.forward(embsim.Batch([1, 2], [0, 1, 2])) - 1)
    trained = module.table("k")
    for ids in ([3, 4], [5, 6]):
        assert not module.eval().forward(embsim.Batch(ids, [0, 1, 2])).any()
    assert (module.training, module.step, module.train().training) == (False, 1, True)
    assert all(np.array_equal(trained[key], values) for key, values in module.table("k").items())


def test_contexts_let_two_batches_await_their_backward(backend):
    sgd = {"name": "exact_sgd", "learning_rate": 1}
    tables = [{"name": "t", "rows": 3, "dim": 2, "padding_idx": 0}]
    module = embsim.TableBatchedEmbedding(tables, optimizer=sgd, backend=backend)
    module.set_table("t", np.zeros((3, 2), np.float32))
    module.step = 10
    first, second = (module.prefetch(embsim.Batch([0, row], [0, 2])) for row in (1, 2))
    outputs = [module.forward(first), module.forward(second)]
    module.backward(second, outputs[1] + 2)
    module.backward(first, grad_output=outputs[0] + 1)
    assert module.table("t")["weights"][:, 0].tolist() == [0, -1, -2]
    assert module.step == 12


@pytest.mark.parametrize("pooling", ["sum", "none"])
def test_features_are_found_by_key(backend, pooling):
    item = {"name": "item", "rows": 9, "dim": 2, "features": ["seen", "bought"], "pooling": pooling}
    user = {"name": "user", "rows": 9, "dim": 2, "pooling": pooling}
    module = embsim.TableBatchedEmbedding([item, user], backend=backend)
    expected = module.forward(embsim.Batch([1, 2, 3], [0, 1, 2, 3]))
    keyed = embsim.Batch([3, 8, 2, 1], [0, 1, 2, 3, 4], keys=["user", "ad", "bought", "seen"])
    assert np.array_equal(module.forward(keyed), expected)
    with pytest.raises(embsim.Error, match='has no feature with the key "seen"'):
        module.forward(embsim.Batch([1, 2, 3], [0, 1, 2, 3], keys=["item", "bought", "user"]))


def test_sharded_tables_take_the_plans_optimizer(tmp_path):
    plan = tmp_path / "plan.toml"
    plan.write_text("optimizer = 'adam'\n[[table]]\nname = 't'")

    def first_update(**more):
        tables = [{"name": "t", "rows": 1, "dim": 1}]
        module = embsim.ShardedEmbedding(tables, plan=plan, optimizer={"learning_rate": 1, **more})
        batch = embsim.Batch([0], [0, 1])
        before = module.forward(batch)
        module.backward(np.full((1, 1), 5, np.float32))
        return (before - module.forward(batch)).item()

    assert first_update() == pytest.approx(1)
    assert first_update(name="exact_sgd") == pytest.approx(5)


def test_a_misspelt_key_does_not_send_the_others_to_wrong_tables():
    module = embsim.TableBatchedEmbedding(TABLES)
    with pytest.raises(Error, match='key "b" names one table'):
        module.forward(Batch([1, 2], [0, 1, 2], keys=["b", "A"]))
    assert module.forward(Batch([1, 2], [0, 1, 2], keys=["a", "b"])).shape == (1, 8)


def test_a_bad_id_is_named_by_its_position_in_the_given_batch():
    module = embsim.TableBatchedEmbedding([TABLES[0] | {"padding_idx": 0}, TABLES[1]])
    with pytest.raises(Error, match=r"indices\[0\]: .* has id 70"):
        module.forward(Batch([70, 1, 2, 3], [0, 1, 4], keys=["b", "a"]))
    with pytest.raises(Error, match=r"indices\[4\]: .* has id 70"):
        module.forward(Batch([0, 0, 0, 1, 70], [0, 4, 5], keys=["a", "b"]))


def test_backward_says_how_to_order_its_arguments():
    module = embsim.TableBatchedEmbedding(TABLES)
    context = module.prefetch(BATCH)
    output = module.forward(context)
    for arguments in ((output, context), (BATCH, output)):
        with pytest.raises(Error, match="a context that is not first"):
            module.backward(*arguments)

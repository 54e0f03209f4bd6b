import tracemalloc
import types

import ml_dtypes
import numpy as np
import pytest

from embsim import Batch, Error, ops

TABLE = np.array([[1, 10], [2, 20], [3, 30]], np.float32)
BATCH = Batch([0, 2, 1], [0, 2, 3])
TWO_FEATURES = Batch([5, 6, 7, 5, 6, 1, 2, 3], [0, 2, 3, 5, 6, 7, 8], keys=["a", "b"])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_forward_has_the_shape_of_its_pooling(backend, dtype):
    tables = [TABLE.astype(dtype)]
    assert ops.tbe_forward(tables, BATCH, backend=backend).tolist() == [[4, 40], [2, 20]]
    rows = ops.tbe_forward(tables, BATCH, pooling="none", output_dtype="bf16", backend=backend)
    assert rows.dtype == ml_dtypes.bfloat16
    assert rows.tolist() == TABLE[[0, 2, 1]].tolist()


def test_forward_under_vbe_is_flat(backend):
    batch = Batch([0, 2, 1], [0, 1, 2, 3], batch_size_per_feature_per_rank=[[1], [2]])
    output = ops.tbe_forward([TABLE], batch, feature_table_map=[0, 0], backend=backend)
    assert output.tolist() == [1, 10, 3, 30, 2, 20]


def test_an_empty_batch_has_no_rows():
    assert ops.tbe_forward([TABLE], Batch([], [0])).shape == (0, 2)


def test_arrays_are_not_copied():
    table = np.ones((100_000, 16), np.float32)
    batch = Batch(np.zeros(500_000, np.int32), np.array([0, 500_000], np.int32))
    table.flags.writeable = False
    tracemalloc.start()
    assert ops.tbe_forward([table], batch)[0, 0] == 500_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


def test_arrays_with_gaps_are_read_rightly_but_not_written():
    assert ops.tbe_forward([np.asfortranarray(TABLE)], BATCH).tolist() == [[4, 40], [2, 20]]
    with pytest.raises(Error, match=r"tables\[0\]: cannot be updated in place"):
        ops.tbe_backward([np.asfortranarray(TABLE)], BATCH, TABLE[:2], {})


def test_an_array_that_has_only_dlpack_is_updated_in_place():
    table = TABLE.copy()
    shared = types.SimpleNamespace(
        __dlpack__=table.__dlpack__, __dlpack_device__=table.__dlpack_device__
    )
    ops.tbe_backward([shared], BATCH, TABLE[:2], {"learning_rate": 1})
    assert table.tolist() == [[0, 0], [0, 0], [2, 20]]


def test_backward_updates_in_place(backend):
    tables = [TABLE.copy()]
    optimizer = {"name": "exact_row_wise_adagrad", "learning_rate": 1, "eps": 0}
    state = ops.zero_state(tables, optimizer)
    ops.tbe_backward(tables, BATCH, [[2, 2], [-3, 3]], optimizer, state=state, backend=backend)
    assert tables[0].tolist() == [[0, 9], [3, 19], [2, 29]]
    assert state[0]["momentum1"].tolist() == [[4], [9], [4]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.tbe_forward([TABLE], Batch([3], [0, 1])), r"indices\[0\]"),
        (lambda: ops.tbe_forward([TABLE], Batch([0], [0, 9])), "offsets"),
        (lambda: ops.tbe_forward([TABLE], Batch([0.5], [0, 1])), "indices: is float64"),
        (lambda: ops.tbe_forward([TABLE.astype(float)], BATCH), "is float64"),
        (lambda: ops.tbe_forward(TABLE, BATCH), "tables: is not a list"),
        (lambda: ops.tbe_forward([TABLE[:, :0]], BATCH), r"tables\[0\]"),
        (lambda: ops.tbe_forward([TABLE], TWO_FEATURES), "has 1 or 2 features"),
        (lambda: ops.tbe_forward([TABLE], ([0], [0, 1])), "is a tuple"),
        (lambda: ops.tbe_forward([TABLE], BATCH, pooling="max"), "pooling"),
        (lambda: ops.tbe_forward([TABLE], BATCH, backend="gpu"), "gpu"),
        (lambda: ops.tbe_forward([TABLE], BATCH, feature_table_map=[1]), "feature_table_map"),
        (lambda: ops.tbe_backward([TABLE], BATCH, TABLE.T, {}), r"grad_output: has the shape"),
        (
            lambda: ops.tbe_backward([TABLE], BATCH, TABLE[:2], {"lr": 1}),
            'optimizer: has the unknown key "lr"',
        ),
        (lambda: ops.tbe_backward([TABLE], BATCH, TABLE[:2], {"name": "adam"}), "momentum1"),
        (lambda: ops.quantize_rows(TABLE, 3), "3"),
        (lambda: ops.deduplicate_bags(BATCH), "how many features"),
        (lambda: ops.expand_pooled(TWO_FEATURES, [2, 2], TABLE), "cannot be expanded"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(Error, match=message):
        call()


def test_bounds_are_repaired_in_place(backend):
    batch = Batch(np.array([0, 7, -1]), np.array([0, 2, 3]), per_sample_weights=np.ones(3))
    assert ops.bounds_check_indices([3], batch, backend=backend) == 1
    assert batch.indices.tolist() == [0, 0, -1]


def test_the_caches_operators(backend):
    linear = ops.linearize_cache_indices([-1, 0, 10], TWO_FEATURES, backend=backend)
    assert linear.tolist() == [10] * 5 + [1, 2, 3]
    assert linear.dtype.type is np.int64
    by_row = ops.linearize_cache_indices_from_row_idx([0, 10, 20], [1, 0], [3, 4], backend=backend)
    assert by_row.tolist() == [13, 4]
    unique = ops.get_unique_indices(linear, 10, backend=backend)
    assert (unique.unique_indices.tolist(), unique.counts.tolist()) == ([1, 2, 3, 10], [1, 1, 1, 5])
    cache = ops.CacheDirectory(1, 10, backend=backend)
    assert cache.locate([1]).tolist() == [-1]
    assert (cache.prefetch(linear) >= 0).tolist() == [False] * 5 + [True] * 3
    assert cache.counters()["num_unique_misses"] == 3


@pytest.mark.parametrize("bits", [16, 8, 4, 2])
def test_quantised_rows_are_looked_up(backend, bits):
    table = ops.quantize_rows(TABLE, bits, backend=backend)
    assert len(table["bytes"]) == 3
    output = ops.tbe_forward([table], BATCH, backend=backend)
    np.testing.assert_allclose(output, [[4, 40], [2, 20]], rtol=2e-3)


def test_pruning(backend):
    new_rows = [1, -1, 0]
    assert ops.pruned_lookup([new_rows], BATCH, backend=backend).tolist() == [1, 0, -1]
    hashed = [ops.make_pruning_hash_table(new_rows)]
    assert ops.pruned_lookup(hashed, BATCH, hashed=True, backend=backend).tolist() == [1, 0, -1]


def test_routing_and_back(backend):
    routed = ops.block_bucketize([{"size": 2, "keep_orig_idx": True}], 2, BATCH, backend=backend)
    assert routed.indices.tolist() == [0, 1, 2]
    back = Batch(routed.unbucketize_permute, BATCH.offsets, features=1)
    output = ops.unbucketize(TABLE[routed.indices], back, backend=backend)
    assert output.tolist() == [[4, 40], [2, 20]]


def test_postprocs(backend):
    on = {"backend": backend}
    permuted = ops.permute_features(TWO_FEATURES, [1], **on)
    assert (permuted.keys, permuted.indices.tolist()) == (["b"], [1, 2, 3])
    cut = ops.truncate_bags(TWO_FEATURES, [1, 0], keep="last", **on)
    assert cut.indices.tolist() == [6, 7, 6]
    assert ops.clamp_ids(permuted, [3], **on).indices.tolist() == [1, 2, 2]
    assert ops.hash_ids(permuted, [1], **on).indices.tolist() == [0, 0, 0]
    assert ops.append_negatives(permuted, [1], **on).indices.tolist() == [1, 0, 2, 0, 3, 0]
    weighed = ops.weigh_positions(BATCH, [[2, 3]], **on)
    assert weighed.per_sample_weights.tolist() == [2, 3, 2]


def test_deduplication_and_expansion_give_the_whole_batchs_output(backend):
    tables = [np.arange(16, dtype=np.float32).reshape(8, 2)] * 2
    fewer = ops.deduplicate_bags(TWO_FEATURES, backend=backend)
    assert fewer.inverse_indices.tolist() == [[0, 1, 0], [0, 1, 2]]
    output = ops.expand_pooled(fewer, [2, 2], ops.tbe_forward(tables, fewer), backend=backend)
    assert output.tolist() == ops.tbe_forward(tables, TWO_FEATURES).tolist()
    uses = ops.expand_pooled_backward(fewer, [2, 2], np.ones_like(output), backend=backend)
    assert uses.tolist() == [2, 2] + [1] * 8


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"moment": np.zeros(3, np.float32)}, r'state\[0\]: has the unknown key "moment"'),
        ({"momentum1": np.zeros((2, 3), np.float32)}, r"state\[0\].momentum1: has the shape"),
        ({"momentum1": np.zeros((3, 2))}, r"state\[0\].momentum1: is float64"),
    ],
)
def test_bad_state_is_named(state, message):
    with pytest.raises(Error, match=message):
        ops.tbe_backward([TABLE.copy()], BATCH, TABLE[:2], {"name": "exact_adagrad"}, state=[state])


def test_an_output_outlives_its_call_and_can_be_written():
    output = ops.tbe_forward([TABLE], BATCH)
    output += ops.tbe_forward([TABLE * 10], BATCH)
    assert output.tolist() == [[44, 440], [22, 220]]

"""Lookups of plain arrays, which the compiled module reads without the package's help."""

import os
import subprocess
import sys

import numpy as np
import pytest

import embsim
from embsim import Batch, Error, _native, ops
from embsim._calls import stream
from embsim._memory import watch_memory

TABLE = np.array([[1, 10], [2, 20], [3, 30]], np.float32)
IDS, OFFSETS = np.array([0, 2, 1]), np.array([0, 2, 3])
POOLED = [[4, 40], [2, 20]]


def directly(tables, batch):
    return _native.tbe_forward_directly(stream({}), tables, batch, "sum", None, "fp32")


def module(**options):
    tables = embsim.TableBatchedEmbedding(
        [{"name": "t", "rows": 3, "dim": 2, "placement": "device"}],
        optimizer={"learning_rate": 1},
        **options,
    )
    tables.set_table("t", TABLE)
    return tables


@pytest.mark.parametrize("integers", [np.int32, np.int64, np.longlong])
@pytest.mark.parametrize("table", [TABLE, TABLE.astype(np.float16), ops.quantize_rows(TABLE, 16)])
def test_usual_arrays_go_the_direct_way(table, integers):
    batch = Batch(IDS.astype(integers), OFFSETS.astype(integers), keys=["a"], features=1)
    assert directly([table], batch).tolist() == POOLED


@pytest.mark.parametrize(
    ("table", "ids"),
    [
        (np.asfortranarray(TABLE), IDS),
        (TABLE, np.array([0, 9, 2, 9, 1])[::2]),
        (TABLE, IDS.astype(">i8")),
        (TABLE, IDS.astype(np.uint8)),
        (TABLE, np.frombuffer(b"\0" + IDS.tobytes(), np.int64, offset=1)),
        (TABLE.tolist(), IDS),
    ],
)
def test_other_arrays_are_converted_first(table, ids):
    assert directly([table], Batch(ids, OFFSETS)) is None
    assert ops.tbe_forward([table], Batch(ids, OFFSETS)).tolist() == POOLED


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (Batch(IDS.astype(np.float32), OFFSETS), "indices: is float32"),
        (Batch(IDS + 1, OFFSETS), r"indices\[1\]: feature 0 has id 3"),
        (Batch(IDS, np.array([0, 3, 2, 3])), r"offsets\[2\]: is 2, less than"),
        (Batch(IDS, np.array([0, -(2**63), 3])), r"offsets\[1\]: is -9"),
        (Batch(IDS, OFFSETS, features=2), "has 1 or 2 features"),
        (Batch(IDS, OFFSETS, per_sample_weights=np.ones(2, np.float32)), "has 2 elements, not 3"),
    ],
)
def test_bad_batches_are_refused(batch, message):
    for forward in (
        lambda b: ops.tbe_forward([TABLE], b),
        module().forward,
        module().eval().forward,
    ):
        with pytest.raises(Error, match=message):
            forward(batch)


def test_an_output_keeps_its_values_while_any_view_of_it_lives():
    tables = module().eval()
    rows = [tables.forward(Batch(np.array([i % 3]), np.array([0, 1])))[0] for i in range(9)]
    assert np.array_equal(rows, np.tile(TABLE, (3, 1)))


def test_the_memory_of_a_dropped_output_serves_again():
    tables, batch = module().eval(), Batch(IDS, OFFSETS)
    address = tables.forward(batch).ctypes.data
    others = [np.empty(16, np.uint8) for _ in range(1000)]
    assert tables.forward(batch).ctypes.data == address not in {o.ctypes.data for o in others}


def test_training_keeps_its_own_copy_of_the_batch():
    tables, ids = module(), IDS.copy()
    tables.forward(Batch(ids, OFFSETS))
    ids[:] = 0
    with pytest.raises(Error, match=r"has the shape \(1, 4\)"):
        tables.backward(np.ones((1, 4), np.float32))
    tables.backward(np.ones((2, 2), np.float32))
    assert np.array_equal(tables.table("t")["weights"], TABLE - 1)


def test_evaluation_repairs_a_copy_of_the_batch():
    ids = np.array([0, 2, 7])
    output = module(bounds_check_mode="ignore").eval().forward(Batch(ids, OFFSETS))
    assert output.tolist() == [[4, 40], [1, 10]]
    assert ids.tolist() == [0, 2, 7]


def test_refused_batches_leave_nothing_behind():
    tables, bad = module().eval(), Batch(IDS + 1, OFFSETS)
    with watch_memory() as growth:
        for _ in range(20_000):
            with pytest.raises(Error):
                tables.forward(bad)
    assert growth.bytes < 8 << 20


def test_an_empty_feature_map_is_the_default():
    assert module(feature_table_map=[]).forward(Batch(IDS, OFFSETS, keys=["t"])).tolist() == POOLED


def test_a_thread_that_has_run_no_loop_can_fork():
    script = """
import os, threading, numpy as np, embsim
batch = embsim.Batch(np.zeros(100_000, int), np.arange(100_001))
arguments = ([np.ones((1, 4), np.float32)], batch)
thread = threading.Thread(target=embsim.ops.tbe_forward, args=arguments, kwargs={"threads": 2})
thread.start()
thread.join()
child = os.fork()
os._exit(child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def compare_every_width_with_plain():
    """The values are such that every sum is exact, in any order."""
    random = np.random.default_rng(0)
    dims = [*range(1, 74), 96, 100, 127, 128, 129, 136, 160, 200, 256, 264]
    offsets = np.append(0, random.integers(0, 6, 5 * len(dims)).cumsum())
    ids = random.integers(-1, 7, offsets[-1])

    def table(dim, bits, layout):
        top = 2 ** min(bits, 8) - 1
        rows = random.integers(0, top + 1, (7, dim)).astype(np.float32)
        rows[:, 0], rows[:, -1] = 0, top
        rows = rows * 2.0 ** random.integers(-1, 2, (7, 1)) - 3
        rows = rows.astype(np.float32)
        return rows if bits == 32 else ops.quantize_rows(rows, bits, layout=layout)

    for bits in (32, 16, 8, 4, 2):
        for layout in ("tbe", "fused"):
            tables = [table(dim, bits, layout) for dim in dims]
            for weights in (None, random.integers(-2, 3, len(ids)).astype(np.float32)):
                batch = Batch(ids, offsets, per_sample_weights=weights)
                expected = ops.tbe_forward(tables, batch, backend="plain")
                np.testing.assert_array_equal(ops.tbe_forward(tables, batch), expected)


def with_instructions(limit):
    environment = os.environ | {"EMBSIM_SIMD": limit}
    command = [sys.executable, "-B", __file__]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("limit", ["", "avx2"])
def test_every_width_and_format_agrees_with_plain(limit):
    done = with_instructions(limit)
    assert done.returncode == 0, done.stderr


def test_an_unknown_instruction_set_is_refused():
    assert 'EMBSIM_SIMD: is "sse"' in with_instructions("sse").stderr


if __name__ == "__main__":
    compare_every_width_with_plain()

"""Arrays on a GPU. The package is linked to the interpreter, which also finds missing waits."""

import contextlib
import contextvars
import dataclasses
import sys
import types
from ctypes import byref, c_void_p

import ml_dtypes
import numpy as np
import pytest
from cuda_arrays import READ_ONLY, Array, counts_of, cuda, lent, new_stream, read, tensor_in

import embsim
from embsim import Batch, Error, GpuArray, ops

TABLE = np.arange(32, dtype=np.float32).reshape(8, 4)
BATCH = Batch(np.array([5, 6, 7, 5, 6, 1, 2, 3]), np.array([0, 2, 3, 5, 6, 7, 8]), keys=["a", "b"])
WEIGHTED = dataclasses.replace(BATCH, per_sample_weights=np.arange(8, dtype=np.float32))
GRADIENT = np.arange(24, dtype=np.float32).reshape(3, 8)
TABLES = [{"name": name, "rows": 8, "dim": 4} for name in "ab"]
ADAGRAD = {"name": "exact_row_wise_adagrad", "learning_rate": 0.5}


def on_gpu(value, **where):
    if isinstance(value, Batch):
        return Batch(**{key: on_gpu(member, **where) for key, member in vars(value).items()})
    return Array(value, **where) if isinstance(value, np.ndarray) else value


def as_lists(result, is_on_gpu):
    if isinstance(result, Batch | dict | tuple | list):
        members = vars(result) if isinstance(result, Batch) else result
        items = members.values() if isinstance(members, dict) else members
        return [as_lists(item, is_on_gpu) for item in items]
    if not hasattr(result, "shape"):
        return result
    assert isinstance(result, np.ndarray) != is_on_gpu
    values = read(result) if is_on_gpu else result
    return values.dtype.name, values.tolist()


@pytest.fixture(autouse=True)
def stream():
    with embsim.use_stream(handle := new_stream()):
        yield handle
    embsim.synchronize()
    assert not lent


def expansion(put):
    fewer = ops.deduplicate_bags(put(BATCH))
    output = ops.expand_pooled(fewer, [4, 4], ops.tbe_forward([put(TABLE)] * 2, fewer))
    return fewer, output, ops.expand_pooled_backward(fewer, [4, 4], output)


def update(put):
    tables, gradients = [put(TABLE.copy()), put(TABLE.copy())], put(np.zeros(8, np.float32))
    state = ops.zero_state(tables, ADAGRAD)
    more = {"state": state, "grad_per_sample_weights": gradients}
    ops.tbe_backward(
        tables, put(WEIGHTED), put(np.ones_like(GRADIENT)), {**ADAGRAD, "learning_rate": 0}, **more
    )
    ops.tbe_backward(tables, put(BATCH), put(GRADIENT), {"learning_rate": 0.5})
    embsim.synchronize()  # The arrays' owner knows nothing of the stream that has written them.
    return tables, state, gradients


def repair(put):
    batch = put(Batch(np.array([0, 9]), np.array([0, 2])))
    return ops.bounds_check_indices([8], batch), batch


OPERATORS = {
    "forward": lambda put: ops.tbe_forward([put(TABLE)] * 2, put(WEIGHTED)),
    "bf16": lambda put: ops.tbe_forward(
        [put(TABLE.astype(ml_dtypes.bfloat16))] * 2, put(BATCH), pooling="none", output_dtype="bf16"
    ),
    "empty": lambda put: ops.tbe_forward(
        [put(TABLE)], put(Batch(np.zeros(0, int), np.zeros(1, int)))
    ),
    "quantised": lambda put: ops.tbe_forward([ops.quantize_rows(put(TABLE), 16)] * 2, put(BATCH)),
    "unique": lambda put: ops.get_unique_indices(
        ops.linearize_cache_indices([0, 8, 16], put(BATCH)), 16
    ),
    "bucketize": lambda put: ops.block_bucketize([{"size": 4}] * 2, 2, put(WEIGHTED)),
    "postprocs": lambda put: ops.weigh_positions(
        ops.truncate_bags(ops.permute_features(put(BATCH), [1, 0]), [1, 1]), put(TABLE[:2])
    ),
    "expansion": expansion,
    "update": update,
    "repair": repair,
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_give_on_the_gpu_what_they_give_on_the_host(name):
    expected = as_lists(OPERATORS[name](lambda value: value), is_on_gpu=False)
    for _ in range(2):  # The second round has the first one's memory.
        assert as_lists(OPERATORS[name](on_gpu), is_on_gpu=True) == expected
        cuda("DeviceSynchronize")


MODULES = {
    "dense": lambda **o: embsim.TableBatchedEmbedding(
        [{**t, "placement": "device"} for t in TABLES], **o
    ),
    "cached": lambda **o: embsim.TableBatchedEmbedding(TABLES, cache={"sets": 1}, **o),
    "kv": lambda **o: embsim.KeyValueEmbedding(TABLES, buckets=1, **o),
    "hash": lambda **o: embsim.ManagedCollisionEmbedding(
        [{**t, "module": "hash"} for t in TABLES], collision=[{"max_probe": 8}], **o
    ),
}


@pytest.mark.parametrize("kind", MODULES)
def test_a_module_trains_alike_wherever_its_calls_run(kind):
    plain, module = (MODULES[kind](backend="cuda", optimizer=ADAGRAD) for _ in range(2))
    expected = []
    for _ in range(3):
        expected.append(plain.forward(BATCH))
        plain.backward(GRADIENT)

    context = module.prefetch(on_gpu(BATCH))
    with embsim.use_stream(new_stream()):
        first = module.forward(context)
    module.backward(context, Array(GRADIENT))
    second = module.forward(BATCH)
    module.backward(Array(GRADIENT))
    third = module.forward(on_gpu(BATCH))
    module.backward(Array(GRADIENT))
    assert np.array_equal(module.table("b")["weights"], plain.table("b")["weights"])
    assert np.array_equal([read(first), second, third.numpy()], expected)

    module.save("model.h5")
    served = embsim.QuantizedCollection("model.h5", backend="cuda")
    assert np.array_equal(read(served.forward(on_gpu(BATCH))), served.forward(BATCH))


def steady_counts(step):
    for _ in range(2):
        step()
        cuda("DeviceSynchronize")
    counts = counts_of(step)
    assert (counts["syncs"], counts["allocations"]) == (0, 0)
    return counts


def test_operators_neither_copy_nor_wait():
    tables, batch = [Array(TABLE), Array(TABLE)], on_gpu(BATCH)
    counts = steady_counts(
        lambda: ops.tbe_backward(tables, batch, ops.tbe_forward(tables, batch), {})
    )
    assert counts["kernels"] > 0
    assert (counts["copies"], counts["bytes_to_device"]) == (0, 0)
    assert counts["bytes_to_host"] == 2 * 8  # Each call reports whether it met a bad id.


@pytest.mark.parametrize("kind", ["dense", "cached"])
def test_a_dense_modules_step_does_not_involve_the_host(kind):
    module, batch = MODULES[kind](backend="cuda", optimizer=ADAGRAD), on_gpu(BATCH)

    def step():
        module.train().set_learning_rate(0.1)
        module.backward(module.forward(batch))
        module.release(module.prefetch(batch))

    counts = steady_counts(step)
    assert counts["bytes_to_device"] == 0
    assert counts["bytes_to_host"] <= 4 * 8
    assert counts["copies"] == 2 * 2  # Each batch's indices and offsets are kept, on the GPU.


@pytest.mark.parametrize(
    "spelt",
    [
        int,
        lambda handle: types.SimpleNamespace(cuda_stream=handle),
        lambda handle: types.SimpleNamespace(ptr=handle),
        lambda handle: types.SimpleNamespace(__cuda_stream__=lambda: (0, handle)),
    ],
)
def test_work_is_queued_on_the_callers_stream(spelt):
    table, stream = Array(TABLE), new_stream()
    with embsim.use_stream(spelt(stream)):
        ops.tbe_backward(
            [table],
            on_gpu(Batch(np.array([1]), np.array([0, 1]))),
            Array(TABLE[1:2]),
            {"learning_rate": 1},
        )
    assert table.streams_asked == [stream]
    assert read(table, stream)[:2].tolist() == [[0, 1, 2, 3], [0, 0, 0, 0]]


def test_the_default_stream_is_dlpacks_stream_one():
    table = Array(TABLE)
    with embsim.use_stream(0):
        output = ops.tbe_forward([table] * 2, on_gpu(BATCH))
    assert (table.streams_asked, output.stream) == ([1, 1], 1)
    assert np.array_equal(read(output), ops.tbe_forward([TABLE] * 2, BATCH))


def test_arrays_are_held_until_their_work_is_done(stream):
    first = Array(TABLE)
    ops.quantize_rows(first)
    ops.quantize_rows(Array(TABLE))
    assert len(lent) == 2
    cuda("StreamSynchronize", c_void_p(stream))
    ops.quantize_rows(first)
    assert [owner for _, owner in lent.values()] == [first]


def test_an_outputs_memory_is_used_again_only_once_it_is_dropped():
    table = Array(TABLE)

    def share():
        capsule = ops.quantize_rows(table)["bytes"].__dlpack__(max_version=(1, 0))
        return capsule, tensor_in(capsule).data

    kept, address = share()
    assert share()[1] != address
    del kept
    assert share()[1] == address


def test_synchronize_frees_the_outputs_that_were_dropped():
    tables, batch = [Array(TABLE)] * 2, on_gpu(BATCH)
    kept = ops.tbe_forward(tables, batch)
    for allocations in (1, 0):
        assert counts_of(lambda: ops.tbe_forward(tables, batch))["allocations"] == allocations
    embsim.synchronize()
    assert counts_of(lambda: ops.tbe_forward(tables, batch))["allocations"] == 1
    assert np.array_equal(read(kept), ops.tbe_forward([TABLE] * 2, BATCH))


def test_a_failed_allocation_frees_the_outputs_that_were_dropped():
    table, tall = Array(TABLE), changed(Array(TABLE), shape=(2**44, 4))
    ops.quantize_rows(table)
    with pytest.raises(Error, match="out of memory"):
        ops.quantize_rows(tall)
    assert counts_of(lambda: ops.quantize_rows(table))["allocations"] == 1


def test_pytorchs_tensors_go_on_its_current_stream(monkeypatch):
    """A stand-in refuses, as PyTorch does, to share a tensor that is attached or on another GPU."""
    stream, current = Array(TABLE, device=1).stream, []

    @contextlib.contextmanager
    def device(index):
        current.append(index)
        yield
        current.pop()

    class Tensor:
        is_cuda, shape, device = True, TABLE.shape, types.SimpleNamespace(index=1)

        def detach(self):
            assert current == [1]
            return table

    streams = {1: types.SimpleNamespace(cuda_stream=stream)}
    of_torch = types.SimpleNamespace(
        is_initialized=lambda: True, current_stream=streams.get, device=device
    )
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=of_torch, Tensor=Tensor))
    table = Array(TABLE, device=1)
    without_use_stream = contextvars.Context()
    output = without_use_stream.run(ops.quantize_rows, Tensor())["bytes"]
    assert (table.streams_asked, output.stream) == ([stream], stream)
    assert np.array_equal(output.numpy(), ops.quantize_rows(TABLE)["bytes"])


def test_a_postprocs_result_keeps_nothing_of_a_dropped_one():
    ops.deduplicate_bags(on_gpu(WEIGHTED))
    hashed = ops.hash_ids(on_gpu(BATCH), [8, 8])
    assert as_lists(hashed, is_on_gpu=True) == as_lists(
        ops.hash_ids(BATCH, [8, 8]), is_on_gpu=False
    )


def test_a_call_is_not_captured_in_a_graph(stream):
    batch = ops.hash_ids(on_gpu(BATCH), [8, 8])
    cuda("StreamBeginCapture", c_void_p(stream), 0)
    with pytest.raises(Error, match="stream: is being captured"):
        ops.clamp_ids(batch, [4, 4])
    cuda("StreamEndCapture", c_void_p(stream), byref(c_void_p()))


def test_a_result_has_a_shape_and_a_type():
    output = ops.tbe_forward([Array(TABLE, skip=4)] * 2, on_gpu(BATCH), output_dtype="fp16")
    expected = ops.tbe_forward([TABLE] * 2, BATCH, output_dtype="fp16")
    assert isinstance(output, GpuArray)
    assert (output.shape, output.dtype, output.device) == ((3, 8), np.float16, 0)
    assert np.array_equal(read(output.reshape(-1, 4)[:5]), expected.reshape(-1, 4)[:5])
    assert np.array_equal(output[:2].numpy(), expected[:2])


def test_the_second_gpu():
    module = MODULES["dense"](backend="cuda", device=1)
    batch, outputs = on_gpu(BATCH, device=1), []
    with embsim.use_stream(batch.indices.stream):
        assert counts_of(lambda: outputs.append(module.forward(batch)))["devices"] == [1]
    assert outputs[0].__dlpack_device__() == (2, 1)
    assert np.array_equal(outputs[0].numpy(), module.forward(BATCH))


@pytest.mark.parametrize("asks", ["synchronize", "next call", "save"])
def test_a_bad_id_is_raised_later_and_once(stream, asks):
    module = MODULES["dense"](backend="cuda")
    module.forward(on_gpu(dataclasses.replace(BATCH, indices=BATCH.indices + 1)))
    cuda("StreamSynchronize", c_void_p(stream))
    later = {
        "next call": lambda: module.forward(on_gpu(BATCH)),
        "save": lambda: module.save("a.h5"),
    }
    with pytest.raises(Error, match=r"indices\[2\].*in an earlier call"):
        later.get(asks, embsim.synchronize)()
    assert np.array_equal(module.forward(on_gpu(BATCH)).numpy(), module.forward(BATCH))


def changed(array, **members):
    vars(array).update(members)
    return array


def forward(table, **where):
    return ops.tbe_forward([table], on_gpu(BATCH), feature_table_map=[0, 0], **where)


class OnRocm:
    def __dlpack_device__(self):
        return 10, 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: forward(TABLE), r"tables\[0\]: is on the host, but offsets is on GPU 0"),
        (lambda: forward(Array(TABLE, device=1)), "is on GPU 1, but offsets is on GPU 0"),
        (lambda: forward(OnRocm()), "DLPack's type 10"),
        (lambda: forward(Array(TABLE), backend="simd"), "is on GPU 0, but the call asks for"),
        (lambda: forward(Array(TABLE, float)), "must be float32 or float16 or bfloat16"),
        (lambda: forward(changed(Array(TABLE), strides=(1, 8))), r"tables\[0\]: has gaps"),
        (lambda: forward(Array(TABLE, skip=2)), "misaligned"),
        (lambda: forward(Array(TABLE.ravel())), r"has the shape \(32,\)"),
        (
            lambda: ops.bounds_check_indices(
                [8], Batch(changed(Array([1]), flags=READ_ONLY), Array([0, 1]))
            ),
            "indices: cannot be updated in place",
        ),
        (lambda: MODULES["dense"]().forward(on_gpu(BATCH)), "but the module is on simd"),
        (
            lambda: MODULES["dense"](backend="cuda", device=1).forward(on_gpu(BATCH)),
            "is on GPU 0, but the module is on another GPU",
        ),
        (lambda: ops.make_pruning_hash_table(Array([0])), "new_rows: is on GPU 0"),
        (lambda: embsim.use_stream("fast").__enter__(), "is not a CUDA stream"),
    ],
)
def test_a_wrong_device_or_layout_is_named(call, message):
    with pytest.raises(Error, match=message):
        call()

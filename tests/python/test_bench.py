"""Nothing here depends on how fast this machine is."""

import json
import pathlib
import sys
import time
import types

import numpy as np
import pytest

import embsim
from embsim import Batch, ops
from embsim.testing import check_kernel

SHAPE = "tables=2,rows=5000,dim=8,batch_size=8,bag=3,batches=3"
QUICK = {"rounds": 1, "threads": 1}


def forward(tables, indices, offsets, pooling):
    return ops.tbe_forward(tables, Batch(indices, offsets, features=len(tables)), pooling=pooling)


def medians(result):
    runs = [run for run in result["benchmarks"] if run["run_type"] == "aggregate"]
    return {run["backend"]: run for run in runs}


def test_a_kernel_is_timed_beside_ours_and_its_file_compares():
    def slow(tables, indices, offsets, pooling):
        time.sleep(0.02)
        return forward(tables, indices, offsets, pooling)

    for name, kernel in {"before": forward, "after": slow}.items():
        result = embsim.bench_kernel("tbe_forward", kernel, shape=SHAPE, **QUICK)
        pathlib.Path(name).write_text(json.dumps(dict(result)))
    ours, theirs = medians(result)["simd"], medians(result)["kernel"]
    assert theirs["run_name"] == "kernel/tbe_forward/sum/fp32/dim:8/bag:3/zipf:1.05"
    assert theirs["cpu_time"] < 20_000 <= theirs["real_time"]
    ratio = theirs["time_over_embsim"]
    assert ratio == pytest.approx(theirs["real_time"] / ours["real_time"])
    assert ratio == pytest.approx(ours["share_of_limit"] / theirs["share_of_limit"])
    assert f"{ratio:.2f}" in repr(result)
    with pytest.warns(embsim.Caution, match="a single time"):
        assert embsim.bench_compare("before", "after", filter="^kernel/")["regressed"]


def test_a_wrong_kernel_is_never_timed():
    kept = []

    def stale(tables, indices, offsets, pooling):
        kept.append(indices)
        return forward(tables, kept[0], offsets, pooling)

    with pytest.raises(AssertionError, match=r"wrong on tbe_forward/sum.*not timed: .*bag 0"):
        embsim.bench_kernel("tbe_forward", stale, shape=SHAPE, **QUICK)
    assert len(kept) == 2

    def narrow_ids(tables, indices, offsets, pooling):
        return forward(tables, indices & 0xFFFF, offsets, pooling)

    with pytest.raises(AssertionError, match="wrong on"):
        embsim.bench_kernel("tbe_forward", narrow_ids, shape="tables=1,rows=1e5,dim=1,batch_size=8")


def test_setup_is_done_once_and_one_function_serves_the_check_too():
    seen = {"arrays": 0, "modules": 0, "batches": 0, "ids": set()}

    def counted(kind, value):
        seen[kind] += 1
        return value

    @embsim.with_setup(
        lambda array: counted("arrays", array.copy()),
        module=lambda tables, pooling: counted("modules", (tables, pooling)),
        batch=lambda indices, offsets, module: counted(
            "batches", Batch(indices, offsets, features=len(module[0]))
        ),
    )
    def kernel(module, batch):
        seen["ids"].add(batch.indices.tobytes())
        return ops.tbe_forward(module[0], batch, pooling=module[1])

    embsim.bench_kernel("tbe_forward", kernel, shape=SHAPE, **QUICK)
    # Two batches are checked, each with a set-up of its own, and then the round has three.
    assert (seen["arrays"], seen["modules"], seen["batches"]) == (2 * 4 + 2 + 3 * 2, 2 + 1, 2 + 3)
    assert len(seen["ids"]) == 3
    assert check_kernel("tbe_forward", kernel, problems=5, large=False).problems == 5


@pytest.mark.parametrize("waiter", ["synchronize", "torch", "jax"])
def test_queued_work_is_waited_for(monkeypatch, waiter):
    queue = []

    def launch(tables, indices, offsets, pooling):
        output = np.zeros((8, 16), np.float32)
        queue.append(lambda: np.copyto(output, forward(tables, indices, offsets, pooling)))
        return output

    def drain(_outputs=None):
        while queue:
            time.sleep(0.01)
            queue.pop()()

    cuda = types.SimpleNamespace(is_initialized=lambda: True, synchronize=drain)
    if waiter != "synchronize":
        module = types.SimpleNamespace(cuda=cuda, Tensor=Batch, block_until_ready=drain)
        monkeypatch.setitem(sys.modules, waiter, module)
    synchronize = drain if waiter == "synchronize" else None
    result = embsim.bench_kernel(
        "tbe_forward", launch, synchronize=synchronize, shape=SHAPE, **QUICK
    )
    assert medians(result)["kernel"]["real_time"] >= 10_000


@pytest.mark.parametrize("copier", ["__array__", "get"], ids=["jax", "cupy"])
def test_a_kernel_on_a_gpu_is_awaited_and_not_held_to_the_hosts_limit(copier):
    def kernel(tables, indices, offsets, pooling):
        output = forward(tables, indices, offsets, pooling)
        methods = {copier: lambda *_, **__: output, "__dlpack_device__": lambda _: (2, 0)}
        return type("OnDevice", (), methods)()

    options = {"shape": SHAPE, "backend": "simd", **QUICK}
    with pytest.raises(embsim.Error, match="synchronize: is needed"):
        embsim.bench_kernel("tbe_forward", kernel, **options)
    result = embsim.bench_kernel("tbe_forward", kernel, synchronize=lambda: None, **options)
    assert medians(result)["kernel"]["share_of_limit"] is None
    assert "runs on a GPU" in result["notes"][-1]


def test_a_kernel_gets_only_what_it_supports():
    def kernel(tables, indices, offsets):
        assert (indices.dtype, offsets.dtype) == (np.int32, np.int32)
        return forward(tables, indices, offsets, "sum")

    supports = {"pooling": "sum", "index_dtype": "int32", "dim": range(4, 65, 4)}
    result = embsim.bench_kernel("tbe_forward", kernel, supports=supports, shape=SHAPE, **QUICK)
    assert medians(result).keys() == {"simd", "kernel"}
    for more, reason in [
        ({"pooling": "mean"}, "does not support pooling=sum"),
        ({"dim": 64}, "does not support dim=8"),
        ({"max_tables": 1}, "max_tables is below 2"),
        ({"max_bag_length": 2}, "max_bag_length is below 3"),
    ]:
        with pytest.raises(embsim.Error, match=reason):
            embsim.bench_kernel("tbe_forward", kernel, supports=supports | more, shape=SHAPE)


def test_a_backward_is_timed_on_the_optimizers_that_it_takes():
    embsim.generate_trace("t.h5", tables=2, rows=99, dim=4, batch_size=9, batches=3, vbe_ranks=2)

    def backward(
        tables,
        indices,
        offsets,
        pooling,
        batch_size_per_feature_per_rank,
        grad_output,
        optimizer,
        state,
        step,
    ):
        if optimizer["name"] != "exact_row_wise_adagrad":
            raise NotImplementedError("only row-wise Adagrad")
        assert optimizer["eps"] == 0.5
        sizes = batch_size_per_feature_per_rank
        batch = Batch(indices, offsets, batch_size_per_feature_per_rank=sizes)
        ops.tbe_backward(
            tables, batch, grad_output, optimizer, pooling=pooling, state=state, step=step
        )
        return {"tables": tables, "state": state}

    result = embsim.bench_kernel("tbe_backward", backward, "t.h5", supports={"eps": 0.5}, **QUICK)
    assert medians(result)["kernel"]["run_name"] == "kernel/tbe_backward/exact_row_wise_adagrad"
    assert len(result["benchmarks"]) == 4
    assert result["notes"][-1].endswith("only row-wise Adagrad")
    assert max(map(len, repr(result).splitlines())) <= 100

    supports = {"eps": 0.5, "optimizer": "exact_row_wise_adagrad"}
    result = embsim.bench_kernel("tbe_backward", backward, supports=supports, shape=SHAPE, **QUICK)
    [note] = [note for note in result["notes"] if "did not take" in note]
    assert "7 benchmarks" in note
    assert "it does not support optimizer=adam, exact_adagrad, exact_sgd, " in note


@pytest.mark.parametrize(
    ("op", "kernel"),
    [
        ("tbe_forward_quantized", forward),
        ("bounds_check_indices", lambda indices, **rest: {"indices": indices}),
        (
            "linearize_cache_indices",
            lambda indices, **rest: {"linear_cache_indices": indices + np.repeat([0, 5000], 24)},
        ),
        (
            "get_unique_indices",
            lambda linear_indices, max_indices: {"unique_indices": np.unique(linear_indices)},
        ),
    ],
)
def test_each_operator_has_problems_to_time(op, kernel):
    result = embsim.bench_kernel(op, kernel, shape=SHAPE, filter="int4|indices/", **QUICK)
    assert [run["backend"] for run in result["benchmarks"]] == ["simd"] * 2 + ["kernel"] * 2


@pytest.mark.parametrize(
    ("op", "kernel", "options", "message"),
    [
        ("hash_remap", forward, {}, "op: .*\n.*tbe_forward, tbe_backward"),
        ("forward", forward, {}, "is not an operator"),
        ("tbe_forward", "forward", {}, "kernel: is a str"),
        ("tbe_forward", forward, {"filter": "adam"}, "matches no benchmark of tbe_forward"),
        ("tbe_forward", forward, {"backend": ["simd", "plain"]}, "names several"),
        ("tbe_forward", lambda tables, indices, offsets: 0, {}, "it has no argument pooling"),
    ],
)
def test_what_cannot_be_timed_is_refused(op, kernel, options, message):
    with pytest.raises(embsim.Error, match=message):
        embsim.bench_kernel(op, kernel, shape=SHAPE, **options)

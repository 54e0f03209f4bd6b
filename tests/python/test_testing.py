import json
import pathlib
import re

import numpy as np
import pytest

import embsim
from embsim import Batch, ops
from embsim.testing import check_kernel


def pooled(tables, indices, offsets, pooling, feature_table_map, longest=None):
    if pooling != "sum":
        raise NotImplementedError("only sums")
    if feature_table_map is not None:
        tables = [tables[t] for t in feature_table_map]
    samples = (len(offsets) - 1) // len(tables)
    parts = [np.zeros((samples, table.shape[1]), np.float32) for table in tables]
    for bag in range(len(offsets) - 1):
        feature, sample = divmod(bag, samples)
        rows = indices[offsets[bag] : offsets[bag + 1]][:longest]
        parts[feature][sample] = tables[feature][rows[rows >= 0]].astype(np.float32).sum(axis=0)
    return np.hstack(parts)


def test_a_right_kernel_passes_and_is_told_what_it_skipped():
    summary = check_kernel("tbe_forward", pooled, problems=20, large=False)
    assert summary.problems == 20
    assert 0 < summary.worst_error_over_bound <= 1
    assert {"only sums", "it has no argument per_sample_weights"} <= summary.skipped.keys()


def test_a_kernel_need_not_know_of_shared_tables():
    def kernel(tables, indices, offsets, pooling):
        return pooled(tables, indices, offsets, pooling, None)

    assert check_kernel("tbe_forward", kernel, problems=20, large=False).problems == 20
    with pytest.warns(embsim.Caution, match="16 bits where fp32 was asked for"):
        check_kernel(
            "tbe_forward",
            lambda tables, indices, offsets, pooling: kernel(
                tables, indices, offsets, pooling
            ).astype(np.float16),
            problems=3,
            large=False,
        )


def test_a_wrong_kernel_is_shrunk_to_a_case_that_fails_again():
    with pytest.raises(AssertionError, match="tbe_forward is wrong") as caught:
        check_kernel(
            "tbe_forward",
            lambda tables, indices, offsets, pooling, feature_table_map: pooled(
                tables, indices, offsets, pooling, feature_table_map, longest=32
            ),
        )
    assert re.search(r"offsets = int\d+\[2\] \[0, 3\d\]", str(caught.value))
    case = str(caught.value).rpartition("--case ")[2]
    verdicts = {c["backend"]: c["passed"] for c in embsim.check(case=case)["checks"]}
    assert (verdicts["file"], verdicts["simd"]) == (False, True)


def backward(tables, indices, offsets, pooling, grad_output, optimizer, step, state, **more):
    table_of = more.pop("feature_table_map", None)
    ops.tbe_backward(
        tables,
        Batch(indices, offsets, **more),
        grad_output,
        optimizer,
        state=state,
        step=step,
        pooling=pooling,
        feature_table_map=table_of,
    )
    return {"tables": tables, "state": state}


def test_backward_takes_and_gives_nested_values():
    assert check_kernel("tbe_backward", backward, problems=40).values > 1000

    def twice_the_gradient(grad_output, **inputs):
        return backward(
            grad_output=grad_output * grad_output.dtype.type(2), **{"state": None} | inputs
        )

    with pytest.raises(AssertionError, match=r"(?s)tbe_backward is wrong.*indices = int\d+\[1\]"):
        check_kernel("tbe_backward", twice_the_gradient)


def test_outputs_may_come_by_batch():
    def prefetch(policy, cache_sets, total_cache_hash_size, batches):
        cache = ops.CacheDirectory(cache_sets, total_cache_hash_size, policy=policy)
        return [cache.prefetch(ids) for ids in batches]

    assert check_kernel("cache_prefetch", prefetch, problems=10).values > 0


def test_a_check_of_nothing_fails():
    with pytest.raises(AssertionError, match="no argument max_indices"):
        check_kernel("get_unique_indices", lambda linear_indices: {})
    with pytest.raises(AssertionError, match="no output"):
        check_kernel("get_unique_indices", lambda **inputs: {}, problems=3)
    with pytest.raises(embsim.Error, match="returned None"):
        check_kernel("get_unique_indices", lambda **inputs: None)
    with pytest.raises(embsim.Error, match=r"choose from .*hash_ids"):
        check_kernel("forward", pooled)


def test_a_kernels_exception_shows_its_inputs():
    with pytest.raises(ZeroDivisionError) as caught:
        check_kernel("get_unique_indices", lambda **inputs: 1 // 0)
    assert "max_indices = " in caught.value.__notes__[0]


def test_a_kernel_must_return_an_output():
    with pytest.raises(AssertionError, match="returned no output"):
        check_kernel("tbe_forward", lambda **_: {})


def test_a_kernel_that_raises_is_shrunk():
    def kernel(tables, indices, offsets, pooling):
        if np.diff(offsets).max(initial=0) > 2:
            raise IndexError("a long bag")
        return pooled(tables, indices, offsets, pooling, None)

    with pytest.raises(IndexError) as caught:
        check_kernel("tbe_forward", kernel, supports={"pooling": "sum"})
    note = caught.value.__notes__[0]
    assert re.search(r"offsets = int\d+\[2\] \[0, 3\]", note)
    assert "--case" not in note
    again = {"supports": {"pooling": "sum"}, "case": re.search("case='(.*)'", note)[1]}
    with pytest.raises(IndexError, match="from the case"):
        check_kernel("tbe_forward", kernel, **again)
    assert check_kernel("tbe_forward", pooled, **again).problems == 1
    with pytest.raises(embsim.Error, match="is one of tbe_forward, not of hash_ids"):
        check_kernel("hash_ids", kernel, case=again["case"])


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("indices", lambda tables, indices: indices.fill(0)),
        (r"tables\[0\]", lambda tables, indices: np.add.at(tables[0], indices[:1], 1)),
        (r"tables\[0\]", lambda tables, _: tables[0][10**6 :][:1].fill(1)),
    ],
    ids=["ids", "a row", "an unlisted row of a tall table"],
)
def test_a_forward_must_leave_its_inputs_alone(name, change):
    def kernel(tables, indices, offsets, pooling):
        output = pooled(tables, indices, offsets, pooling, None)
        change(tables, indices)
        return output

    shape = {"rows": 10**7, "dim": 1, "batch_size": 2, "bag_length": 2}
    with pytest.raises(AssertionError, match=f"it changed its input {name}") as caught:
        check_kernel("tbe_forward", kernel, supports={"pooling": "sum"}, shapes=[shape])
    assert "--case" not in str(caught.value)


def test_state_that_is_not_returned_gives_a_warning(recwarn):
    def kernel(state=None, **inputs):
        return backward(state=state, **inputs)["tables"]

    options = {"problems": 10, "large": False}
    check_kernel("tbe_backward", kernel, supports={"optimizer": "exact_sgd"}, **options)
    assert not [warning for warning in recwarn if "was not checked" in str(warning.message)]
    with pytest.warns(UserWarning, match=r"state \(momentum1, momentum2\) was not checked"):
        check_kernel("tbe_backward", kernel, supports={"optimizer": "adam"}, **options)


@pytest.mark.filterwarnings("error")
def test_the_manuals_backward_passes():
    page = (pathlib.Path(__file__).parents[2] / "docs/how-to/checking.md").read_text()
    [program] = [p for p in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "grad_" in p]
    program = program.replace("supports=supports", "supports=supports, large=False")
    exec(program, {"embsim": embsim, "np": np})


def test_failures_of_different_kernels_have_different_files():
    for shift in (1, 2):
        with pytest.raises(AssertionError):
            check_kernel(
                "tbe_forward",
                lambda tables, indices, offsets, pooling, shift=shift: (
                    shift + pooled(tables, indices, offsets, pooling, None)
                ),
            )
    assert len(list(pathlib.Path("embsim-failures").glob("*.json"))) == 2


def test_a_kernel_gets_only_what_it_supports_with_every_setting():
    def kernel(tables, indices, offsets, grad_output, optimizer, state):
        assert len(tables) <= 2
        assert all(t.dtype == np.float16 and t.shape[1] in (4, 8) for t in tables)
        assert all(len(t) <= 70_000 for t in tables)
        assert indices.dtype == offsets.dtype == np.int32
        assert (indices >= 0).all()
        assert (np.diff(offsets) <= 30).all()
        assert len(offsets) <= 1 + 100 * len(tables)
        assert optimizer["name"] == "exact_row_wise_adagrad"
        assert (optimizer["weight_decay"], optimizer["stochastic_rounding"]) == (0, True)
        return backward(tables, indices, offsets, "mean", grad_output, optimizer, 1, state)

    supports = {
        "pooling": "mean",
        "optimizer": "exact_row_wise_adagrad",
        "weight_decay": 0,
        "stochastic_rounding": [True],
        "dtype": np.float16,
        "index_dtype": "int32",
        "dim": range(4, 9, 4),
        "pruned_ids": False,
        "max_tables": 2,
        "max_rows": 70_000,
        "max_bag_length": 30,
        "max_batch_size": 100,
    }
    summary = check_kernel("tbe_backward", kernel, supports=supports, problems=100)
    assert (summary.problems, summary.large) == (100, {})
    assert all(re.search("`supports` keeps|`problems` is", reason) for reason in summary.skipped)


@pytest.mark.parametrize(
    ("supports", "message"),
    [
        ({"optimizer": "adam"}, "supports.optimizer: does not apply to tbe_forward"),
        ({"pooling": "max"}, "supports.pooling"),
        ({"dtype": "int32"}, "supports.dtype"),
        ({"index_dtype": "fp32"}, "must be int32 or int64"),
        ({"dim": []}, "is empty"),
        ({"max_rows": 0}, "from 1"),
    ],
)
def test_bad_supports_are_refused(supports, message):
    with pytest.raises(embsim.Error, match=message):
        check_kernel("tbe_forward", pooled, supports=supports)


@pytest.mark.parametrize(
    "supports", [{"weight_decay": 0.01}, {"max_norm": [1.0]}, {"max_gradient": 0}]
)
def test_a_value_that_the_kernel_would_not_get_is_refused(supports):
    with pytest.raises(embsim.Error, match="can only be turned on or off"):
        check_kernel("tbe_backward", backward, supports=supports)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([5, 2**33], None),
        ([5, 6], "does not list row 8589934592"),
        ([2**33, 5], "must rise"),
        ([5], "rows"),
    ],
)
def test_a_case_lists_the_rows_of_a_tall_table(rows, message):
    inputs = {"tables": [[[1], [2]]], "indices": [2**33, 5, 5], "offsets": [0, 3], "pooling": "sum"}
    inputs["tall_tables"] = [{"table": 0, "height": 2**34, "rows": rows}]
    case = {"op": "tbe_forward", "inputs": inputs, "outputs": {"output": [4]}}
    pathlib.Path("case.json").write_text(json.dumps(case))
    if message is None:
        assert embsim.check(case="case.json")["passed"]
    else:
        with pytest.raises(embsim.Error, match=message):
            embsim.check(case="case.json")

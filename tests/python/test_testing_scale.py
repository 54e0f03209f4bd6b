"""check_kernel on tall tables, a user's shapes and a trace."""

import re
import resource
import warnings

import numpy as np
import pytest
from spoilt_kernels import KERNELS, POOLED, at_most, check, forward, narrowed, spoiler

import embsim
from embsim import Batch, ops
from embsim._kernel_calls import MAIN_OUTPUTS
from embsim.testing import check_kernel


def test_a_failure_in_a_tall_table_shrinks_to_one_lookup():
    for op in KERNELS:
        spoil = spoiler("row", narrowed(np.uint16))
        with pytest.raises(
            AssertionError, match=r"(?s)indices = int\d+\[1\].*except in rows"
        ) as caught:
            check(op, spoil, problems=5)
        case = re.search("case='(.*)'", str(caught.value))[1]
        with pytest.raises(AssertionError, match="from the case"):
            check(op, spoil, case=case)
        assert check(op, spoiler(), case=case).most_elements > 2**16


def test_a_kernel_that_copies_whole_tables_gets_shorter_ones():
    def kernel(tables, indices, offsets, pooling):
        return forward(spoiler())([table.copy() for table in tables], indices, offsets, pooling)

    with pytest.warns(UserWarning, match="needs whole tables in memory"):
        summary = check_kernel("tbe_forward", kernel, supports=POOLED, problems=5)
    assert 2**24 < summary.most_elements < 2**25
    assert "a tall table" not in summary.large
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        summary = check_kernel("tbe_forward", kernel, supports=POOLED, problems=5, copy_limit=10**7)
    assert 9 * 10**6 < summary.most_elements <= 10**7


SHORT_BATCHES = POOLED | {"max_tables": 1, "max_bag_length": 8, "max_batch_size": 50}


def with_preamble(preamble):
    """Gives a right kernel that first calls `preamble` with its tables and its offsets."""

    def kernel(tables, indices, offsets, pooling):
        preamble(tables, offsets)
        return forward(spoiler())(tables, indices, offsets, pooling)

    return kernel


def test_a_kernel_that_fills_memory_for_every_row_is_stopped_in_time():
    def fill(tables, _offsets):
        assert tables[0].size <= 2**28
        np.ones(tables[0].size, np.uint8)

    np.ones(3 * 2**27, np.uint8)  # An earlier peak must not hide the kernel's.
    with pytest.warns(UserWarning, match="cut to 67,108,864 elements"):
        check_kernel("tbe_forward", with_preamble(fill), supports=SHORT_BATCHES, problems=5)


def test_a_kernel_that_returns_dense_gradients_gets_shorter_tables():
    def kernel(tables, indices, offsets, grad_output, optimizer, state):
        assert len(tables[0]) < 2**25
        gradient = np.zeros(tables[0].shape, np.float32)
        samples = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        np.add.at(
            gradient,
            indices,
            grad_output.reshape(-1, gradient.shape[1])[samples].astype(np.float32),
        )
        return {"gradients": [gradient]}

    plain = {"optimizer": "exact_adagrad", "pruned_ids": False, "max_gradient": False}
    supports = SHORT_BATCHES | plain | {"pooling": "sum"}
    with pytest.warns(UserWarning, match="needs whole tables in memory"):
        check_kernel("tbe_backward", kernel, supports=supports, problems=5)


def test_a_lack_of_memory_is_excused_only_by_tall_tables():
    def on_tall_tables(tables, _offsets):
        if tables[0].size > 2**30:
            raise MemoryError

    def on_long_bags(_tables, offsets):
        if np.diff(offsets).max(initial=0) > 200:
            raise MemoryError

    with pytest.warns(UserWarning, match="copy_limit"):
        kernel = with_preamble(on_tall_tables)
        check_kernel("tbe_forward", kernel, supports=SHORT_BATCHES, problems=5)
    with pytest.raises(MemoryError, match="from bags of thousands"):
        check_kernel("tbe_forward", with_preamble(on_long_bags), supports=POOLED, problems=5)


@pytest.mark.filterwarnings("error")
def test_a_kernel_may_reserve_memory_and_meets_no_limit():
    limit = resource.getrlimit(resource.RLIMIT_DATA)

    def reserve(_tables, _offsets):
        assert resource.getrlimit(resource.RLIMIT_DATA) == limit
        np.empty(2**30, np.uint8)

    kernel = with_preamble(reserve)
    summary = check_kernel("tbe_forward", kernel, supports=SHORT_BATCHES, problems=5)
    assert summary.large.keys() == {"a tall table", "a table past 2^32 rows"}
    assert summary.skipped["a batch past 2^16 samples: `supports` keeps it smaller"] == 1


def test_a_warning_names_the_shapes_that_went_unchecked():
    def decline(_tables, offsets):
        if offsets[-1] > 3000:
            raise NotImplementedError

    supports = POOLED | {"dim": 512, "max_tables": 1}
    with pytest.warns(UserWarning) as caught:
        check_kernel("tbe_forward", with_preamble(decline), supports=supports, problems=5)
    [message] = [str(warning.message) for warning in caught]
    assert "bags of thousands (the kernel took no such problem)" in message
    assert "a bag past 2^16 ids (rows of 512 need too much memory)" in message
    assert "hundreds of tables" not in message


def test_the_narrowest_rows_get_ids_past_32_bits():
    with pytest.raises(AssertionError, match=r"from a table past 2\^32 rows"):
        check("tbe_forward", spoiler("row", narrowed(np.uint32)), {"dim": [32, 64]}, problems=9)


def test_wide_rows_get_a_large_batch_too():
    def kernel(tables, indices, offsets, pooling):
        spoil = spoiler("sample", at_most(65_534)) if tables[0].shape[1] >= 32 else spoiler()
        return forward(spoil)(tables, indices, offsets, pooling)

    supports = POOLED | {"dim": [4, 32], "max_tables": 1, "max_bag_length": 2}
    with pytest.raises(AssertionError, match="from a batch past"):
        check_kernel("tbe_forward", kernel, supports=supports, problems=20)


def test_every_listed_width_gets_large_problems():
    seen = set()

    def note(tables, offsets):
        seen.add((tables[0].shape[1], tables[0].size > 2**32, len(offsets) > 2000))

    supports = POOLED | {"dim": [9, 10, 11], "max_tables": 1, "max_batch_size": 3000}
    check_kernel("tbe_forward", with_preamble(note), supports=supports, problems=5)
    assert seen >= {(dim, is_tall, not is_tall) for dim in (9, 10, 11) for is_tall in (False, True)}


def quantized(tables, indices, offsets, pooling):
    return ops.tbe_forward(tables, Batch(indices, offsets), pooling=pooling)


def linearize(cache_hash_size_cumsum, indices, offsets):
    return ops.linearize_cache_indices(cache_hash_size_cumsum, Batch(indices, offsets))


def test_quantised_tables_and_linear_ids_are_tall_too():
    def wrapped(kernel):
        return lambda indices, **more: kernel(indices=np.fmod(indices, 2**24), **more)

    fixed = {"variable_batch": False, "per_sample_weights": False, "shared_tables": False}
    assert check_kernel("tbe_forward_quantized", quantized, problems=5).most_elements > 2**32
    with pytest.raises(AssertionError, match="a tall table"):
        check_kernel(
            "tbe_forward_quantized",
            wrapped(lambda feature_table_map, output_dtype, **more: quantized(**more)),
            supports=fixed,
            problems=5,
        )
    assert "a tall table" in check_kernel("linearize_cache_indices", linearize, problems=5).large


@pytest.mark.parametrize("op", MAIN_OUTPUTS)
def test_every_operator_has_problems_past_16_bits(op):
    def kernel(**inputs):
        arrays = [*inputs.values(), *inputs.get("batches", ())]
        if any(isinstance(array, np.ndarray) and len(array) > 2**16 for array in arrays):
            raise KeyboardInterrupt  # Any other exception would be shrunk, which takes time.
        raise NotImplementedError

    shape = {"rows": 10**5, "dim": 1, "batch_size": 70_000, "bag_length": 1}
    with pytest.raises(KeyboardInterrupt):
        check_kernel(op, kernel, shapes=[shape])


def test_a_users_shapes_replace_the_drawn_ones():
    seen = set()

    def kernel(tables, indices, offsets, pooling):
        seen.add((*(table.shape for table in tables), len(offsets), *set(np.diff(offsets))))
        return forward(spoiler())(tables, indices, offsets, pooling)

    shape = {"rows": [10**8, 10], "dim": 64, "batch_size": 32, "bag_length": 3}
    assert check_kernel("tbe_forward", kernel, shapes=[shape], problems=2).problems == 2
    # The problems of two samples are the probes, which tell whether the kernel copies its tables.
    assert {problem for problem in seen if problem[2] != 5} == {((10**8, 64), (10, 64), 65, 3)}
    with pytest.raises(AssertionError, match=r"from shapes\[0\]"):
        check("tbe_backward", spoiler("table element", narrowed(np.int32)), shapes=[shape])
    with pytest.raises(embsim.Error, match=r"shapes\[0\].dim: has 3 numbers, not 1 or 2"):
        check_kernel("tbe_forward", kernel, shapes=[shape | {"tables": 2, "dim": [1, 2, 3]}])


def test_a_traces_batches_replace_the_drawn_ones(trace):
    seen = []

    def kernel(tables, indices, offsets):
        seen.append(indices.tolist())
        return forward(spoiler())(tables, indices, offsets, "sum")

    supports = {"pooling": "sum"}
    assert check_kernel("tbe_forward", kernel, trace=trace, supports=supports).problems == 8
    assert seen == [batch.indices.tolist() for batch in embsim.Trace(trace)][:8]
    supports |= {"max_tables": 1, "max_bag_length": 1}
    assert check_kernel("tbe_forward", kernel, trace=trace, supports=supports).problems == 16
    assert len(seen[-1]) <= 64
    with pytest.raises(AssertionError, match="from the trace"):
        check("tbe_backward", spoiler("row", narrowed(np.uint8)), trace=trace)

"""check_kernel on tall tables, a user's shapes and a trace."""

import resource
import warnings

import numpy as np
import pytest
from spoilt_kernels import KERNELS, POOLED, check, forward, narrowed, spoiler

import embsim
from embsim import Batch, ops
from embsim._kernel_calls import MAIN_OUTPUTS
from embsim.testing import check_kernel


def test_a_failure_in_a_tall_table_shrinks_to_one_lookup():
    for op in KERNELS:
        with pytest.raises(AssertionError, match=r"(?s)indices = int\d+\[1\].*zero except in rows"):
            check(op, spoiler("row", narrowed(np.uint16)), problems=5)


def test_a_kernel_that_copies_whole_tables_gets_shorter_ones():
    def kernel(tables, indices, offsets, pooling):
        return forward(spoiler())([table.copy() for table in tables], indices, offsets, pooling)

    with pytest.warns(UserWarning, match="needs whole tables in memory"):
        summary = check_kernel("tbe_forward", kernel, supports=POOLED, problems=5)
    assert 2**24 < summary.most_elements < 2**25
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        summary = check_kernel("tbe_forward", kernel, supports=POOLED, problems=5, copy_limit=10**7)
    assert 9 * 10**6 < summary.most_elements <= 10**7


def test_a_kernel_that_allocates_for_every_row_is_stopped_in_time():
    def kernel(tables, indices, offsets, pooling):
        for table in tables:
            np.empty(table.shape, table.dtype)
        return forward(spoiler())(tables, indices, offsets, pooling)

    limit = resource.getrlimit(resource.RLIMIT_DATA)
    with pytest.warns(UserWarning, match="copy_limit"):
        summary = check_kernel("tbe_forward", kernel, supports=POOLED, problems=5)
    assert summary.skipped == {"a tall table: it needs too much memory": 1}
    assert resource.getrlimit(resource.RLIMIT_DATA) == limit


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
    # The other size is that of the probe, which tells whether the kernel copies its tables.
    assert seen == {((rows, 64), (10, 64), 65, 3) for rows in (10**8, 2**16 - 10)}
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

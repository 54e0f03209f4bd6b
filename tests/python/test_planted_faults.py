"""Faults that only problems of real scale show, each checked with the default problems."""

import re

import numpy as np
import pytest
from spoilt_kernels import KERNELS, at_most, check, narrowed, spoiler

import embsim


def write_far_away(table):
    if len(table) > 2**24:
        table[len(table) // 3, 0] = 1


def zero_from(count):
    """Gives a change that loses all but the first elements of an array."""

    def change(values):
        values.reshape(-1)[count:] = 0
        return values

    return change


def place_rows_in_float32(output):
    starts = np.arange(len(output)) * output.shape[1]
    output[starts.astype(np.float32) != starts] = 0
    return output


TALL = r"a tall table|a table past 2\^32 rows"
FAULTS = {
    "ids in 16 bits": ("row", narrowed(np.uint16), TALL),
    "ids through float32": ("row", narrowed(np.float32), TALL),
    "ids in 32 bits": ("row", narrowed(np.uint32), TALL),
    "row * D in int32": ("table element", narrowed(np.int32), TALL),
    "row * D in uint32": ("table element", narrowed(np.uint32), TALL),
    "bytes in uint32": ("table byte", narrowed(np.uint32), TALL),
    "lengths in 8 bits": ("length", narrowed(np.uint8), "bags of thousands"),
    "lengths in 16 bits": ("length", narrowed(np.uint16), "a bag past"),
    "a mean's divisor in 16 bits": ("divisor", narrowed(np.uint16), "a bag past"),
    "a buffer of 4,096 ids": ("length", at_most(4096), "bags of thousands"),
    "one id lost at 2^16": ("position", lambda i: i - (i == 65_536), "a bag past"),
    "offsets in 16 bits": ("offset", narrowed(np.uint16), "a bag past"),
    "table numbers in 9 bits": ("table", lambda t: t % 512, "hundreds of tables|an output past"),
    "a grid of 65,535 samples": ("sample", at_most(65_534), "a batch past"),
    "long sums in fp16": ("accumulator", lambda _: np.float16, "times its bound"),
}
FORWARD_FAULTS = {"columns in 16 bits": ("column", narrowed(np.uint16), "an output past")}
BACKWARD_FAULTS = {
    "sorting by 24 bits": ("sort key", lambda rows: rows % 2**24, TALL),
    "the state's bytes in uint32": ("state byte", narrowed(np.uint32), TALL),
    "a stray write": ("afterwards", write_far_away, "no lookup touches"),
    "a buffer of 4,096 duplicates": ("count", at_most(4096), "4,200 times"),
    "counts in 16 bits": ("count", narrowed(np.uint16), "2\\^16 times"),
    "a grid of 65,535 rows": ("distinct", at_most(65_535), "a batch past"),
}

FAULTS_OF = {"tbe_forward": FAULTS | FORWARD_FAULTS, "tbe_backward": FAULTS | BACKWARD_FAULTS}

# These faults are in a kernel's path for some widths: the supported widths, and those of the path.
WIDE_FAULTS = {
    "row * D in int32": ([64, 128, 256], [128], "table element", narrowed(np.int32), TALL),
    "a buffer of 256 ids": ([64, 128, 256], [256], "length", at_most(256), "bags of thousands"),
    "4,096 samples": (range(4, 513, 4), [512], "sample", at_most(4095), "a batch of thousands"),
    "512 samples": (None, range(257, 4097), "sample", at_most(511), "a batch of thousands"),
}
WIDE_BACKWARD_FAULTS = {
    "8,192 rows": (None, [128], "distinct", at_most(8192), "a batch of thousands"),
    "4,096 duplicates": ([64, 96, 192], [96], "count", at_most(4096), "4,200 times"),
}
PRODUCTION_FAULTS = {
    "positions in 18 bits": ("position in batch", lambda i: i % 2**18, r"2\^18 ids"),
    "a workspace of 2^22 floats": ("terms", zero_from(2**22), "times its bound"),
    "a grid of 2^17 samples": ("sample", at_most(2**17 - 1), r"2\^17 samples"),
    "output offsets in float32": ("output", place_rows_in_float32, r"2\^24 outputs"),
}


def cases(op, faults):
    return [pytest.param(op, *fault, id=f"{op}: {label}") for label, fault in faults.items()]


@pytest.mark.parametrize(
    ("op", "name", "change", "found"),
    [case for op, faults in FAULTS_OF.items() for case in cases(op, faults)],
)
@pytest.mark.parametrize("limits", [{}, {"dim": 64}], ids=["any dim", "dim 64"])
def test_a_fault_is_caught_and_its_case_fails_again(op, name, change, found, limits):
    with pytest.raises((AssertionError, IndexError)) as caught:
        check(op, spoiler(name, change), limits)
    caught.match(found)
    text = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
    case = re.search("case='(.*)'", text)[1]
    verdicts = {
        c["backend"]: c["passed"] for c in embsim.check(case=case, backend="simd")["checks"]
    }
    assert verdicts == {"simd": True} | ({"file": False} if caught.type is AssertionError else {})


@pytest.mark.parametrize(
    ("op", "dims", "spoilt_dims", "name", "change", "found"),
    cases("tbe_forward", WIDE_FAULTS) + cases("tbe_backward", WIDE_BACKWARD_FAULTS),
)
def test_a_fault_on_the_path_of_wide_rows_is_caught(op, dims, spoilt_dims, name, change, found):
    with pytest.raises(AssertionError, match=found):
        check(op, spoiler(name, change), dims and {"dim": dims}, spoilt_dims)


@pytest.mark.parametrize(("op", "name", "change", "found"), cases("tbe_forward", PRODUCTION_FAULTS))
def test_a_fault_in_a_batch_of_production_size_is_caught(op, name, change, found):
    with pytest.raises(AssertionError, match=found):
        check(op, spoiler(name, change))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limits", [{}, {"dim": 64}], ids=["any dim", "dim 64"])
@pytest.mark.parametrize("op", KERNELS)
def test_the_kernels_pass_without_their_faults(op, limits):
    summary = check(op, spoiler(), limits)
    assert not summary.skipped
    assert len(summary.large) == 13
    assert summary.most_elements > 2**32

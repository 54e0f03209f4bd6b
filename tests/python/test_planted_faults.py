"""Faults that only problems of real scale show, each checked with the default problems."""

import numpy as np
import pytest
from spoilt_kernels import KERNELS, at_most, check, narrowed, spoiler

import embsim


def write_far_away(table):
    if len(table) > 2**24:
        table[len(table) // 3, 0] = 1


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

at_each_width = pytest.mark.parametrize("limits", [{}, {"dim": 64}], ids=["any dim", "dim 64"])


@at_each_width
@pytest.mark.parametrize(
    ("op", "name", "change", "found"),
    [
        pytest.param(op, *fault, id=f"{op}: {label}")
        for op, more in (("tbe_forward", FORWARD_FAULTS), ("tbe_backward", BACKWARD_FAULTS))
        for label, fault in (FAULTS | more).items()
    ],
)
def test_a_fault_is_caught_and_its_case_fails_again(op, name, change, found, limits):
    with pytest.raises((AssertionError, IndexError)) as caught:
        check(op, spoiler(name, change), limits)
    caught.match(found)
    text = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
    case = text.rpartition("--case ")[2].splitlines()[0]
    verdicts = {
        c["backend"]: c["passed"] for c in embsim.check(case=case, backend="simd")["checks"]
    }
    assert verdicts == {"simd": True} | ({"file": False} if caught.type is AssertionError else {})


@at_each_width
@pytest.mark.parametrize("op", KERNELS)
def test_the_kernels_pass_without_their_faults(op, limits):
    summary = check(op, spoiler(), limits)
    assert not summary.skipped
    assert len(summary.large) == 10
    assert summary.most_elements > 2**32

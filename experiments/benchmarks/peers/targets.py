"""What each key measures, and what it must reach."""

import statistics
from dataclasses import dataclass

from .measure import Case


@dataclass(frozen=True)
class Key:
    module: str
    target: float = 0
    """The least that the ratio may be."""
    floor: float = 0
    """The least that any one case's ratio may be."""


KEYS = {
    "field_float": Key("field", 1.4, floor=1),
    "field_quantized": Key("field", 2, floor=1),
    "field_step": Key("field", 3),
    "forward_of_gather": Key("gather", 0.8),
    "replay_fbgemm_lru": Key("replay", 15),
    "replay_lru": Key("replay", 20),
    "replay_explain": Key("replay", 8),
    "replay_python": Key("replay_python", 2),
    # These must not fall below what version 0.1.0 reached on Zen 4.
    "forward_float": Key("forward", 1.81),
    "forward_quantized": Key("forward", 2.61),
    "backward": Key("backward", 1.63),
    "kv_lookup": Key("key_value", 0.61),
    "mch_remap": Key("mch", 5.5),
    "curve": Key("replay", 8.5),
    "import_text": Key("text_import", 0.71),
    "train": Key("train", 2.56),
    "replay_others": Key("replay"),
}

PLAN_SECONDS = 60
PLAN_BYTES = 4 * 10**9


def counted(cases: list[Case], threads: int = 1) -> list[Case]:
    """A key's ratio is from one thread, since FBGEMM's wheel uses one whatever it has."""
    return [case for case in cases if case.counts and case.threads == threads]


def mean_ratio(cases: list[Case]) -> float:
    """The geometric mean of the cases' ratios, or of those of their slowest group."""
    return min(
        statistics.geometric_mean(case.ratio() for case in cases if case.group == group)
        for group in {case.group for case in cases}
    )


def misses_of(key: str, cases: list[Case]) -> list[str]:
    """Says how a key falls short, with one sentence for each shortfall."""
    wanted, ratio = KEYS[key], mean_ratio(counted(cases))
    misses = [
        f"{key} has a case below {wanted.floor:g}: {case.name}, at {case.ratio():.2f}"
        for case in counted(cases)
        if case.ratio() < wanted.floor
    ]
    if ratio < wanted.target:
        return [f"{key} is {ratio:.2f}, and its target is {wanted.target:g}", *misses]
    return misses


def misses_of_plan(seconds: float, peak_bytes: int) -> list[str]:
    if seconds < PLAN_SECONDS and peak_bytes < PLAN_BYTES:
        return []
    return [
        f"plan takes {seconds:.0f} s and {peak_bytes / 1e9:.1f} GB, and its target is under "
        f"{PLAN_SECONDS} s and {PLAN_BYTES / 1e9:g} GB"
    ]

"""What deduplicating bags into VBE saves, when a session's samples share their user's features."""

import pathlib

import numpy as np
import pandas

import embsim
from _study import run

RANKS, SAMPLES, ROWS, BATCHES = 8, 16384, 10**6, 6
USER_FEATURES, HISTORY, ITEM_FEATURES = 8, 20, 8
LAYOUTS = {"a session on one rank": True, "spread over all ranks": False}


def record_sessions(trace: pathlib.Path, samples_in_a_session: int, on_one_rank: bool) -> None:
    # Rank r takes the samples whose number is r modulo the ranks.
    order = np.arange(SAMPLES).reshape(RANKS, -1).T.ravel() if on_one_rank else np.arange(SAMPLES)
    random = np.random.default_rng(0)
    lengths = np.repeat([HISTORY] * USER_FEATURES + [1] * ITEM_FEATURES, SAMPLES)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    tables: list[embsim.settings.Table] = [
        {"name": f"t{t}", "rows": ROWS, "placement": "device"}
        for t in range(USER_FEATURES + ITEM_FEATURES)
    ]
    with embsim.Recorder(trace, tables) as recorder:
        for _ in range(BATCHES):
            users = random.integers(
                ROWS, size=(USER_FEATURES, SAMPLES // samples_in_a_session, HISTORY)
            )
            items = random.integers(ROWS, size=ITEM_FEATURES * SAMPLES)
            repeated = users[:, order // samples_in_a_session]
            recorder.record(embsim.Batch(np.concatenate([repeated.ravel(), items]), offsets))


def costs(trace: pathlib.Path, postproc: str | None) -> "pandas.Series[float]":
    result = embsim.pipeline(
        trace,
        ranks=RANKS,
        schedule="sparse-dist",
        dense_us=(1000, 2000),
        postproc=postproc,
        pipeline_postproc=True,
    )
    (simulated,) = result["results"]
    stages = {stage["stage"]: stage["us"] for stage in simulated["stages"]}
    sent = result["collective_bytes"]
    return pandas.Series(
        {
            "ids sent": sent["exchange_ids"],
            "embeddings sent": sent["exchange_output"],
            "lookup and update": stages["lookup"] + stages["update"],
            "step": simulated["step_us"],
        }
    )


def measure(trace: pathlib.Path) -> pandas.DataFrame:
    shares = {}
    for layout, on_one_rank in LAYOUTS.items():
        for samples in (1, 2, 4, 8, 16, 32):
            record_sessions(trace, samples, on_one_rank)
            shares[layout, samples] = costs(trace, "deduplicate") / costs(trace, None)
    return pandas.DataFrame(shares).T.rename_axis(["", "samples in a session"])


if __name__ == "__main__":
    run(measure, {layout: f"What remains, {layout}" for layout in LAYOUTS}, log_x=True)

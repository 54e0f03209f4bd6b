"""The ranks' shares add up to the global batches."""

import os
import pathlib
import subprocess
import sys

import numpy as np
import pytest

import embsim
from embsim import Batch, Error, Recorder, Trace

TABLES = [{"name": key, "rows": 500, "dim": 8} for key in "ab"]


def share(step, rank, sizes=(4, 4)):
    """By feature, its bags."""
    random = np.random.default_rng([step, rank])
    return [[random.integers(500, size=random.integers(4)) for _ in range(n)] for n in sizes]


def batch_of(bags_by_feature, **more):
    bags = [bag for bags in bags_by_feature for bag in bags]
    ids = np.concatenate(bags)
    offsets = np.cumsum([0, *map(len, bags)])
    return Batch(ids, offsets, keys="ab", per_sample_weights=ids.astype(np.float32), **more)


def joined(shares):
    return [[bag for own in shares for bag in own[feature]] for feature in range(2)]


def start(ranks, world_size):
    return [Recorder("t.h5", TABLES, rank=rank, world_size=world_size) for rank in ranks]


def test_eight_ranks_give_the_trace_of_one_process():
    recorders = start(range(8), 8)
    with Recorder("whole.h5", TABLES) as whole:
        for step in range(5):
            for rank, recorder in enumerate(recorders):
                recorder.record(batch_of(share(step, rank)), labels=[rank] * 4)
            shares = [share(step, rank) for rank in range(8)]
            whole.record(batch_of(joined(shares)), labels=np.repeat(range(8), 4))
    assert embsim.replay("t.h5", explain=True) == embsim.replay("whole.h5", explain=True)
    for recorder in reversed(recorders):
        recorder.close()
    assert sorted(os.listdir()) == ["t.h5", "whole.h5"]
    assert pathlib.Path("t.h5").read_bytes() == pathlib.Path("whole.h5").read_bytes()


def test_variable_batch_sizes_are_kept_by_rank():
    sizes = [(1, 3), (2, 2), (0, 4)]
    shares = [share(0, rank, own) for rank, own in enumerate(sizes)]
    for recorder, bags, own in zip(start(range(3), 3), shares, sizes, strict=True):
        with recorder:
            recorder.record(batch_of(bags, batch_size_per_feature_per_rank=[[n] for n in own]))
    (batch,) = Trace("t.h5")
    assert batch.batch_size_per_feature_per_rank == [[1, 2, 0], [3, 2, 4]]
    assert batch.indices.tolist() == batch_of(joined(shares)).indices.tolist()
    assert batch.offsets.tolist() == batch_of(joined(shares)).offsets.tolist()


def test_a_path_that_is_opened_each_epoch_joins_the_same_epochs():
    for rank in range(2):
        for epoch in range(2):
            with Recorder("t.h5", TABLES, rank=rank, world_size=2) as recorder:
                recorder.record(batch_of(share(epoch, rank)), labels=[epoch] * 4)
    assert (os.listdir(), Trace("t.h5")[0].labels.tolist()) == (["t.h5"], [1] * 8)


def test_a_rank_does_not_join_what_an_earlier_attempt_left():
    script = """
import embsim, os
embsim.Recorder("t.h5").record(embsim.Batch([int(os.environ["ID"])], [0, 1], keys="a"))
"""
    for attempt, rank in ((0, 0), (1, 1), (1, 0)):
        variables = {"RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "ID": attempt}
        variables["TORCHELASTIC_ERROR_FILE"] = f"logs/run_{attempt}/attempt_0/{rank}/error.json"
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert Trace("t.h5")[0].indices.tolist() == [1, 1]


def test_an_earlier_trace_lasts_until_the_new_one_is_whole():
    with Recorder("t.h5", TABLES) as recorder:
        recorder.record(batch_of(share(0, 0)))
    earlier = pathlib.Path("t.h5").read_bytes()
    first, second = start(range(2), 2)
    with first:
        first.record(batch_of(share(1, 0)))
    assert [kept.read_bytes() for kept in pathlib.Path().glob("*/replaced-*.h5")] == [earlier]
    with second:
        second.record(batch_of(share(1, 1)))
    assert os.listdir() == ["t.h5"]


def test_a_missing_rank_is_named():
    for recorder in start([0, 1, 3], 4):
        with recorder:
            recorder.record(batch_of(share(0, recorder.rank)))
    with pytest.raises(Error, match="lacks rank 2 of 4"):
        embsim.replay("t.h5")


def test_a_batch_that_one_rank_lacks_shifts_no_other():
    first, second = start(range(2), 2)
    for step in range(4):
        first.record(batch_of(share(step, 0)), labels=[step] * 4)
    second.record(batch_of(share(0, 1)), labels=[0] * 4)
    with pytest.warns(embsim.Caution):
        second.record(Batch([1], [0, 1], keys=["a"]))
    second.record(batch_of(share(2, 1)), labels=[2] * 4)
    with pytest.warns(embsim.Caution, match="left out 2 batches .* lacks rank 1"):
        assert [set(batch.labels) for batch in Trace("t.h5")] == [{0}, {2}]


@pytest.mark.parametrize(
    "names",
    [
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ],
)
def test_the_launcher_tells_the_rank(monkeypatch, names):
    for name, value in zip(names, "23", strict=True):
        monkeypatch.setenv(name, value)
    recorder = Recorder("t.h5")
    assert (recorder.rank, recorder.world_size) == (2, 3)
    assert Recorder("own.h5", world_size=1).world_size == 1

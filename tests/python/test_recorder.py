import os

import numpy as np
import pytest

import embsim
from embsim import Batch, Error, Recorder, Trace

BATCH = Batch([1, 2, 3, -(2**60), 5], [0, 2, 3, 4, 5], keys=["a", "b"])


def test_each_key_is_a_table_in_whatever_order_the_keys_come(bags_in):
    with Recorder("t.h5") as recorder:
        recorder.record(BATCH, labels=[True, False], timestamps=[5, 6], dense=np.eye(2))
        other = Batch([8, 9, 4], [0, 1, 2, 3], keys=["b", "a", "unknown"])
        with pytest.warns(embsim.Caution, match="unknown will be left out"):
            recorder.record(other, labels=[1], timestamps=[7], dense=[[2, 3]])
    assert bags_in(recorder) == {"a": [[1, 2], [3], [9]], "b": [[-(2**60)], [5], [8]]}
    trace = Trace(recorder)
    assert [(t["ids"], t["rows"]) for t in trace.tables] == [("identity", 10), ("dense", 3)]
    assert (trace[0].labels.tolist(), trace[-1].dense.tolist()) == ([1, 0], [[2, 3]])
    with pytest.raises(IndexError):
        trace[2]


def test_a_pruned_id_is_not_folded_into_the_last_row():
    tables = [{"name": key, "rows": 4} for key in "ab"]
    with Recorder("t.h5", tables) as recorder, pytest.warns(embsim.Caution, match="has the id -1"):
        recorder.record(Batch([3, -1, 4, -1], [0, 2, 4], keys=["a", "b"]))
    assert [table["ids"] for table in Trace("t.h5").tables] == ["identity", "modulo"]


def test_times_become_seconds_and_bad_columns_lose_nothing():
    with Recorder("t.h5") as recorder:
        dense = np.zeros((2, 3))
        recorder.record(BATCH, timestamps=[1.7e9 + 0.5, 5], dense=dense)
        recorder.record(BATCH, timestamps=np.array([3000, 4500], "datetime64[ms]"), dense=dense)
        with pytest.raises(Error, match="timestamps"):
            recorder.record(BATCH, timestamps=np.array([1j, 2j], np.complex64), dense=dense)
        with pytest.raises(Error, match="dense: has the shape"):
            recorder.record(BATCH, timestamps=[1, 2], dense=dense.T)
    assert [batch.timestamps.tolist() for batch in Trace("t.h5")] == [[1_700_000_000, 5], [3, 4]]


def test_tables_may_share_features_and_features_tables(bags_in):
    tables = [{"name": "t", "rows": 4, "features": ["b", "a"]}, {"name": "a", "rows": 100}]
    with Recorder("t.h5", tables) as recorder:
        recorder.record(BATCH)
    assert list(bags_in("t.h5")) == ["b", "a@t", "a@a"]
    assert Trace("t.h5").feature_table_map == [0, 0, 1]
    assert Trace("t.h5")[0].indices.tolist() == [0, 1, 1, 2, 3, 1, 2, 3]


def test_variable_batches_are_kept(bags_in):
    sizes = [[1], [2]]
    batch = Batch([1, 2, 3], [0, 1, 2, 3], keys="ab", batch_size_per_feature_per_rank=sizes)
    with Recorder("t.h5") as recorder:
        recorder.record(batch)
        recorder.record(Batch([4, 5], [0, 1, 2], keys="ab"))
    assert bags_in("t.h5") == {"a": [[1], [4]], "b": [[2], [3], [5]]}
    assert embsim.replay("t.h5", cache_rows=32)["results"][0]["lookups"] == 5


def test_a_trace_can_be_copied(trace):
    source = Trace(trace, raw=True)
    with Recorder("copy.h5", source.tables) as recorder:
        for batch in source:
            recorder.record(batch)
    assert embsim.trace_stats("copy.h5") == embsim.trace_stats(trace)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (Batch([1], [0, 1], keys=["a"]), "lack 'b'"),
        (Batch([1], [0, 1, 5], keys=["a", "b"]), "offsets"),
        (Batch([-7], [0, 1, 1], keys=["a", "b"]), "has id -7"),
        (Batch([1], [0, 1, 1], keys=["a", "b"], per_sample_weights=[1]), "weights"),
        (Batch([], [0], keys=["a", "b"], batch_size_per_feature_per_rank=[[0], [0]]), "in kind"),
    ],
)
def test_a_bad_batch_loses_nothing(bad, message):
    with Recorder("t.h5") as recorder:
        recorder.record(BATCH)
        with pytest.raises(Error, match=f"batch 1: .*{message}"):
            recorder.record(bad)
        recorder.record(BATCH)
    assert len(Trace("t.h5")) == 2


def test_an_exception_in_the_job_keeps_what_was_recorded():
    with pytest.raises(KeyboardInterrupt), Recorder("t.h5") as recorder:
        recorder.record(BATCH)
        raise KeyboardInterrupt
    assert len(Trace("t.h5")) == 1
    with pytest.raises(Error, match="closed"):
        recorder.record(BATCH)


def test_no_batch_makes_no_trace():
    with pytest.raises(Error, match="no batch"):
        Recorder("t.h5").close()
    with pytest.raises(Error, match="folder"):
        Recorder("absent/t.h5")
    assert os.listdir() == []

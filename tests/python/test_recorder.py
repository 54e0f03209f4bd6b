import os
import pathlib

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


def test_an_id_beyond_its_table_goes_to_row_0_and_is_counted():
    with Recorder("t.h5", [{"name": "a", "rows": 4}]) as recorder:
        recorder.record(Batch([3, -1, 6, -7], [0, 4], keys=["a"]))
    assert Trace("t.h5")[0].indices.tolist() == [3, -1, 0, 0]
    assert Trace("t.h5", raw=True)[0].indices.tolist() == [3, -1, 6, -7]
    assert embsim.trace_stats("t.h5")["tables"][0]["out_of_range"] == 2


@pytest.mark.parametrize("module", ["kv", "mch", "hash"])
def test_a_virtual_or_managed_table_keeps_raw_ids(module):
    with Recorder("t.h5", [{"name": "a", "rows": 4, "module": module}]) as recorder:
        recorder.record(Batch([3, 7, 2**60], [0, 3], keys=["a"]))
    (table,) = embsim.trace_stats("t.h5")["tables"]
    assert (table["module"], table["distinct_ids"], table["out_of_range"]) == (module, 3, 0)
    assert embsim.zch("t.h5", module="hash", slots=10)["results"][0]["live_ids"] == 3


@pytest.mark.parametrize(("dtype", "row_bytes"), [("int8", 72), ("int4", 36), ("nfp8", 64)])
def test_a_quantised_table_has_its_own_bytes(dtype, row_bytes):
    with Recorder("t.h5", [{"name": "a", "rows": 4, "dim": 64, "dtype": dtype}]) as recorder:
        recorder.record(BATCH)
    assert Trace("t.h5").tables[0]["dtype"] == dtype
    assert embsim.curve("t.h5")["tables"][0]["row_bytes"] == row_bytes


def test_a_feature_may_be_empty_at_first_and_negative_later(bags_in):
    with Recorder("t.h5") as recorder:
        recorder.record(Batch([], [0, 0], keys=["a"]))
        recorder.record(Batch([-9], [0, 1], keys=["a"]))
    assert bags_in("t.h5") == {"a": [[], [-9]]}


def test_a_batch_with_too_many_new_ids_costs_no_other(bags_in):
    recorder = Recorder("t.h5", [{"name": "a", "rows": 2, "ids": "dense"}])
    for ids in ([5], [6, 7], [8]):
        recorder.record(Batch(ids, [0, len(ids)], keys=["a"]))
    with pytest.warns(embsim.Caution) as said:
        recorder.close()
    assert "left out 1 batch" in str(said[0].message)
    assert bags_in("t.h5") == {"a": [[5], [8]]}


def test_times_become_seconds_and_bad_columns_lose_nothing():
    with Recorder("t.h5", strict=True) as recorder:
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
    assert Trace("t.h5")[0].indices.tolist() == [0, 0, 1, 2, 3, 1, 2, 3]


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
        ("no batch at all", ""),
        (Batch([1], [0, 1, 1], keys=["a", "b"], per_sample_weights=[1]), "weights"),
        (Batch([], [0], keys="ab", batch_size_per_feature_per_rank=[[0, 0]] * 2), "2 ranks"),
    ],
)
def test_a_bad_batch_stops_neither_the_job_nor_the_recording(bad, message):
    with Recorder("t.h5") as recorder:
        recorder.record(BATCH)
        with pytest.warns(embsim.Caution, match=f"batch 1 is left out: .*{message}"):
            recorder.record(bad)
        recorder.record(BATCH)
    assert (len(Trace("t.h5")), recorder.batches, recorder.skipped) == (2, 2, 1)


def test_no_batch_makes_no_trace():
    with pytest.warns(embsim.Caution, match="no batch"):
        Recorder("t.h5").close()
    with pytest.raises(Error, match="folder"):
        Recorder("absent/t.h5")
    assert os.listdir() == []


def test_a_recorder_replaces_no_file_of_the_users():
    data = pathlib.Path("data.csv")
    data.write_text("item_id\n7\n")
    with pytest.raises(Error, match="overwrite=True"):
        Recorder(data)
    assert (os.listdir(), data.read_text()) == (["data.csv"], "item_id\n7\n")


def test_padding_is_not_recorded_as_lookups():
    with pytest.raises(embsim.Error, match="has a padding_idx"):
        embsim.Recorder("t.h5", [{"name": "a", "rows": 10, "dim": 4, "padding_idx": 0}])


def test_a_list_of_batches_is_one_step(bags_in):
    scored = Batch([3, -(2**60), 5], [0, 1, 1, 2, 3], keys=["c", "b"], per_sample_weights=[2, 3, 4])
    with Recorder("t.h5") as recorder:
        recorder.record([BATCH, scored], labels=[0, 1])
        for wrong, complaint in (
            (Batch([1, 2], [0, 1, 2], keys=["b"]), "'b' twice"),
            (Batch([1], [0, 1], keys=["c"]), "1 and 2 samples"),
            (Batch([1, 2], [0, 1, 2, 2], keys=["c", "d"]), "3 bags"),
        ):
            with pytest.warns(embsim.Caution, match=complaint):
                recorder.record([BATCH, wrong], labels=[0, 1])
    assert bags_in(recorder) == {"a": [[1, 2], [3]], "b": [[-(2**60)], [5]], "c": [[3], []]}
    assert list(Trace(recorder)[0].per_sample_weights) == [1, 1, 1, 3, 4, 2]


def test_a_deduplicated_batch_joins_a_plain_one():
    sizes = {"batch_size_per_feature_per_rank": [[1]], "inverse_indices": [[0, 0]]}
    with Recorder("t.h5", [{"name": key} for key in "cab"], strict=True) as recorder:
        recorder.record([BATCH, Batch([7], [0, 1], keys=["c"], **sizes)])
    trace = Trace(recorder)
    assert trace.samples == 2
    assert np.array_equal(trace[0].batch_size_per_feature_per_rank, [[1], [2], [2]])

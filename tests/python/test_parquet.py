import datetime
import gzip
import pathlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import embsim


def save(columns, name="in.parquet", **options):
    pq.write_table(pa.table(columns), name, **options)
    return name


@pytest.mark.parametrize(
    "kind",
    [
        pa.list_(pa.int32()),
        pa.large_list(pa.uint64()),
        pa.list_(pa.float64()),
        pa.list_(pa.decimal128(38, 10)),
        pa.list_(pa.dictionary(pa.int8(), pa.int64())),
    ],
)
def test_a_list_is_a_bag(bags_in, kind):
    column = pa.array([[1, 20_000_000], None, [], [None, 3]], kind)
    embsim.import_trace(save({"item_ids": column}, row_group_size=3), "t.h5")
    assert bags_in("t.h5") == {"item_ids": [[1, 20_000_000], [], [], [3]]}


def test_it_gives_the_trace_that_json_lines_do(bags_in):
    rows = [
        {"user_id": "ann", "events": [{"aid": 4}, {"aid": 2**62}]},
        {"user_id": "bo", "events": []},
    ]
    pq.write_table(pa.Table.from_pylist(rows), "in.parquet")
    pathlib.Path("in.jsonl").write_text("\n".join(str(row).replace("'", '"') for row in rows))
    pathlib.Path("in.gz").write_bytes(gzip.compress(pathlib.Path("in.parquet").read_bytes()))
    for name in ("in.parquet", "in.jsonl", "in.gz"):
        embsim.import_trace(name, name + ".h5")
    assert bags_in("in.parquet.h5") == bags_in("in.jsonl.h5") == bags_in("in.gz.h5")
    assert bags_in("in.parquet.h5")["events.aid"] == [[4, 2**62], []]


def test_rows_are_sorted_and_bagged_and_keep_their_labels(bags_in):
    start = datetime.datetime(2020, 1, 1)
    columns = {
        "item_id": [3, 2, 1],
        "order": ["y", "x", "x"],
        "timestamp": [start + datetime.timedelta(milliseconds=ms) for ms in (1500, 2, 1)],
        "label": [True, False, False],
    }
    embsim.import_trace(save(columns), "t.h5", sort_by="timestamp", bag_by="order")
    assert bags_in("t.h5") == {"item_id": [[1, 2], [3]]}
    batch = embsim.Trace("t.h5")[0]
    assert (batch.timestamps.tolist(), batch.labels.tolist()) == ([1577836800, 1577836801], [0, 1])


def test_many_blocks_and_files_keep_their_order(bags_in):
    files = [save({"id": range(k * 40_000, (k + 1) * 40_000)}, f"{k}.parquet") for k in (0, 1)]
    embsim.import_trace(files, "t.h5")
    assert bags_in("t.h5") == {"id": [[i] for i in range(80_000)]}


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([1.0, 2.0**60]), 'column "id": .*lost digits'),
        (pa.array([2.0**24], pa.float32()), "lost digits"),
        (pa.array([[(1, 2)]], pa.map_(pa.int8(), pa.int8())), 'column "id": is a map'),
        (pa.array([1, 2, 99]), 'in.parquet: sample 2: column "id": has id 99'),
    ],
)
def test_bad_columns_are_named(column, message):
    with pytest.raises(embsim.Error, match=message):
        embsim.import_trace(save({"id": column}), "t.h5", ids="identity", rows=10)


def test_a_cut_file_is_refused():
    path = pathlib.Path(save({"id": range(1000)}))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(embsim.Error, match=r"in\.parquet: cannot be read"):
        embsim.import_trace(path, "t.h5")


def test_merlins_sessions_import_and_replay(data, bags_in):
    path = data / "formats/merlin_lists.parquet"
    embsim.import_trace(path, "t.h5", batch_size=100)
    sessions = pq.read_table(path)["item_id/list"].to_pylist()
    assert bags_in("t.h5")["item_id/list"] == sessions
    (result,) = embsim.replay(path, columns="item_id/list", policy="lru", cache_rows=10**6)[
        "results"
    ]
    assert result["misses"] == len({item for session in sessions for item in session})

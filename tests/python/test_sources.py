"""Jobs take what is in memory, and folders of Parquet."""

import pathlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import embsim

IDS = np.array([[1, 7], [2, 7], [1, 8]])


@pytest.mark.parametrize(
    "given",
    [
        IDS,
        [IDS[:1], IDS[1:]],
        {"user_id": IDS[:, 0], "item_id": IDS[:, 1]},
        {"user_id": [1, 2, 1], "item_id": [[7], [7], [8]]},
        pa.table({"user_id": IDS[:, 0], "item_id": IDS[:, 1]}),
        {"indices": IDS.T.ravel(), "lengths": np.ones((2, 3), np.int32)},
        [
            embsim.Batch([1, 2, 7, 7], range(5), keys="ui"),
            embsim.Batch([1, 8], range(3), keys="ui"),
        ],
    ],
)
def test_ids_in_memory_are_read_as_their_file_would_be(bags_in, given):
    embsim.import_trace(given, "t.h5")
    assert list(bags_in("t.h5").values()) == [[[1], [2], [1]], [[7], [7], [8]]]
    assert embsim.replay(given, policy="lru", cache_rows=9)["results"][0]["misses"] == 4


def test_a_data_frame_takes_the_options_of_an_import(bags_in):
    pandas = pytest.importorskip("pandas")
    when = pandas.to_datetime(["2020-01-02", "2020-01-01", "2020-01-01"])
    frame = pandas.DataFrame({"order": [5, 4, 4], "item": [1, 2, 3], "when": when})
    embsim.import_trace(frame, "t.h5", columns="item", bag_by="order", sort_by="when")
    assert bags_in("t.h5") == {"item": [[2, 3], [1]]}


def test_what_holds_no_ids_is_refused():
    with pytest.raises(embsim.Error, match="holds no ids"):
        embsim.replay(7)
    with pytest.raises(embsim.Error, match="mixes"):
        embsim.replay([IDS, "ids.csv"])


def test_a_folder_of_parquet_is_read_as_one_file():
    stats = embsim.trace_stats(pathlib.Path(__file__).parents[1] / "data/import/parquet_folder")
    counts = {table["name"]: (table["lookups"], table["distinct_ids"]) for table in stats["tables"]}
    assert (stats["samples"], counts) == (4, {"user_id": (4, 3), "item_ids_seen": (6, 2)})


def test_parquets_strings_stay_strings():
    pq.write_table(pa.table({"id": ["007", "7"]}), "in.parquet")
    assert embsim.trace_stats("in.parquet")["tables"][0]["distinct_ids"] == 2


def test_a_flipped_bit_under_a_page_checksum_is_refused():
    ids = np.arange(100) + 0x0123456789
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    pq.write_table(pa.table({"id": ids}), "in.parquet", **options)
    file = pathlib.Path("in.parquet")
    file.write_bytes(file.read_bytes().replace(ids[50].tobytes(), (ids[50] ^ 1).tobytes()))
    with pytest.raises(embsim.Error, match=r"in\.parquet.*checksum"):
        embsim.trace_stats(file)


def test_a_series_is_a_frame_of_one_column():
    series = pytest.importorskip("pandas").Series(["a", "b", "a"], name="item")
    assert embsim.trace_stats(series)["tables"][0]["distinct_ids"] == 2

import os
import pathlib

import pytest

import embsim


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "ids.h5"
    embsim.generate_trace(
        path, tables=2, rows=2000, dim=8, pooling=3, batch_size=64, batches=12, zipf=1.05
    )
    return path


@pytest.fixture
def data():
    if "EMBSIM_TEST_DATA" not in os.environ:
        pytest.skip("EMBSIM_TEST_DATA is not set")
    return pathlib.Path(os.environ["EMBSIM_TEST_DATA"])


@pytest.fixture(params=embsim.ops.backends())
def backend(request):
    return request.param


@pytest.fixture
def bags_in():
    """By key, all the bags of a trace, with their raw ids."""

    def read(path):
        bags = {}
        for batch in embsim.Trace(path, raw=True):
            each = (len(batch.offsets) - 1) // batch.features
            sizes = batch.batch_size_per_feature_per_rank or [[each]] * batch.features
            bounds = zip(batch.offsets[:-1], batch.offsets[1:], strict=True)
            rest = [batch.indices[start:end].tolist() for start, end in bounds]
            for key, by_rank in zip(batch.keys, sizes, strict=True):
                bags.setdefault(key, []).extend(rest[: sum(by_rank)])
                rest = rest[sum(by_rank) :]
        return bags

    return read

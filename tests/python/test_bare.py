"""An installed package that was built without CUDA and RocksDB."""

import pytest

import embsim


def test_what_is_left_out_says_so(trace):
    with pytest.raises(embsim.Error, match="has no CUDA"):
        embsim.replay(trace, backend="cuda")
    with pytest.raises(embsim.Error, match="RocksDB"):
        embsim.KeyValueEmbedding([{"name": "k"}], store="rocksdb", folder=".")

"""An installed wheel that was built without CUDA, MPI and RocksDB, and has no extras."""

import os
import pathlib
import subprocess
import sys
from importlib import metadata

import pytest

import embsim


def test_it_is_installed_with_its_types():
    package = pathlib.Path(embsim.__file__).parent
    assert package.is_relative_to(sys.prefix)
    assert (package / "py.typed").exists()
    assert metadata.version("embsim") == embsim.__version__


def test_what_is_left_out_says_so(trace):
    with pytest.raises(embsim.Error, match="CUDA"):
        embsim.replay(trace, backend="cuda")
    with pytest.raises(embsim.Error, match="RocksDB"):
        embsim.KeyValueEmbedding([{"name": "k"}], store="rocksdb", folder=".")
    with pytest.raises(embsim.Error, match="pip install torchrec"):
        embsim.curve(trace).cache_params()


def test_it_refuses_ranks(trace):
    ranks = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}
    program = pathlib.Path(sys.prefix, "bin/embsim")
    done = subprocess.run([program, "train", trace], env=os.environ | ranks, capture_output=True)
    assert done.returncode == 2
    assert b"MPI" in done.stderr

"""The wheel of `./run wheel`, installed. Its libraries are not quite as conda-forge built them."""

import bz2
import gzip
import lzma
import pathlib
import re
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest

import embsim

# What every manylinux system has.
SYSTEM = re.compile(r"ld-linux|linux-vdso|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+|z)\.so")


def test_it_holds_its_libraries():
    listing = subprocess.check_output(["ldd", embsim._native.__file__], text=True).splitlines()
    own = [line for line in listing if not SYSTEM.search(line)]
    assert any("libhdf5" in line for line in own)
    assert [line for line in own if f"=> {sys.prefix}/" not in line or "curl" in line] == []


def test_it_has_their_licences():
    paths = [file.parts[2:] for file in metadata.files("embsim") if "third-party" in file.parts]
    assert {"gcc", "hdf5", "icu", "nanobind", "rocksdb"} <= {parts[1] for parts in paths}


def test_cuda_is_there_with_or_without_a_gpu(trace):
    if "cuda" in embsim.ops.backends():
        assert embsim.replay(trace, backend="cuda")["results"] == embsim.replay(trace)["results"]
    else:
        with pytest.raises(embsim.Error, match=r"driver|GPU"):
            embsim.replay(trace, backend="cuda")


@pytest.mark.parametrize(
    ("encoding", "column", "compress"),
    [
        ("windows-1252", "café_id", gzip.compress),
        ("shift_jis", "商品_id", bz2.compress),
        ("gb18030", "商品_id", lzma.compress),
    ],
)
def test_it_reads_encodings_and_compressions(encoding, column, compress):
    pathlib.Path("ids.csv").write_bytes(compress(f"{column}\n1\n2\n".encode(encoding)))
    result = embsim.import_trace("ids.csv", encoding=encoding, output="ids.h5")
    assert [table["name"] for table in result["tables"]] == [column]


def test_it_reads_zip_archives():
    np.savez_compressed("ids.npz", item_id=np.arange(5))
    assert embsim.import_trace("ids.npz", output="ids.h5")["tables"][0]["rows"] == 5

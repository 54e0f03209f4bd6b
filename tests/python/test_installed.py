"""The package as pip installs it, without MPI and PyTorch."""

import json
import os
import pathlib
import subprocess
import sys
from importlib import metadata

import pytest

import embsim

PROGRAM = pathlib.Path(sys.prefix, "bin/embsim")


def run(*words, **variables):
    return subprocess.run(
        [PROGRAM, *words], env=os.environ | variables, capture_output=True, text=True
    )


def test_it_is_installed_with_its_types():
    package = pathlib.Path(embsim.__file__).parent
    assert package.is_relative_to(sys.prefix)
    assert (package / "py.typed").exists()
    assert metadata.version("embsim") == embsim.__version__


def test_the_command_checks_and_times():
    assert run("check", "--backend", "simd").returncode == 0
    name = run("bench", "--list").stdout.splitlines()[0]
    done = run("bench", f"--filter=^{name}$", "--json")
    assert {entry["run_name"] for entry in json.loads(done.stdout)["benchmarks"]} == {name}


def test_what_needs_torchrec_says_so(trace):
    with pytest.raises(embsim.Error, match="pip install torchrec"):
        embsim.curve(trace).cache_params()


def test_it_refuses_ranks(trace):
    done = run("train", trace, OMPI_COMM_WORLD_RANK="0", OMPI_COMM_WORLD_SIZE="2")
    assert done.returncode == 2
    assert "has no MPI" in done.stderr
    assert "from source" in done.stderr

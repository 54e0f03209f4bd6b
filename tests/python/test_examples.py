"""The notebooks and the studies."""

import pathlib
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = pathlib.Path(__file__).parents[2]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_clean(path):
    notebook = NotebookClient(nbformat.read(path, 4), timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("experiments/studies/[a-z]*.py")), ids=lambda path: path.stem
)
def test_a_study_draws_its_figure(path):
    done = subprocess.run([sys.executable, "-B", path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert pathlib.Path(f"{path.stem}.png").stat().st_size > 10_000

"""The demo, the notebooks and the studies."""

import pathlib
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

import embsim

ROOT = pathlib.Path(__file__).parents[2]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_clean(path):
    notebook = NotebookClient(nbformat.read(path, 4), timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_the_demo_has_the_result_of_each_job_and_says_what_they_found():
    demo = embsim.demo(seed=1)
    assert len(demo["trace"]["tables"]) == 26
    assert demo["check"]["passed"]
    assert len(demo.frame()) == len(demo["replay"]["results"])
    in_forward, pipelined = (run["step_us"] for run in demo["pipeline"]["results"])
    lost = min(run["lost_rate"] for run in demo["zch"]["results"])
    text = " ".join(str(demo).split())
    assert f"takes {demo['plan']['step_us'] / 1000:.2f} ms a step" in text
    assert f"Yes, the step is {1 - pipelined / in_forward:.0%} shorter" in text
    assert f"loses {lost:.2%} of the lookups" in text


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("experiments/studies/[a-z]*.py")), ids=lambda path: path.stem
)
def test_a_study_draws_its_figure(path):
    done = subprocess.run([sys.executable, "-B", path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert pathlib.Path(f"{path.stem}.png").stat().st_size > 10_000

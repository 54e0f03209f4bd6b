import json
import pathlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

import embsim
from embsim import _commands, _options

COMMANDS = {
    "demo": (_options.Demo, set()),
    "trace import": (_options.Import, {"output"}),
    "trace generate": (_options.Generate, {"output"}),
    "trace stats": (_options.Import, set()),
    "trace export": (_options.Export, {"output"}),
    "check": (_options.Check, set()),
    "replay": (_options.Replay, set()),
    "curve": (_options.Curve, set()),
    "plan": (_options.Plan, {"budget"}),
    "zch": (_options.Zch, set()),
    "infer": (_options.Infer, set()),
    "pipeline": (_options.Pipeline, set()),
    "profile": (_options.Profile, set()),
    "train": (_options.Train, set()),
    "sweep": (_options.Sweep, set()),
    "bench": (_options.Bench, set()),
    "bench compare": (_options.BenchCompare, set()),
}


def command(*words):
    return subprocess.run([sys.executable, "-m", "embsim", *words], capture_output=True, text=True)


def test_every_option_of_every_command_has_a_type():
    typed = {name: {*kind.__annotations__, *named} for name, (kind, named) in COMMANDS.items()}
    assert typed == {name: set(options) for name, options in _commands.OPTIONS.items()}
    assert "load_factor: " in embsim.replay.__doc__


def test_a_result_is_the_commands_json_and_prints_as_its_text(trace):
    result = embsim.replay(trace, policy=["lru", "belady"], load_factor=np.array([0.1, 0.5]))
    words = ["replay", trace, "--policy", "lru,belady", "--load-factor", "0.1,0.5"]
    assert result == json.loads(command(*words, "--json").stdout)
    assert repr(result) == command(*words).stdout.rstrip()
    assert pickle.loads(pickle.dumps(result)) == result


def test_frames_carry_the_labels_of_their_parents(trace):
    result = embsim.replay(trace, policy=["fbgemm-lru", "lru"], explain=True)
    whole, tables = result.frame(), result.frame("results.tables")
    assert list(whole.policy) == ["fbgemm-lru", "lru"]
    assert whole["uvm_cache_stats.num_calls"][0] == 12
    assert list(tables.groupby("policy").misses.sum()) == list(whole.misses)
    with pytest.raises(embsim.Error, match=r"'table' is not a list.*\n.*tables"):
        result.frame("results.table")


@pytest.mark.filterwarnings("ignore::embsim.Caution")
@pytest.mark.parametrize(
    ("job", "options", "column"),
    [
        (embsim.trace_stats, {}, "distinct_ids"),
        (embsim.replay, {"load_factor": [0.1, 0.2]}, "hit_rate"),
        (embsim.curve, {}, "miss_rate"),
        (embsim.plan, {"budget": "100KiB"}, "placement"),
        (embsim.zch, {"slots": [100, 1e3]}, "collisions"),
        (embsim.pipeline, {"schedule": "base", "stage_us": {"copy": 5}, "steps": 4}, "step_us"),
        (embsim.train, {"top": [8, 4], "no_shuffle": True}, "loss"),
    ],
)
def test_results_make_frames_and_plot_themselves(trace, job, options, column):
    result = job(trace, **options)
    assert result.frame()[column].notna().all()
    assert result.charts
    for title in result.charts:
        ax = result.plot(title, ax=Figure().subplots())
        ax.figure.savefig("chart.png", dpi=20)
        assert ax.lines or ax.patches


def test_a_plot_shows_the_results_figures(trace):
    result = embsim.curve(trace, cache_rows=[10, 100])
    line = result.plot(ax=Figure().subplots()).lines[0]
    rates = [point["miss_rate"] for point in result["tables"][0]["points"]]
    assert list(line.get_ydata()) == pytest.approx(rates)
    with pytest.raises(embsim.Error, match="choose from"):
        result.plot("nothing of the kind")


def test_files_go_from_job_to_job(trace):
    trained = embsim.train(trace, output="model.h5", steps=3)
    assert len(trained.frame()) == 3
    assert embsim.infer("model.h5", trace, bits=32)["max_error"] == 0
    files = embsim.export_trace(trace, "a.npy").frame().files
    embsim.import_trace([f for f in files if "indices" in f], "back.h5", features=2)
    assert embsim.Trace("back.h5").samples == 12 * 64
    assert embsim.check(embsim.Trace(trace), backend="simd", batches=1)["passed"]


def test_bench_runs_again_and_again(trace):
    for name in ("a.json", "b.json"):
        result = embsim.bench(trace, filter="linearize", backend="simd", rounds=3)
        pathlib.Path(name).write_text(json.dumps(dict(result)))
        assert len(result.frame()) > 0
    assert len(embsim.bench_compare("a.json", "b.json").frame()) > 0


def test_a_sweep_keeps_the_runs_that_did_not_fail(trace):
    study = f'version = 1\ncommand = "replay"\n[grid]\ntrace = ["{trace}"]\n'
    study += 'policy = ["fbgemm-lru", "fbgemm-lfu"]\nprefetch-depth = [0, 1]\n'
    pathlib.Path("study.toml").write_text(study)
    with pytest.warns(embsim.Caution):
        good, *_, bad = embsim.sweep("study.toml")["rows"]
    assert good["lookups"] == 2 * 3 * 64 * 12
    assert "fbgemm-lfu" in bad["error"]


def test_errors_name_keywords_and_survive_pickling(trace):
    with pytest.raises(embsim.Error) as caught:
        embsim.replay(trace, load_factor="much")
    assert pickle.loads(pickle.dumps(caught.value)).place == "load_factor"
    with pytest.raises(TypeError, match="'polcy' is not an option"):
        embsim.replay(trace, polcy="lru")
    with pytest.raises(embsim.Error, match="policy: is empty"):
        embsim.replay(trace, policy=[])
    with pytest.raises(embsim.Error, match="explain: is 'no'"):
        embsim.replay(trace, explain="no")


def test_warnings_point_at_the_caller_and_notes_are_printed(capsys):
    pathlib.Path("-ids.csv").write_text("item_id\n1\n700\n1\n")
    with pytest.warns(embsim.Caution, match="inferred") as caught:
        embsim.replay("-ids.csv", header=True)
    assert caught[0].filename == __file__
    assert "read: " in capsys.readouterr().err


def test_the_command_has_the_programs_exit_status():
    assert command("--version").stdout == f"embsim {embsim.__version__}\n"
    mistyped = command("replay", "--polcy", "lru")
    assert (mistyped.returncode, mistyped.stdout) == (2, "")
    assert "--polcy" in mistyped.stderr


def test_what_is_not_a_path_is_not_taken_for_one(trace):
    with pytest.raises(embsim.Error, match="report: is True"):
        embsim.replay(trace, report=True)
    with pytest.raises(embsim.Error, match="is a list that holds no ids"):
        embsim.replay([1, 2, 3])

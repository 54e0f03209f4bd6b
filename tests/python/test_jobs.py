import csv
import json
import pathlib
import pickle
import re
import subprocess
import sys
import typing

import numpy as np
import pytest
from matplotlib.figure import Figure

import embsim

ROOT = pathlib.Path(__file__).parents[2]


def command(*words):
    return subprocess.run([sys.executable, "-m", "embsim", *words], capture_output=True, text=True)


def test_keywords_have_the_types_and_the_help_of_their_fields():
    (options,) = typing.get_args(typing.get_type_hints(embsim.zch)["options"])
    assert typing.get_type_hints(options)["max_probe"] is int
    assert typing.get_type_hints(embsim.settings.Collision)["max_probe"] is int
    assert "max_probe: the slots that an id tries (default 128)" in embsim.zch.__doc__


def test_the_package_lists_its_public_names():
    assert {"replay", "bench_compare", "Batch", "ops"} <= set(embsim.__all__)
    assert not {"Path", "Unpack", "Ids"} & set(embsim.__all__)


def test_the_reference_page_is_the_generated_one(tmp_path):
    page = tmp_path / "options.md"
    generate = [sys.executable, ROOT / "python/generate.py", embsim._native.__file__]
    subprocess.run([*generate, "reference", page], check=True)
    assert page.read_text() == (ROOT / "docs/reference/options.md").read_text(), "./run docs"


def test_an_option_has_one_name_and_each_front_end_spells_it(trace, tmp_path):
    with pytest.raises(embsim.Error, match=r"^cache_rows: .* so does `load_factor`"):
        embsim.replay(trace, cache_rows=5, load_factor=0.1)
    both = command("replay", trace, "--cache-rows", "5", "--load-factor", "0.1")
    assert "error: --cache-rows: gives the cache's size, and so does --load-factor" in both.stderr

    expected = embsim.replay(trace, cache_rows=64, num_passes=3, min_splitable_pass_size=8)
    study = tmp_path / "study.toml"
    for keys in ("num_passes=3\nmin-splitable-pass-size=8", "passes=3\nmin-pass-size=8"):
        study.write_text(f"command='replay'\n[options]\ntrace='{trace}'\ncache_rows=64\n{keys}")
        (row,) = embsim.sweep(study)["rows"]
        assert (row["misses"], row["warnings"]) == (expected["results"][0]["misses"], "")


def test_a_result_is_the_commands_json_and_prints_as_its_text(trace):
    result = embsim.replay(trace, policy=["lru", "belady"], load_factor=np.array([0.1, 0.5]))
    words = ["replay", trace, "--policy", "lru,belady", "--load-factor", "0.1,0.5"]
    assert result == json.loads(command(*words, "--json").stdout)
    printed = command(*words).stdout.replace("--explain", "`explain=True`")
    printed = re.sub(r"--([a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", printed)
    assert repr(result).split() == printed.split()
    assert pickle.loads(pickle.dumps(result)) == result
    assert [embsim.replay(trace, explain=on)["results"][0]["explained"] for on in (0, 1)] == [0, 1]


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
        assert ax.get_xlabel()
        if ax.get_xticks().size:  # Bars have their names and figures beside them instead.
            assert ax.get_ylabel() and legend_of(ax)
        for tick in ax.get_xticklabels(which="both"):
            assert re.fullmatch(r"-?[\d,.]+[kMGT]?", tick.get_text())


def test_a_plot_shows_the_results_figures(trace):
    result = embsim.curve(trace, cache_rows=[10, 100])
    line = result.plot(ax=Figure().subplots()).lines[0]
    rates = [point["miss_rate"] for point in result["tables"][0]["points"]]
    assert list(line.get_ydata()) == pytest.approx(rates)
    with pytest.raises(embsim.Error, match="choose from"):
        result.plot("nothing of the kind")


def legend_of(ax):
    return [text.get_text().lstrip("\N{ZERO WIDTH SPACE}") for text in ax.get_legend().get_texts()]


def test_a_plot_keeps_its_legend_when_lines_are_added(trace):
    ax = embsim.curve({"_item": np.arange(50) % 7}, columns="_item", rows=7).plot(
        ax=Figure().subplots()
    )
    ax.plot([1, 7], [1, 0], label="mine")
    assert legend_of(ax) == ["_item"]
    ax.legend()
    assert legend_of(ax) == ["_item", "mine"]
    embsim.replay(trace, policy="lru").plot(ax=ax)
    assert legend_of(ax) == ["_item", "mine", "lru"]


def test_a_plot_and_a_report_say_what_they_leave_out(trace):
    def notes(result, chart):
        return [text.get_text() for text in result.plot(chart, ax=Figure().subplots()).texts]

    embsim.generate_trace("wide.h5", tables=11, rows=50, batch_size=8)
    note = "Left out: the 3 tables with the fewest lookups, of 11."
    assert notes(embsim.curve("wide.h5", report="r.html"), "Misses per lookup") == [note]
    assert note in pathlib.Path("r.html").read_text()
    schemes = embsim.zch(trace, slots=[64, 128, 256])
    assert notes(schemes, "Live ids") == ["Left out: the first 4 of the 12 results."]
    assert notes(schemes, "by size") == []
    with embsim.Recorder("gap.h5", [{"name": "item", "rows": 9}]) as recorder:
        for ids in ([1, 2], [], [1]):
            recorder.record(embsim.Batch(np.array(ids, int), np.array([0, len(ids)])))
    assert notes(embsim.replay("gap.h5"), "goes on") == ["Left out: 1 point with no value."]


def test_zchs_csv_and_sweep_have_the_models_quality(trace):
    names = ["auc", "normalized_entropy", "log_loss"]
    pathlib.Path("study.toml").write_text(
        f'version = 1\ncommand = "zch"\n[options]\ntrace = "{trace}"\nmodule = "modulo"\n'
        "slots = 64\n[grid]\ntrain = [true, false]\n"
    )
    trained, untrained = embsim.sweep("study.toml")["rows"]
    with pytest.warns(embsim.Caution, match="teacher"):
        result = embsim.zch(trace, module="modulo", slots=64, train=True, csv="z.csv")
    with open("z.csv") as file:
        total, of_table, *_ = csv.DictReader(file)
    for name in names:
        assert float(total[name]) == trained[name] == result["results"][0]["holdout"][name]
        assert (of_table[name], untrained[name]) == ("", None)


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
        result = embsim.sweep("study.toml")
    good, *_, bad = result["rows"]
    assert str(result).startswith("4 runs of replay gave 4 rows. The highest hit_rate is")
    assert good["lookups"] == 2 * 3 * 64 * 12
    assert "fbgemm-lfu" in bad["error"]


def test_errors_name_keywords_and_survive_pickling(trace):
    with pytest.raises(embsim.Error) as caught:
        embsim.replay(trace, load_factor="much")
    assert pickle.loads(pickle.dumps(caught.value)).place == "load_factor"
    with pytest.raises(TypeError, match="'polcy' is not an option"):
        embsim.replay(trace, polcy="lru")
    with pytest.raises(embsim.Error, match='add `admission="count"`'):
        embsim.pipeline(trace, admit_count=3)
    with pytest.raises(embsim.Error, match="policy: is empty"):
        embsim.replay(trace, policy=[])
    with pytest.raises(embsim.Error, match='explain: "maybe" is not true or false'):
        embsim.replay(trace, explain="maybe")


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
    with pytest.raises(embsim.Error, match="report: is true"):
        embsim.replay(trace, report=True)
    with pytest.raises(embsim.Error, match="is a list that holds no ids"):
        embsim.replay([1, 2, 3])

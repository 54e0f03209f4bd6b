"""Fits a hardware profile to the archive of the run `truth`, and tests it on what was held out.

A stage's modelled time is linear in a profile's times and in the inverses of its rates. So the
formulas need not be repeated here. `embsim pipeline` simulates each measured point under profiles
in which one term costs one unit and the others nothing, and that gives each term's coefficient. The
terms' costs are then chosen to minimise the squared relative errors of the stages.
"""

import json
import os
import statistics
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import Error
from .archive import Archive

Figures = dict[str, float]

# The stages that are fitted, each with the figure that gives its time for an id.
STAGES = {"postproc": "id_ns", "prefetch": "cache_ns", "lookup": "lookup_ns", "update": "update_ns"}
FREE: Figures = {
    **dict.fromkeys([*STAGES.values(), "kernel_us", "repeat_share"], 0),
    **dict.fromkeys(["memory_gb_s", "link_gb_s"], 1e12),
}
UNITS: dict[str, Figures] = {
    "kernels": {"kernel_us": 1},
    "ids": dict.fromkeys(STAGES.values(), 1),
    "memory": {"memory_gb_s": 1},
    "link": {"link_gb_s": 1},
    "link and repeats": {"link_gb_s": 1, "repeat_share": 1},
}
HELD_OUT = 4  # One point in so many is held out. The number shares no factor with the grid's three.
SWEEPS = 2000


def to_toml(figures: Figures) -> str:
    return "".join(f"{key} = {value:.4g}\n" for key, value in figures.items())


def stage_times(result: Any) -> dict[str, float]:
    return {stage["stage"]: stage["us"] for stage in result["results"][0]["stages"]}


@dataclass(frozen=True)
class Simulator:
    """Repeats an archive's `pipeline --run` commands as simulations, on the same traces."""

    archive: Archive
    program: Path
    scratch: Path

    def call(self, command: list[str]) -> str:
        done = subprocess.run(
            [self.program, *command[1:], "--threads=1"],
            cwd=self.scratch,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            raise Error(" ".join(command), done.stderr.strip(), "use the embsim of the bundle")
        return done.stdout

    def generate(self, trace: str) -> None:
        self.call(self.archive.records[trace].command)

    def simulate(self, item: str, figures: Figures) -> Any:
        command = [word for word in self.archive.records[item].command if word != "--run"]
        backend = command.index("--backend")
        del command[backend : backend + 2]
        profile = self.scratch / f"{item.replace('/', '-')}.toml"
        profile.write_text(to_toml(figures))
        # The dense stand-in of `--run` has no parameters to clear or to update.
        return json.loads(self.call([*command, f"--hardware={profile}", "--dense-parameters=0"]))


@dataclass(frozen=True)
class Sample:
    """One stage of one point: its measured time, and the coefficient of each term."""

    stage: str
    us: float
    terms: dict[str, float]

    def error(self, costs: dict[str, float]) -> float:
        return sum(costs[term] * amount for term, amount in self.terms.items()) / self.us - 1


def samples_of(simulator: Simulator, here: Figures, item: str) -> list[Sample]:
    measured = stage_times(simulator.archive.json(item))
    unit = {
        name: stage_times(simulator.simulate(item, here | FREE | UNITS[name])) for name in UNITS
    }
    return [
        Sample(
            stage,
            measured[stage],
            {
                "kernel_us": unit["kernels"][stage],
                figure: unit["ids"][stage],
                "memory": unit["memory"][stage],
                "link": unit["link"][stage],
                "repeats": unit["link and repeats"][stage] - unit["link"][stage],
            },
        )
        for stage, figure in STAGES.items()
    ]


def costs_of(figures: Figures) -> dict[str, float]:
    return {key: figures[key] for key in ["kernel_us", *STAGES.values()]} | {
        "memory": 1 / figures["memory_gb_s"],
        "link": 1 / figures["link_gb_s"],
        "repeats": figures["repeat_share"] / figures["link_gb_s"],
    }


def fit(samples: list[Sample], here: Figures) -> Figures:
    """Descends along one term at a time. No time goes below 0, and no rate above a copy's."""
    costs = costs_of(here)
    least = dict.fromkeys(costs, 0.0) | {"memory": costs["memory"], "link": costs["link"]}
    slopes = {term: [s.terms.get(term, 0) / s.us for s in samples] for term in costs}
    errors = [sample.error(costs) for sample in samples]
    for _ in range(SWEEPS):
        for term, slope in slopes.items():
            if not any(slope):
                continue
            step = -sum(e * s for e, s in zip(errors, slope, strict=True)) / sum(
                s * s for s in slope
            )
            step = max(step, least[term] - costs[term])
            costs[term] += step
            errors = [e + step * s for e, s in zip(errors, slope, strict=True)]
    memory, link, repeats = costs.pop("memory"), costs.pop("link"), costs.pop("repeats")
    rates = {
        "memory_gb_s": 1 / memory,
        "link_gb_s": 1 / link,
        "repeat_share": min(1, repeats / link),
    }
    return here | costs | rates


def error_row(what: str, errors: list[float]) -> str:
    sizes = [abs(error) for error in errors]
    return f"{what:46}{len(sizes):6} {statistics.median(sizes):7.1%} {max(sizes):7.1%}"


def stage_errors(held_out: list[Sample], here: Figures, fitted: Figures) -> list[str]:
    rows = [f"{'held out':46}{'count':>6}{'median':>8}{'worst':>8}"]
    for stage in STAGES:
        errors = [sample.error(costs_of(fitted)) for sample in held_out if sample.stage == stage]
        rows.append(error_row(stage, errors))
    unfitted = [sample.error(costs_of(here)) for sample in held_out]
    return [*rows, error_row("those stages under --hardware here alone", unfitted)]


def step_errors(simulator: Simulator, fitted: Figures) -> list[str]:
    """No measurement of a whole step takes part in the fit."""
    from_ids, from_stages = [], []
    for item in simulator.archive.passed_items("steps/"):
        real = simulator.archive.json(item)["results"]
        for run, model in zip(real, simulator.simulate(item, fitted)["results"], strict=True):
            from_ids.append(model["step_us"] / run["measured_step_us"] - 1)
            from_stages.append(run["step_us"] / run["measured_step_us"] - 1)
    if not from_ids:
        return ["No pipeline finished, so no step was tested."]
    return [
        error_row("a pipeline's step, from its ids alone", from_ids),
        error_row("a pipeline's step, from its measured stages", from_stages),
    ]


def link_rates(simulator: Simulator, here: Figures) -> list[str]:
    """The rate at which a lookup reads uncached rows. A profile has one rate for all sizes."""
    rows = [f"{'bytes in a row':>14}{'GB/s over the link':>20}"]
    for item in simulator.archive.passed_items("link/"):
        at_unit_rate = stage_times(simulator.simulate(item, here | FREE | UNITS["link"]))["lookup"]
        rate = at_unit_rate / stage_times(simulator.archive.json(item))["lookup"]
        rows.append(f"{item.removeprefix('link/'):>14}{rate:20.3g}")
    return rows


def calibrate(path: Path, program: Path, scratch: Path) -> str:
    """Returns a profile's TOML, which opens with its origin and its errors as comments."""
    archive = Archive.read(path)
    points = archive.passed_items("grid/")
    if not archive.has_passed("here") or len(points) < HELD_OUT:
        raise Error(path, "has too few timings to fit", "pass the archive of a whole run of truth")
    here = tomllib.loads(archive.text("here"))
    simulator = Simulator(archive, program, scratch)
    (scratch / "traces").mkdir()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        list(threads.map(simulator.generate, archive.passed_items("traces/")))
        by_point = list(threads.map(lambda item: samples_of(simulator, here, item), points))
    held_out = [sample for point in by_point[HELD_OUT - 1 :: HELD_OUT] for sample in point]
    del by_point[HELD_OUT - 1 :: HELD_OUT]
    fitted = fit([sample for point in by_point for sample in point], here)

    if archive.is_from_a_gpu():
        origin = f"embsim's kernels on {archive.gpu}, as measured on {archive.date}."
    else:
        origin = "A rehearsal without a GPU. These figures describe no hardware."
    comments = [
        origin,
        f"Fitted to {len(by_point)} of {len(points)} points of the grid.",
        "",
        *stage_errors(held_out, here, fitted),
        *step_errors(simulator, fitted),
        "",
        *link_rates(simulator, here),
    ]
    return "".join(f"# {line}".rstrip() + "\n" for line in comments) + to_toml(fitted)

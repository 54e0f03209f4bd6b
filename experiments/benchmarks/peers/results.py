"""The results of a run, as text and as JSON."""

import json
import os
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from .measure import Case
from .targets import KEYS, counted, mean_ratio, misses_of, misses_of_plan

PEERS = ("torch", "fbgemm-gpu-cpu", "torchrec", "libcachesim", "pyarrow")


@dataclass
class Results:
    cases: dict[str, list[Case]] = field(default_factory=dict)
    plan: tuple[float, int] | None = None
    """The seconds and the peak bytes of `plan`, which has no peer."""

    def misses(self) -> list[str]:
        misses = [miss for key, cases in self.cases.items() for miss in misses_of(key, cases)]
        return misses + (misses_of_plan(*self.plan) if self.plan else [])

    def ratios(self, threads: int) -> dict[str, float]:
        by_key = {key: counted(cases, threads) for key, cases in self.cases.items()}
        return {key: mean_ratio(cases) for key, cases in by_key.items() if cases}

    def lowest(self) -> dict[str, float]:
        return {key: min(map(Case.ratio, counted(cases))) for key, cases in self.cases.items()}

    def as_json(self) -> str:
        document = {
            "ratios": self.ratios(threads=1),
            "lowest": self.lowest(),
            "targets": {key: KEYS[key].target for key in self.cases if KEYS[key].target},
            "ratios_on_two_threads": self.ratios(threads=2),
            "plan": self.plan and {"seconds": self.plan[0], "peak_bytes": self.plan[1]},
            "misses": self.misses(),
            "cases": [
                {
                    "key": key,
                    "case": case.name,
                    "in_ratio": case.counts and case.threads == 1,
                    "ratio": case.ratio(),
                    "million_lookups_per_second": case.rate("embsim"),
                    "peer_million_lookups_per_second": case.rate("peer"),
                    **case.details,
                }
                for key, cases in self.cases.items()
                for case in cases
            ],
            "processor": processor(),
            "instructions": os.environ.get("EMBSIM_SIMD") or "all",
            "peers": {name: version(name) for name in PEERS},
        }
        return json.dumps(document, indent=2)

    def as_text(self) -> str:
        lines = [line for key, cases in self.cases.items() for line in case_lines(key, cases)]
        ratios, lowest, threaded = self.ratios(threads=1), self.lowest(), self.ratios(threads=2)
        if ratios:
            lines.append("embsim's speed over its peer's, on one thread unless it says two:")
            lines.append(
                f"{'key':<20}{'ratio':>8}{'target':>8}{'lowest case':>13}{'two threads':>13}"
            )
        for key, ratio in ratios.items():
            two = f"{threaded[key]:.2f}" if key in threaded else ""
            figures = f"{ratio:8.2f}{KEYS[key].target or '':>8}{lowest[key]:13.2f}{two:>13}"
            lines.append(f"{key:<20}{figures}".rstrip())
        if self.plan:
            lines.append(f"plan takes {self.plan[0]:.1f} s and {self.plan[1] / 1e9:.2f} GB.")
        verdicts = [f"Missed: {miss}." for miss in self.misses()] or ["Every target is met."]
        return "\n".join([*lines, "", *verdicts])


def case_lines(key: str, cases: list[Case]) -> list[str]:
    lines = [f"{key + ', in million lookups a second':<50}{'embsim':>8}{'peer':>8}{'ratio':>7}"]
    for case in sorted(cases, key=lambda case: (case.threads, not case.counts)):
        figures = f"{case.rate('embsim'):8.1f}{case.rate('peer'):8.1f}{case.ratio():7.2f}"
        if (of_ops := case.details.get("ratio_of_ops")) is not None:
            figures += f"  {of_ops:.2f} through embsim.ops"
        lines.append(f"  {case.name:<48}{figures}" + ("" if case.counts else "  not in the mean"))
    return [*lines, ""]


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(": ")[1] for line in lines if line.startswith("model name")), "unknown")

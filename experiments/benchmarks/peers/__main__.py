"""Measures each ratio, and prints it with the cases behind it."""

import argparse
import importlib
import json
import statistics
import sys
from importlib.metadata import version
from pathlib import Path

from .measure import Case

MODULES = {
    "forward_float": "forward",
    "forward_quantized": "forward",
    "forward_of_gather": "gather",
    "backward": "backward",
    "kv_lookup": "key_value",
    "mch_remap": "mch",
    "replay_fbgemm_lru": "replay",
    "replay_lru": "replay",
    "replay_python": "replay_python",
    "curve": "replay",
    "import_text": "text_import",
    "replay_others": "replay",
    "train": "train",
}
PEERS = ("torch", "fbgemm-gpu-cpu", "torchrec", "libcachesim", "pyarrow")


def headline(cases: list[Case]) -> float:
    return min(
        statistics.geometric_mean(
            case.ratio() for case in cases if case.counts and case.group == group
        )
        for group in {case.group for case in cases}
    )


def headline_on_one_thread(cases: list[Case]) -> float:
    """The ratio of the kernels alone: FBGEMM's wheel runs on one thread whatever it has."""
    return headline([case for case in cases if case.threads == 1])


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(": ")[1] for line in lines if line.startswith("model name")), "unknown")


def as_json(results: dict[str, list[Case]]) -> str:
    document = {
        "ratios": {key: headline(cases) for key, cases in results.items()},
        "ratios_on_one_thread": {key: headline_on_one_thread(c) for key, c in results.items()},
        "cases": [
            {
                "key": key,
                "case": case.name,
                "in_ratio": case.counts,
                "ratio": case.ratio(),
                "million_lookups_per_second": case.rate("embsim"),
                "peer_million_lookups_per_second": case.rate("peer"),
                **case.details,
            }
            for key, cases in results.items()
            for case in cases
        ],
        "processor": processor(),
        "peers": {name: version(name) for name in PEERS},
    }
    return json.dumps(document, indent=2)


def as_text(results: dict[str, list[Case]]) -> str:
    lines = []
    for key, cases in results.items():
        lines.append(
            f"{key}: {headline(cases):.2f} times the peer, by geometric mean; "
            f"{headline_on_one_thread(cases):.2f} in the cases with one thread"
        )
        lines.append(f"  {'million lookups a second':<46}{'embsim':>8}{'peer':>8}{'ratio':>7}")
        for case in sorted(cases, key=lambda case: not case.counts):
            details = [
                f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
                for name, value in case.details.items()
            ] + ([] if case.counts else ["not in the mean"])
            figures = f"{case.rate('embsim'):8.1f}{case.rate('peer'):8.1f}{case.ratio():7.2f}"
            lines.append(f"  {case.name:<46}{figures}  {', '.join(details)}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run peers", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--only", choices=MODULES, help="measure this ratio alone")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    arguments = parser.parse_args()

    results: dict[str, list[Case]] = {}
    for key in [arguments.only] if arguments.only else MODULES:
        print(f"measuring {key}", file=sys.stderr)
        # Imported late, so that one peer's libraries are not loaded to time another.
        module = importlib.import_module(f".{MODULES[key]}", __package__)
        for case in module.measure(arguments.build, key):
            print(f"  {case.name}: {case.ratio():.2f}", file=sys.stderr, flush=True)
            results.setdefault(key, []).append(case)
    print(as_json(results) if arguments.json else as_text(results))


if __name__ == "__main__":
    main()

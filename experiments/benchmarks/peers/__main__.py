"""Times embsim beside its peers. The exit status is 1 if a target is missed."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from .results import Results
from .targets import KEYS

ONLY_AVX2 = {
    "EMBSIM_SIMD": "avx2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def main() -> int:
    keys = [*KEYS, "plan"]
    parser = argparse.ArgumentParser(prog="./run peers", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "--only", choices=keys, action="append", metavar="KEY", help="one of " + ", ".join(keys)
    )
    parser.add_argument("--avx2", action="store_true", help="keep both sides from using AVX-512")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    arguments = parser.parse_args()
    if arguments.avx2:
        os.environ.update(ONLY_AVX2)

    results = Results()
    for key in dict.fromkeys(arguments.only or keys):
        print(f"measuring {key}", file=sys.stderr)
        # Imported late, so that one peer's libraries are not loaded to time another.
        module = importlib.import_module(
            f".{KEYS[key].module if key in KEYS else key}", __package__
        )
        if key == "plan":
            results.plan = module.measure(arguments.build)
            continue
        for case in module.measure(arguments.build, key):
            print(f"  {case.name}: {case.ratio():.2f}", file=sys.stderr, flush=True)
            results.cases.setdefault(key, []).append(case)
    print(results.as_json() if arguments.json else results.as_text())
    return 1 if results.misses() else 0


if __name__ == "__main__":
    sys.exit(main())

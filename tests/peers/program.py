"""Runs the program that a peer's test is given as its argument."""

import json
import subprocess
import sys
from pathlib import Path


def embsim(*words):
    command = [sys.argv[1], *map(str, words), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def recording(suffix):
    """With --record, the file that keeps some of this peer's results for the quick tests."""
    peer = Path(sys.argv[0]).stem.removeprefix("against_")
    return Path(__file__).parent / "recorded" / (peer + suffix) if "--record" in sys.argv else None

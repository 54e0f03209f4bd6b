"""Times a whole command of embsim's."""

import json
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def run_embsim(build: Path, *words: object, launcher: Sequence[str] = ()) -> tuple[float, Any]:
    """The seconds from its start to its end, and its JSON."""
    command = [str(word) for word in (*launcher, build / "embsim", *words, "--json")]
    start = time.perf_counter()
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed: {done.stderr}")
    return seconds, json.loads(done.stdout)

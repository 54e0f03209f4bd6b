"""How a ratio is measured: the sides take turns, and each is judged by its median round."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROUNDS = 9


@dataclass
class Case:
    """One point of a grid, and the seconds that "embsim", "peer" and any other side took."""

    name: str
    lookups: int
    seconds: dict[str, float]
    threads: int = 1
    counts: bool = True
    """Whether the case is part of the headline ratio."""
    group: str = ""
    """The headline is that of the slowest group."""
    details: dict[str, float | str] = field(default_factory=dict)

    def rate(self, side: str) -> float:
        """Millions of lookups a second."""
        return self.lookups / 1e6 / self.seconds[side]

    def ratio(self, side: str = "peer") -> float:
        """How many times as fast as that side embsim is."""
        return self.seconds[side] / self.seconds["embsim"]


def median_seconds(
    sides: Mapping[str, Callable[[], float]], rounds: int = ROUNDS
) -> dict[str, float]:
    """Each side times one round of its own. The first round warms up, and does not count."""
    names = list(sides)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds + 1):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            seconds[name].append(sides[name]())
    return {name: statistics.median(taken[1:]) for name, taken in seconds.items()}


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds of a call, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def run_embsim(build: Path, *words: object, launcher: Sequence[str] = ()) -> tuple[float, Any]:
    """The seconds of a whole command of embsim's, and its JSON."""
    command = [str(word) for word in (*launcher, build / "embsim", *words, "--json")]
    seconds, done = timed(lambda: subprocess.run(command, capture_output=True, text=True))
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed: {done.stderr}")
    return seconds, json.loads(done.stdout)

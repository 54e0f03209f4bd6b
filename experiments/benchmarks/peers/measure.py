"""How a ratio is measured: the sides take turns, and each is judged by its median round."""

import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

ROUNDS = 9


@dataclass
class Case:
    """One point of a grid. Rates are millions of lookups a second."""

    name: str
    ours: float
    peer: float
    threads: int = 1
    counts: bool = True
    """Whether it is part of the headline ratio."""
    group: str = ""
    """The headline is that of the slowest group."""
    details: dict[str, float | str] = field(default_factory=dict)

    @property
    def ratio(self) -> float:
        return self.ours / self.peer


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


def report_progress(case: Case) -> None:
    print(f"  {case.name}: {case.ratio:.2f}", file=sys.stderr, flush=True)

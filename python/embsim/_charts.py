"""A report's charts, drawn by matplotlib."""

import dataclasses
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _plain(text: str) -> str:
    """Names come from users' files, and are not mathematics."""
    return text.replace("$", r"\$")


@dataclasses.dataclass(frozen=True)
class Lines:
    title: str
    x_label: str
    log_x: bool
    are_rates: bool
    series: list[tuple[str, list[tuple[float, float]]]]

    def draw(self, ax: "Axes") -> None:
        lines = []
        for number, (_, points) in enumerate(self.series):
            lines += ax.plot(
                [x for x, _ in points],
                [y for _, y in points],
                marker="o" if len(points) <= 12 else "",
                markersize=4,
                linestyle=("-", "--", ":")[number // 10 % 3],  # The colours repeat after ten.
            )
        ax.set_xlabel(self.x_label)
        if self.log_x:
            ax.set_xscale("log")
        if self.are_rates:
            ax.yaxis.set_major_formatter(lambda rate, _: f"{100 * rate:g}%")
        ax.grid(alpha=0.3)
        names = [_plain(name) for name, _ in self.series]
        columns = 1 + (len(names) - 1) // 14
        ax.legend(
            lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=columns
        )


@dataclasses.dataclass(frozen=True)
class Bars:
    title: str
    bars: list[tuple[str, float, str]]
    """Each has a name, a value and a label."""

    def draw(self, ax: "Axes") -> None:
        places = range(len(self.bars))
        drawn = ax.barh(places, [value for _, value, _ in self.bars])
        ax.bar_label(drawn, [label for _, _, label in self.bars], padding=3)
        ax.set_yticks(places, [_plain(name) for name, _, _ in self.bars])
        ax.set_xticks([])
        ax.invert_yaxis()
        ax.spines[["top", "right", "bottom"]].set_visible(False)


@dataclasses.dataclass(frozen=True)
class Gantt:
    title: str
    from_us: float
    to_us: float
    spans: list[tuple[str, str, int, float, float]]
    """Each has a name, a stream, a batch, a start and an end."""

    def draw(self, ax: "Axes") -> None:
        streams = list(dict.fromkeys(stream for _, stream, *_ in self.spans))
        whole = self.to_us - self.from_us
        for name, stream, batch, start, end in self.spans:
            left, right = (
                max(start, self.from_us) - self.from_us,
                min(end, self.to_us) - self.from_us,
            )
            row = streams.index(stream)
            has_room = right - left > 0.011 * len(name) * whole
            edge = "white" if has_room else "none"
            ax.barh(row, right - left, left=left, color=f"C{batch % 10}", alpha=0.6, ec=edge)
            if has_room:
                ax.text((left + right) / 2, row, _plain(name), ha="center", va="center", size=8)
        ax.set_yticks(range(len(streams)), [_plain(stream) for stream in streams])
        ax.set(xlim=(0, whole), xlabel="microseconds; a colour for each batch")
        ax.invert_yaxis()


Chart: TypeAlias = Lines | Bars | Gantt


def draw(chart: Chart, ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot  # It takes a second.

        ax = pyplot.subplots(figsize=(8, 4), layout="constrained")[1]
    chart.draw(ax)
    ax.set_title(_plain(chart.title), loc="left")
    return ax

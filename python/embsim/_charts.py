"""A report's charts, drawn by matplotlib."""

import re
import textwrap
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Chart: TypeAlias = list[Any]
"""A title, what is left out, the kind of chart, and the arguments of the function that draws it."""


def draw(chart: Chart, ax: "Axes | None") -> "Axes":
    """Draws a chart on those axes, or else in a new figure."""
    if ax is None:
        from matplotlib import pyplot  # Importing pyplot takes a second.

        ax = pyplot.subplots(figsize=(8, 4), layout="constrained")[1]
    title, left_out, kind, *arguments = chart
    painter: Any = {"lines": _lines, "bars": _bars, "gantt": _gantt}[kind]
    painter(ax, *arguments)
    ax.set_title(_plain(title), loc="left")
    if left_out:
        _footnote(ax, f"Left out: {left_out}.")
    return ax


def _footnote(ax: "Axes", text: str) -> None:
    """Writes below the x axis's label, or below the last footnote if the axes have one."""
    above = [ax.xaxis.label, *(note for note in ax.texts if note.get_gid() == "footnote")][-1]
    ax.annotate(
        textwrap.fill(text, 70),
        xy=(0, 0),
        xycoords=("axes fraction", above),
        xytext=(0, -4),
        textcoords="offset points",
        va="top",
        size="small",
        color="dimgray",
        gid="footnote",
    )


def _plain(text: str) -> str:
    """Keeps matplotlib from reading a name from a user's file as mathematics."""
    return text.replace("$", r"\$")


def _lines(ax: "Axes", x_label: str, log_x: bool, are_rates: bool, series: list[Any]) -> None:
    """Draws lines. Each of the `series` is a name and a list of points."""
    for number, (name, points) in enumerate(series, len(ax.lines)):
        ax.plot(
            [x for x, _ in points],
            [y for _, y in points],
            # A legend skips a label that begins with an underscore.
            label=re.sub("^_", "\N{ZERO WIDTH SPACE}_", _plain(name)),
            marker="o" if len(points) <= 12 else "",
            markersize=4,
            linestyle=("-", "--", ":")[number // 10 % 3],  # The colours repeat after ten.
        )
    ax.set_xlabel(x_label)
    if log_x:
        ax.set_xscale("log")
    if are_rates:
        ax.yaxis.set_major_formatter(lambda rate, _: f"{100 * rate:g}%")
    ax.grid(alpha=0.3)
    if entries := len(ax.get_legend_handles_labels()[1]):
        columns = 1 + (entries - 1) // 14
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=columns)


def _bars(ax: "Axes", bars: list[Any]) -> None:
    """Draws horizontal bars. Each is a name, a value and a label."""
    places = range(len(bars))
    drawn = ax.barh(places, [value for _, value, _ in bars])
    ax.bar_label(drawn, [label for _, _, label in bars], padding=3)
    ax.set_yticks(places, [_plain(name) for name, _, _ in bars])
    ax.set_xticks([])
    ax.invert_yaxis()
    ax.spines[["top", "right", "bottom"]].set_visible(False)


def _gantt(ax: "Axes", from_us: float, to_us: float, spans: list[Any]) -> None:
    """Draws a stretch of a timeline. Each span is a name, a stream, a batch, a start and an end."""
    streams = list(dict.fromkeys(stream for _, stream, *_ in spans))
    whole = to_us - from_us
    for name, stream, batch, start, end in spans:
        left, right = max(start, from_us) - from_us, min(end, to_us) - from_us
        row = streams.index(stream)
        has_room = right - left > 0.011 * len(name) * whole
        edge = "white" if has_room else "none"
        ax.barh(row, right - left, left=left, color=f"C{batch % 10}", alpha=0.6, ec=edge)
        if has_room:
            ax.text((left + right) / 2, row, _plain(name), ha="center", va="center", size=8)
    ax.set_yticks(range(len(streams)), [_plain(stream) for stream in streams])
    ax.set(xlim=(0, whole), xlabel="microseconds; a colour for each batch")
    ax.invert_yaxis()

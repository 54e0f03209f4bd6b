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
    title, left_out, kind, *arguments = chart
    if ax is None:
        from matplotlib import pyplot  # Importing pyplot takes a second.

        sizes = {"bars": (8, min(1.4 + 0.3 * len(arguments[-1]), 40)), "gantt": (11, 3.2)}
        ax = pyplot.subplots(figsize=sizes.get(kind, (8, 4)), layout="constrained")[1]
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


def _count(value: float, _position: object) -> str:
    """Writes a tick: 20,000 as "20k", and 1,500,000 as "1.5M"."""
    for unit, letter in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= unit and value % (unit / 100) == 0:
            return f"{value / unit:g}{letter}"
    return f"{value:,.12g}"


def _legend(ax: "Axes") -> None:
    if entries := len(ax.get_legend_handles_labels()[1]):
        columns = 1 + (entries - 1) // 14
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=columns)


def _lines(
    ax: "Axes", x_label: str, y_label: str, log_x: bool, are_rates: bool, series: list[Any]
) -> None:
    """Draws lines. Each of the `series` is a name and a list of points."""
    from matplotlib import ticker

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
    ax.set(xlabel=_plain(x_label), ylabel=_plain(y_label))
    if log_x:
        ax.set_xscale("log")
        low, high = sorted(ax.get_xlim())
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        ax.xaxis.set_minor_locator(ticker.NullLocator())
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    ax.xaxis.set_major_formatter(_count)
    ax.yaxis.set_major_formatter((lambda rate, _: f"{100 * rate:g}%") if are_rates else _count)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.3)
    _legend(ax)


def _bars(ax: "Axes", x_label: str, bars: list[Any]) -> None:
    """Draws horizontal bars. Each is a name, a value, a label, and whether it is marked."""
    places = range(len(bars))
    has_mark = any(is_marked for *_, is_marked in bars)
    colours = ["silver" if has_mark and not is_marked else "C0" for *_, is_marked in bars]
    drawn = ax.barh(places, [value for _, value, *_ in bars], height=0.7, color=colours)
    ax.bar_label(drawn, [label for _, _, label, _ in bars], padding=3)
    ax.set_yticks(places, [_plain(name) for name, *_ in bars])
    ax.set(xticks=[], xlabel=_plain(x_label), xmargin=0.2)  # The margin holds the labels.
    ax.invert_yaxis()
    ax.spines[["top", "right", "bottom"]].set_visible(False)


def _gantt(ax: "Axes", from_us: float, to_us: float, spans: list[Any]) -> None:
    """Draws a stretch of a timeline. Each span is a name, a stream, a batch, a start and an end."""
    streams = sorted({stream for _, stream, *_ in spans})
    whole = to_us - from_us
    colours: dict[int, str] = {}
    for name, stream, batch, start, end in sorted(spans, key=lambda span: span[2]):
        left, right = max(start, from_us) - from_us, min(end, to_us) - from_us
        row = streams.index(stream)
        has_room = right - left > 0.009 * len(name) * whole
        edge = "white" if has_room else "none"
        label = "" if batch in colours else f"batch {batch}"
        colour = colours.setdefault(batch, f"C{len(colours) % 10}")
        ax.barh(row, right - left, left=left, color=colour, alpha=0.6, ec=edge, label=label)
        if has_room:
            ax.text((left + right) / 2, row, _plain(name), ha="center", va="center", size=8)
    ax.set_yticks(range(len(streams)), [_plain(stream) for stream in streams])
    ax.set(xlim=(0, whole), xlabel="microseconds", ylabel="stream")
    ax.xaxis.set_major_formatter(_count)
    ax.invert_yaxis()
    _legend(ax)

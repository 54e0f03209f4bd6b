"""A report's charts, drawn by matplotlib."""

from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Chart: TypeAlias = list[Any]
"""A title, the kind of chart, and the arguments of the function that draws that kind."""


def draw(chart: Chart, ax: "Axes | None") -> "Axes":
    """Draws a chart on those axes, or else in a new figure."""
    if ax is None:
        from matplotlib import pyplot  # Importing pyplot takes a second.

        ax = pyplot.subplots(figsize=(8, 4), layout="constrained")[1]
    title, kind, *arguments = chart
    painter: Any = {"lines": _lines, "bars": _bars, "gantt": _gantt}[kind]
    painter(ax, *arguments)
    ax.set_title(_plain(title), loc="left")
    return ax


def _plain(text: str) -> str:
    """Keeps matplotlib from reading a name from a user's file as mathematics."""
    return text.replace("$", r"\$")


def _lines(ax: "Axes", x_label: str, log_x: bool, are_rates: bool, series: list[Any]) -> None:
    """Draws lines. Each of the `series` is a name and a list of points."""
    lines = []
    for number, (_, points) in enumerate(series):
        lines += ax.plot(
            [x for x, _ in points],
            [y for _, y in points],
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
    names = [_plain(name) for name, _ in series]
    columns = 1 + (len(names) - 1) // 14
    ax.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=columns)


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

"""What the studies share: most print a table of figures, and all draw a picture."""

import argparse
import pathlib
import sys
import tempfile
from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas import DataFrame

_MARK = "embsim study"


def run(
    measure: Callable[[pathlib.Path], DataFrame],
    titles: dict[str, str],
    *,
    log_x: bool = False,
    share_y: bool = True,
    not_drawn: Sequence[str] = (),
) -> None:
    """`measure` gets a path at which it may write traces, and returns a table in parts.

    Each part, which the first level of the index names, is drawn in a panel under its title.
    """
    output = choose_output()
    with tempfile.TemporaryDirectory() as folder:
        table = measure(pathlib.Path(folder, "trace.h5"))
    print(table.round(4).to_string())
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for key, ax in zip(titles, figure.subplots(1, len(titles), sharey=share_y), strict=True):
        _lines(DataFrame(table.loc[key]).drop(columns=list(not_drawn)), ax, titles[key], log_x)
    figure.axes[-1].legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    save(figure, output)


def choose_output() -> pathlib.Path:
    """Reads the command line, and gives the figure's file if that may be written."""
    name = pathlib.Path(sys.argv[0]).stem
    parser = argparse.ArgumentParser(
        f"./run study {name}", description=sys.modules["__main__"].__doc__
    )
    parser.add_argument("-o", "--output", metavar="FILE", default=f"{name}.png", help="the figure")
    parser.add_argument("--overwrite", action="store_true", help="replace any file of that name")
    arguments = parser.parse_args()
    output = pathlib.Path(arguments.output)
    if output.is_file() and _MARK.encode() not in output.read_bytes() and not arguments.overwrite:
        parser.error(f"{output} is not a study's figure; choose another name, or pass --overwrite")
    return output


def save(figure: Figure, output: pathlib.Path) -> None:
    """Writes a figure with the mark by which a later run knows that it may replace it."""
    has_metadata = output.suffix in (".png", ".pdf", ".svg", ".eps")
    figure.savefig(output, metadata={"Creator": _MARK} if has_metadata else None)


def _lines(table: DataFrame, ax: Axes, title: str, log_x: bool) -> None:
    """A line of percentages for each column, over the index."""
    for column in table:
        ax.plot(table.index, table[column], marker="o", markersize=3, label=column)
    if log_x:
        ax.set_xscale("log")
        ax.set_xticks(table.index, [f"{x:g}" for x in table.index])
        ax.minorticks_off()
    ax.set_xlabel(str(table.index.name))
    ax.set_title(title, loc="left")
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    ax.grid(alpha=0.3)

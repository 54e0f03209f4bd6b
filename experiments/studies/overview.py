"""Four of the demo's answers, side by side."""

import contextlib
import io
import tempfile

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

import embsim
from _study import choose_output, save

# Each question has a part of the title of the demo's chart that answers it.
QUESTIONS = {
    "How often does a GPU cache hit?": "Hit rate by cache size",
    "Which zero-collision scheme wins?": "Lost lookups by table size",
    "Where should each table go?": "step under each plan",
    "Does pipelining a postproc pay?": "step with a postproc",
}

if __name__ == "__main__":
    output = choose_output()
    # The demo names its report on standard error, but that report is not kept.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        demo = embsim.demo(output=folder)
    layout = ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.06)
    figure = Figure(figsize=(10, 5.2), dpi=150, layout=layout)
    panels = figure.subfigures(2, 2, squeeze=False, height_ratios=[5, 3])
    for panel, (question, chart) in zip(panels.flat, QUESTIONS.items(), strict=True):
        ax = demo.plot(chart, ax=panel.subplots())
        ax.set_title("", loc="left")
        if ax.get_legend():
            ax.legend(frameon=False)
        panel.suptitle(question, x=0.025, ha="left", weight="bold")
    save(figure, output)

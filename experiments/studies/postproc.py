"""Where pipelining a postproc helps, and where it delays forward."""

import pathlib

import pandas

import embsim
from _study import run

SCHEDULES = ["sparse-dist", "prefetch", "fused"]
MILLISECONDS = [0, 1, 2, 4, 6, 7, 8, 12, 16]
TITLES = {"change": "Pipelined step, against unpipelined", "delay": "Against a postproc of no time"}


def measure(trace: pathlib.Path) -> pandas.DataFrame:
    embsim.generate_trace(trace, tables=16, pooling=10, batch_size=16384, batches=10, zipf=1.05)
    steps = {}
    for time in MILLISECONDS:
        runs = embsim.pipeline(
            trace,
            ranks=8,
            schedule=SCHEDULES,
            dense_us=(2000, 4000),
            postproc="hash",
            pipeline_postproc=[False, True],
            stage_us={"postproc": 1000 * time},
        ).frame()
        steps[time] = runs.pivot(index="schedule", columns="pipeline_postproc", values="step_us")
    changes = {time: us[True] / us[False] - 1 for time, us in steps.items()}
    delays = {time: us[True] / steps[0][True] - 1 for time, us in steps.items()}
    tables = [pandas.DataFrame(rows).T[SCHEDULES] for rows in (changes, delays)]
    return pandas.concat(tables, keys=list(TITLES), names=["", "the postproc's milliseconds"])


if __name__ == "__main__":
    run(measure, TITLES, share_y=False)

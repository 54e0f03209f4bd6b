"""`train`: samples a second against TorchRec's DLRM on the CPU, on one rank and on two."""

import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .measure import Case, median_seconds, run_embsim
from .torchrec_trainer import BATCH_SIZE, DENSE, ROWS, STEPS, TABLES, Model, serve

CORES = 2
SMALL = Model(dim=64, bottom=[64], top=[128, 64])
"""The layers that `embsim train` has by default."""
WIDE = Model(dim=64, bottom=[512, 256], top=[512, 256])


def write_samples(folder: Path) -> None:
    random = np.random.default_rng(0)
    samples = STEPS * BATCH_SIZE
    ids = random.zipf(1.05, (samples, TABLES)) % ROWS * 7919 % ROWS
    np.save(folder / "day_sparse.npy", ids)
    np.save(folder / "day_dense.npy", random.random((samples, DENSE), np.float32))
    np.save(folder / "day_labels.npy", (ids[:, :1] % 2).astype(np.int32))


def compare(build: Path, folder: Path, model: Model, ranks: int) -> Case:
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    mpirun = ["mpirun", *as_root, "--oversubscribe", "-n", str(ranks)] if ranks > 1 else []
    layers = [",".join(map(str, widths)) for widths in (model.bottom, model.top)]
    options = ["--dim", model.dim, "--bottom", layers[0], "--top", layers[1]]

    def time_ours() -> float:
        words = ["train", folder / "t.h5", "--threads", CORES // ranks, *options]
        return float(run_embsim(build, *words, launcher=mpirun)[1]["seconds"])

    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in range(ranks)]
    with tempfile.TemporaryDirectory() as meeting:
        peers = [
            context.Process(
                target=serve,
                args=(theirs, folder, model, rank, ranks, CORES // ranks, meeting),
                daemon=True,
            )
            for rank, (_, theirs) in enumerate(pipes)
        ]
        for peer, (_, theirs) in zip(peers, pipes, strict=True):
            peer.start()
            theirs.close()

        def time_peer() -> float:
            for ours, _ in pipes:
                ours.send(True)
            return max(float(ours.recv()) for ours, _ in pipes)

        for ours, _ in pipes:
            ours.recv()
        seconds = median_seconds({"embsim": time_ours, "peer": time_peer}, rounds=7)
        for peer, (ours, _) in zip(peers, pipes, strict=True):
            ours.send(False)
            peer.join()

    name = f"MLPs {layers[0]} and {layers[1]}, ranks: {ranks}"
    case = Case(name, STEPS * BATCH_SIZE * TABLES, seconds, CORES // ranks, counts=model == SMALL)
    case.details["samples_per_second"] = STEPS * BATCH_SIZE / seconds["embsim"]
    return case


def measure(build: Path, _key: str) -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_samples(folder)
        options = ["--rows", ROWS, "--batch-size", BATCH_SIZE, "-o", folder / "t.h5"]
        run_embsim(build, "trace", "import", folder / "day_sparse.npy", *options)
        for model in (SMALL, WIDE):
            for ranks in (1, 2):
                yield compare(build, folder, model, ranks)

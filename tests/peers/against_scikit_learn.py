"""Holds a holdout's AUC and log loss against scikit-learn's, and its entropy against TorchRec's."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from program import embsim
from sklearn.metrics import log_loss, roc_auc_score
from torchrec.metrics.ne import compute_ne, get_ne_states


def compare(folder: Path, ranks: int) -> None:
    launcher = ["mpirun", "--oversubscribe", "--allow-run-as-root", "-n", str(ranks)]
    words = ["train", "t.h5", "--holdout", "0.3", "--predictions", "p.csv", "--json"]
    command = [*(launcher if ranks > 1 else []), Path(sys.argv[1]).resolve(), *words]
    output = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    ours = json.loads(output)["holdout"]
    _, labels, predictions = np.loadtxt(folder / "p.csv", delimiter=",", skiprows=1, unpack=True)
    assert len(set(predictions)) < len(predictions), "some predictions must tie"

    eta = 1e-12
    states = get_ne_states(
        torch.tensor(labels), torch.tensor(predictions), torch.ones(len(labels)), eta
    )
    sums = ["cross_entropy_sum", "weighted_num_samples", "pos_labels", "neg_labels"]
    theirs = {
        "auc": roc_auc_score(labels, predictions),
        "log_loss": log_loss(labels, predictions),
        "normalized_entropy": compute_ne(*(states[name] for name in sums), eta).item(),
    }
    for name, value in theirs.items():
        print(f"{ranks} ranks, {name}: {ours[name]} against {value}")
        assert abs(ours[name] - value) < 1e-12


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shape = "--tables 2 --rows 200 --dim 8 --pooling 1 --batch-size 250 --batches 80 --zipf 1.1"
        embsim("trace", "generate", "-o", folder / "t.h5", *shape.split())
        for ranks in (1, 3) if shutil.which("mpirun") else (1,):
            compare(folder, ranks)


if __name__ == "__main__":
    main()

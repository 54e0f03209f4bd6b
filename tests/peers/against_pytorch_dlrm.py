"""Holds steps of `embsim train` against the same model in PyTorch, from the same first weights."""

import itertools
import tempfile
from pathlib import Path

import h5py
import numpy as np
import torch
from program import embsim

SAMPLES, TABLES, ROWS, DIM, DENSE = 300, 4, 50, 8, 3
BOTTOM = [DENSE, 12, DIM]
TOP = [DIM + TABLES * (TABLES + 1) // 2, 20, 6, 1]
LEARNING_RATE = 0.1


def read(path):
    """The tables, and then each layer's weights and biases."""
    with h5py.File(path) as file:
        tensors = [torch.tensor(file[f"table_{t}/weight"][:]) for t in range(TABLES)]
        values = torch.tensor(file["training/values"][:, 0])
    for inputs, outputs in [*itertools.pairwise(BOTTOM), *itertools.pairwise(TOP)]:
        weights, biases, values = values.tensor_split([inputs * outputs, (inputs + 1) * outputs])
        tensors += [weights.view(outputs, inputs), biases]
    return [tensor.double().requires_grad_() for tensor in tensors]


def layers_of(tensors):
    return list(zip(tensors[TABLES::2], tensors[TABLES + 1 :: 2], strict=True))


def loss_of(tensors, ids, dense, labels):
    layers = layers_of(tensors)
    x = dense.sign() * dense.abs().log1p()
    for layer in layers[: len(BOTTOM) - 1]:
        x = torch.nn.functional.linear(x, *layer).relu()
    vectors = torch.stack([x, *(tensors[t][ids[:, t]].sum(1) for t in range(TABLES))], 1)
    first, second = torch.triu_indices(TABLES + 1, TABLES + 1, 1)
    x = torch.cat([x, (vectors @ vectors.mT)[:, first, second]], 1)
    for layer in layers[len(BOTTOM) - 1 : -1]:
        x = torch.nn.functional.linear(x, *layer).relu()
    logits = torch.nn.functional.linear(x, *layers[-1])[:, 0]
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)


def adagrad(tensors):
    """A layer with more than 16 inputs has a lower rate."""
    groups = [{"params": tensors[:TABLES]}]
    for weights, biases in layers_of(tensors):
        rate = LEARNING_RATE * min(1, 16 / weights.shape[1])
        groups.append({"params": [weights, biases], "lr": rate})
    return torch.optim.Adagrad(groups, LEARNING_RATE, eps=1e-8)


def compare(folder, name, make_optimizer, batch):
    def train(steps):
        options = f"--bottom 12 --top 20,6 --optimizer {name} --learning-rate {LEARNING_RATE}"
        words = ["--epochs", 9, "--steps", steps, "-o", folder / "m.h5", "--overwrite"]
        words += options.split()
        return embsim("train", folder / "t.h5", *words)["loss"], read(folder / "m.h5")

    _, tensors = train(0)
    optimizer = make_optimizer(tensors)
    for step in (1, 2):
        before = [tensor.detach().clone() for tensor in tensors]
        optimizer.zero_grad()
        loss = loss_of(tensors, *batch)
        loss.backward()
        optimizer.step()
        losses, ours = train(step)
        assert abs(losses[-1] - loss.item()) < 1e-5
        for start, mine, theirs in zip(before, ours, tensors, strict=True):
            rounding = 1e-7 * start.norm()  # embsim stores its weights as fp32.
            assert (mine - theirs).norm() <= 2e-3 * (theirs - start).norm() + rounding
        print(f"{name}, step {step}: the loss and every tensor's change agree")


def main():
    random = np.random.default_rng(0)
    ids = random.integers(0, ROWS, (SAMPLES, TABLES, 2))
    dense = random.integers(-20, 200, (SAMPLES, DENSE))
    labels = random.integers(0, 2, SAMPLES)
    lines = ["a,b,c,d,x,y,z,label"] + [
        ",".join([*(f"{one}|{other}" for one, other in bags), *map(str, values), str(label)])
        for bags, values, label in zip(ids, dense, labels, strict=True)
    ]
    batch = torch.tensor(ids), torch.tensor(dense).double(), torch.tensor(labels).double()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "t.csv").write_text("\n".join(lines))
        options = f"--columns a,b,c,d --dense x,y,z --label label --rows {ROWS} --dim {DIM}"
        embsim("trace", "import", folder / "t.csv", "-o", folder / "t.h5", *options.split())
        compare(folder, "exact_sgd", lambda all: torch.optim.SGD(all, LEARNING_RATE), batch)
        compare(folder, "exact_adagrad", adagrad, batch)


if __name__ == "__main__":
    main()

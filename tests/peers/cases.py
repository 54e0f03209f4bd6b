"""Draws small lookups, and hands a peer's results to `embsim check` as case files."""

import itertools
import json
import random
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from program import recording

RECORDED_PER_GROUP = 4


def draw_lookup(seed, *, vbe):
    """The inputs of a forward case, with tensors for arrays."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    pooling = rng.choice(["sum", "sum", "mean"] + ([] if vbe else ["none"]))
    count = rng.randint(1, 3)
    dims = [4 * rng.choice([1, 2, 5, 16, 33]) for _ in range(count)]
    dims = dims[:1] * count if pooling == "none" else dims
    tables = [torch.randn(rng.choice([1, 5, 40]), dim) for dim in dims]
    # FBGEMM's CPU code wants the features of one table side by side.
    table_of = sorted([*range(count), *rng.choices(range(count), k=rng.choice([0, 0, 2]))])

    lookup = {"tables": tables, "feature_table_map": table_of, "pooling": pooling}
    bags = [rng.randint(1, 9)] * len(table_of)
    if vbe:
        ranks = rng.randint(1, 3)
        sizes = [[rng.randint(1, 4) for _ in range(ranks)] for _ in table_of]
        lookup["batch_size_per_feature_per_rank"] = sizes
        bags = [sum(feature) for feature in sizes]

    indices, offsets = [], [0]
    for table, feature_bags in zip(table_of, bags, strict=True):
        for _ in range(feature_bags):
            length = rng.choice([0, 1, 2, 7, 30]) if indices else 1
            indices += rng.choices(range(len(tables[table])), k=length)
            offsets.append(len(indices))
    lookup |= {"indices": torch.tensor(indices), "offsets": torch.tensor(offsets)}
    if pooling != "none" and rng.random() < 0.5:
        lookup["per_sample_weights"] = torch.randn(len(indices))
    return lookup


def frozen(case):
    """A copy that later steps do not change."""
    if isinstance(case, torch.Tensor):
        return case.detach().clone()
    if isinstance(case, dict):
        return {key: frozen(value) for key, value in case.items()}
    return [frozen(item) for item in case] if isinstance(case, list | tuple) else case


def record(folder, cases, archive):
    """Keeps a few small cases of each operator and setting, with the arrays that they name."""
    groups = {}
    for name, case in cases.items():
        inputs = case["inputs"]
        setting = inputs.get("optimizer", {}).get("name") or inputs.get("policy")
        if 500 < Path(folder, name).stat().st_size < 30_000:
            groups.setdefault((case["op"], setting), []).append(name)
    with tarfile.open(archive, "w:xz") as tar:
        for names in groups.values():
            for name in random.Random(0).sample(names, min(len(names), RECORDED_PER_GROUP)):
                for file in [name, *re.findall(r"\d+\.npy", Path(folder, name).read_text())]:
                    tar.add(Path(folder, file), file)


def failures(cases):
    """By the name of each case whose outputs are wrong, their check. A backend must not be."""
    with tempfile.TemporaryDirectory() as folder:
        names = (f"{number}.npy" for number in itertools.count())

        def saved(tensor):
            if tensor.dtype != torch.float16:
                return tensor.tolist()
            np.save(Path(folder, name := next(names)), tensor.numpy())
            return name

        for name, case in cases.items():
            Path(folder, name).write_text(json.dumps(case, default=saved))
        command = [Path(sys.argv[1]).resolve(), "check", "--json", "--case", *cases]
        result = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        assert result.returncode in (0, 1), result.stderr
        checks = json.loads(result.stdout)["checks"]
        assert sum(check["backend"] == "file" for check in checks) == len(cases)
        wrong = {check["source"]: check for check in checks if not check["passed"]}
        assert all(check["passed"] for check in checks if check["backend"] != "file"), wrong
        if archive := recording(".tar.xz"):
            record(folder, {name: cases[name] for name in cases if name not in wrong}, archive)
    return wrong

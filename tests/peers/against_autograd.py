"""Three steps of every optimizer, by PyTorch's autograd and the formulas in fp64."""

import itertools
import random

import torch
from cases import draw_lookup, failures, frozen

RATE, EPS, BETA1, BETA2, ETA, MOMENTUM = 0.25, 2**-10, 0.75, 0.875, 0.5, 0.625
# For each row: momentum1 and momentum2 have one value (1), one a column (None), or do not exist.
STATE = {
    "exact_sgd": [],
    "exact_adagrad": [None],
    "exact_row_wise_adagrad": [1],
    "adam": [None, None],
    "partial_row_wise_adam": [None, 1],
    "lamb": [None, None],
    "partial_row_wise_lamb": [None, 1],
    "lars_sgd": [None],
}


def forward(lookup, tables, weights):
    """Returns the flat output, and the rows that each table had looked up."""
    table_of, offsets = lookup["feature_table_map"], lookup["offsets"].tolist()
    samples = (len(offsets) - 1) // len(table_of)
    sizes = lookup.get("batch_size_per_feature_per_rank", [[samples]] * len(table_of))
    spans = itertools.pairwise(offsets)
    pieces, used = [], [set() for _ in tables]
    for feature, table in enumerate(table_of):
        for rank, size in enumerate(sizes[feature]):
            for sample, (first, last) in enumerate(itertools.islice(spans, size)):
                ids = lookup["indices"][first:last]
                used[table].update(ids.tolist())
                rows = tables[table][ids] * weights[first:last, None]
                if lookup["pooling"] == "none":
                    pieces.append(((feature, sample), rows.flatten()))
                    continue
                pooled = rows.sum(0) / (max(1, len(ids)) if lookup["pooling"] == "mean" else 1)
                vbe = "batch_size_per_feature_per_rank" in lookup
                pieces.append(((rank, feature, sample) if vbe else (sample, feature), pooled))
    return torch.cat([values for _, values in sorted(pieces, key=lambda piece: piece[0])]), used


def update(optimizer, step, w, g, m=None, v=None):
    """Changes one row and its state in place."""
    name, decay = optimizer["name"], optimizer.get("weight_decay", 0)
    if name == "exact_sgd":
        w -= RATE * g
    elif name == "exact_adagrad":
        m += g**2
        w -= RATE * g / (m.sqrt() + EPS)
    elif name == "exact_row_wise_adagrad":
        l2 = optimizer["weight_decay_mode"] == "l2"
        m += ((g + decay * w if l2 else g) ** 2).mean()
        rate = RATE / (m.sqrt() + EPS)
        w -= (rate if l2 else RATE) * decay * w + rate * g
        w *= min(1, optimizer["max_norm"] / w.norm())
    elif name == "lars_sgd":
        m *= MOMENTUM
        m += RATE * ETA * w.norm() / (g.norm() + decay * w.norm()) * (g + decay * w)
        w -= m
    else:
        m.lerp_(g, 1 - BETA1)
        v.lerp_((g**2).mean() if "partial" in name else g**2, 1 - BETA2)
        r = m / (1 - BETA1**step) / ((v / (1 - BETA2**step)).sqrt() + EPS) + decay * w
        w -= RATE * r * (w.norm() / r.norm() if "lamb" in name else 1)


def train(name, seed):
    rng = random.Random(seed)
    lookup = draw_lookup(seed, vbe=seed % 2 == 1)
    optimizer = {"name": name, "learning_rate": RATE, "eps": EPS, "beta1": BETA1, "beta2": BETA2}
    optimizer |= {"eta": ETA, "momentum": MOMENTUM, "max_gradient": rng.choice([0.5, 100])}
    if name not in ("exact_sgd", "exact_adagrad"):
        optimizer["weight_decay"] = rng.choice([0, 0.125])
    if name == "exact_row_wise_adagrad":
        optimizer["weight_decay_mode"] = rng.choice(["l2", "decouple"])
        optimizer["max_norm"] = rng.choice([2, 100])
    state = [
        {
            f"momentum{k + 1}": torch.zeros(len(t), n or t.shape[1])
            for k, n in enumerate(STATE[name])
        }
        for t in lookup["tables"]
    ]

    for step in (1, 2, 3):
        tables = [table.double().requires_grad_() for table in lookup["tables"]]
        weights = lookup.get("per_sample_weights", torch.ones(len(lookup["indices"])))
        weights = weights.double().requires_grad_()
        output, used = forward(lookup, tables, weights)
        grad = torch.randn(len(output))
        inputs = lookup | {
            "grad_output": grad,
            "optimizer": optimizer,
            "state": state,
            "step": step,
        }
        output.backward(grad.double().clamp(-optimizer["max_gradient"], optimizer["max_gradient"]))

        after = [{key: value.double() for key, value in entry.items()} for entry in state]
        for table, rows, entry in zip(tables, used, after, strict=True):
            for row in rows:
                moments = [values[row] for values in entry.values()]
                update(optimizer, step, table.data[row], table.grad[row], *moments)
        state = [{key: value.float() for key, value in entry.items()} for entry in after]
        lookup = lookup | {"tables": [table.data.float() for table in tables]}
        outputs = {"tables": lookup["tables"], "state": state}
        if "per_sample_weights" in lookup:
            outputs["grad_per_sample_weights"] = weights.grad.float()
        case = {"op": "tbe_backward", "inputs": inputs, "outputs": outputs}
        yield f"{name}-{seed}-{step}.json", frozen(case)


cases = {key: case for name in STATE for seed in range(12) for key, case in train(name, seed)}
wrong = failures(cases)
assert wrong == {}, wrong
print(f"{len(cases)} steps agree")

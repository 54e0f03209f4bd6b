"""Forward and two steps of the fbgemm-gpu-cpu wheel, on seeded configurations."""

import collections
import random

import torch
from cases import draw_lookup, failures, frozen
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

CONFIGURATIONS = 500


def make_module(lookup, optimizer):
    home = (tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)
    module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(*table.shape, *home) for table in lookup["tables"]],
        feature_table_map=lookup["feature_table_map"],
        pooling_mode=tbe.PoolingMode[lookup["pooling"].upper()],
        optimizer=tbe.OptimType(optimizer["name"]),
        learning_rate=optimizer["learning_rate"],
        eps=optimizer["eps"],
        weight_decay=optimizer.get("weight_decay", 0),
        weight_decay_mode=tbe.WeightDecayMode[optimizer.get("weight_decay_mode", "none").upper()],
        gradient_clipping="max_gradient" in optimizer,
        max_gradient=optimizer.get("max_gradient", 1),
    )
    for theirs, table in zip(module.split_embedding_weights(), lookup["tables"], strict=True):
        theirs.data.copy_(table)
    return module


def state_of(module):
    states = module.split_optimizer_states()
    return [dict(zip(["momentum1"], state, strict=False)) for state in states]


def train(seed):
    """Yields each case with its name, and the known departure that it may show."""
    rng = random.Random(-seed)
    name = rng.choice(["exact_sgd", "exact_adagrad", "exact_row_wise_adagrad"])
    lookup = draw_lookup(seed, vbe=name != "exact_adagrad" and rng.random() < 0.4)
    optimizer = {"name": name, "learning_rate": 0.25, "eps": rng.choice([1e-8, 0.1])}
    if rng.random() < 0.2:
        optimizer["max_gradient"] = 0.5
    if name == "exact_row_wise_adagrad" and rng.random() < 0.5:
        optimizer |= {"weight_decay": 0.125, "weight_decay_mode": rng.choice(["l2", "decouple"])}
    module = make_module(lookup, optimizer)

    weights = lookup.get("per_sample_weights")
    weighted_mean = weights is not None and lookup["pooling"] == "mean"
    departure = "no 1/L in a weighted mean's backward" if weighted_mean else None
    uses = collections.Counter(lookup["feature_table_map"]).values()
    if "weight_decay" in optimizer and lookup["pooling"] != "none" and 1 in uses:
        departure = "no decay of an unshared table"

    for step in (1, 2):
        inputs = frozen(lookup | {"tables": module.split_embedding_weights()})
        before = frozen({"state": state_of(module) or None, "step": step, "optimizer": optimizer})
        sample_weights = None if weights is None else weights.clone().requires_grad_()
        output = module(
            lookup["indices"],
            lookup["offsets"],
            sample_weights,
            batch_size_per_feature_per_rank=lookup.get("batch_size_per_feature_per_rank"),
        )
        case = {"op": "tbe_forward", "inputs": inputs, "outputs": {"output": output}}
        yield f"{seed}-{step}-forward.json", frozen(case), None

        grad = torch.randn_like(output)
        output.backward(grad)
        outputs = {"tables": module.split_embedding_weights(), "state": state_of(module)}
        if sample_weights is not None:
            outputs["grad_per_sample_weights"] = sample_weights.grad
        inputs |= before | {"grad_output": grad}
        case = {"op": "tbe_backward", "inputs": inputs, "outputs": outputs}
        yield f"{seed}-{step}-backward.json", frozen(case), departure


runs = [run for seed in range(CONFIGURATIONS) for run in train(seed)]
departures = {name: departure for name, _, departure in runs}
wrong = failures({name: case for name, case, _ in runs})
unexplained = {name: failure for name, failure in wrong.items() if departures[name] is None}
assert unexplained == {}, unexplained
print(f"{len(runs) - len(wrong)} of {len(runs)} cases agree")
for departure, count in collections.Counter(departures[name] for name in wrong).items():
    print(f"{count} show that FBGEMM has {departure}")

"""The bounds check, forward and two steps of the fbgemm-gpu-cpu wheel, on seeded configurations."""

import collections
import random

import torch
from cases import draw_lookup, failures, frozen
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

CONFIGURATIONS = 500


def make_module(lookup, optimizer, precision):
    home = (tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)
    module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(*table.shape, *home) for table in lookup["tables"]],
        feature_table_map=lookup["feature_table_map"],
        pooling_mode=tbe.PoolingMode[lookup["pooling"].upper()],
        optimizer=tbe.OptimType(optimizer["name"]),
        learning_rate=optimizer["learning_rate"],
        eps=optimizer["eps"],
        weights_precision=tbe.SparseType(precision),
        stochastic_rounding=optimizer["stochastic_rounding"],
        max_norm=optimizer.get("max_norm", 0),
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
    """Yields each case with its name."""
    rng = random.Random(-seed)
    name = rng.choice(["exact_sgd", "exact_adagrad", "exact_row_wise_adagrad"])
    lookup = draw_lookup(seed, vbe=name != "exact_adagrad" and rng.random() < 0.4)
    optimizer = {"name": name, "learning_rate": 0.25, "eps": rng.choice([1e-8, 0.1])}
    if rng.random() < 0.2:
        optimizer["max_gradient"] = 0.5
    if name == "exact_row_wise_adagrad" and rng.random() < 0.5:
        optimizer |= {"weight_decay": 0.125, "weight_decay_mode": rng.choice(["l2", "decouple"])}
    if name == "exact_row_wise_adagrad" and rng.random() < 0.1:
        optimizer["max_norm"] = 2
    optimizer["stochastic_rounding"] = rng.random() < 0.3
    module = make_module(lookup, optimizer, rng.choice(["fp32", "fp32", "fp32", "fp16"]))

    weights = lookup.get("per_sample_weights")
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
        yield f"{seed}-{step}-forward.json", frozen(case)

        grad = torch.randn_like(output)
        output.backward(grad)
        outputs = {"tables": module.split_embedding_weights(), "state": state_of(module)}
        if sample_weights is not None:
            outputs["grad_per_sample_weights"] = sample_weights.grad
        inputs |= before | {"grad_output": grad}
        case = {"op": "tbe_backward", "inputs": inputs, "outputs": outputs}
        yield f"{seed}-{step}-backward.json", frozen(case)


def check_bounds(seed):
    """A batch with some bad indices and offsets, and FBGEMM's repairs."""
    rng = random.Random(seed)
    lookup = draw_lookup(seed, vbe=seed % 3 == 0)
    dtype = rng.choice([torch.int32, torch.int64])
    indices, offsets = lookup["indices"].to(dtype), lookup["offsets"].to(dtype)
    for array, share in ((indices, 0.1), (offsets, rng.choice([0, 0, 0.1]))):
        for i in range(len(array)):
            if rng.random() < share:
                array[i] = rng.choice([-7, -1, 0, 5, 40, 10**9])
    rows = torch.tensor([len(lookup["tables"][table]) for table in lookup["feature_table_map"]])
    mode = rng.choice(["warning", "warning", "ignore"])
    inputs = {"rows_per_table": rows, "indices": indices, "offsets": offsets}
    vbe = {}
    if sizes := lookup.get("batch_size_per_feature_per_rank"):
        bags = torch.tensor([0, *map(sum, sizes)])
        inputs["B_offsets"] = bags.cumsum(0).int()
        vbe = {"B_offsets": inputs["B_offsets"], "max_B": int(bags.max())}
    inputs = frozen(inputs | {"bounds_check_mode": mode})

    warning = torch.zeros(1, dtype=torch.int64)
    torch.ops.fbgemm.bounds_check_indices(
        rows, indices, offsets, tbe.BoundsCheckMode[mode.upper()], warning, **vbe
    )
    outputs = {"indices": indices, "offsets": offsets}
    if mode == "warning":
        outputs["warning"] = warning
    return {"op": "bounds_check_indices", "inputs": inputs, "outputs": frozen(outputs)}


cases = {name: case for seed in range(CONFIGURATIONS) for name, case in train(seed)}
cases |= {f"{seed}-bounds.json": check_bounds(seed) for seed in range(CONFIGURATIONS)}
wrong = failures(cases).values()
# `check` names a departure only if the output is right once the departure is imitated.
unexplained = {one["source"]: one["failure"] for one in wrong if not one["fbgemm_departures"]}
assert unexplained == {}, unexplained
print(f"{len(cases) - len(wrong)} of {len(cases)} cases agree")
departures = collections.Counter(text for one in wrong for text in one["fbgemm_departures"])
for departure, count in departures.most_common():
    print(f"{count} differ: {departure}")

"""The `torchrec` wheel's MCH module, batch for batch, under each policy and filter."""

import functools
import itertools
import random

import torch
from cases import failures
from torchrec.modules import mc_modules as mc
from torchrec.sparse.jagged_tensor import JaggedTensor

POLICIES = {
    "lfu": mc.LFU_EvictionPolicy,
    "lru": mc.LRU_EvictionPolicy,
    "distance_lfu": mc.DistanceLFU_EvictionPolicy,
}
FILTERS = {
    "none": None,
    "average": mc.average_threshold_filter,
    "dynamic": functools.partial(mc.dynamic_threshold_filter, threshold_skew_multiplier=1.5),
}


def draw_case(policy, name_of_filter, seed):
    rng = random.Random(seed)
    inputs = {
        "zch_size": rng.choice([2, 5, 40, 300]),
        "policy": policy,
        "eviction_interval": rng.choice([1, 1, 2, 5]),
        "filter": name_of_filter,
        "threshold_skew_multiplier": 1.5,
    }
    settings = {} if policy == "lfu" else {"decay_exponent": rng.choice([1.0, 1.0, 0.5, 2.0])}
    module = mc.MCHManagedCollisionModule(
        inputs["zch_size"],
        torch.device("cpu"),
        POLICIES[policy](threshold_filtering_func=FILTERS[name_of_filter], **settings),
        inputs["eviction_interval"],
    )

    ids = [rng.getrandbits(rng.choice([20, 62])) for _ in range(5 * inputs["zch_size"])]
    popularity = [1 / rank for rank in range(1, len(ids) + 1)]
    batches, remapped = [], []
    for step in range(20):
        drifted = ids[step:] + ids[:step]
        batches.append(rng.choices(drifted, popularity, k=rng.randint(20, 90)))
        values = torch.tensor(batches[-1])
        feature = JaggedTensor(values, lengths=torch.tensor([len(values)]))
        remapped.append(module({"f": feature})["f"].values())
    inputs |= settings | {"batches": batches}
    return {"op": "mch_remap", "inputs": inputs, "outputs": {"remapped": remapped}}


def main():
    grid = itertools.product(POLICIES, FILTERS, range(20))
    cases = {"{}-{}-{}.json".format(*point): draw_case(*point) for point in grid}
    wrong = failures(cases)
    assert not wrong, {name: check["failure"] for name, check in wrong.items()}
    print(f"{len(cases)} runs of 20 batches agree")


if __name__ == "__main__":
    main()

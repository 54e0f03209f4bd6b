"""`mch_remap`: training's remap through a full map, against TorchRec's module on the CPU."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torchrec.modules import mc_modules
from torchrec.sparse.jagged_tensor import JaggedTensor

from .bridge import EmbsimMch
from .grid import BATCH_SIZE, Ids
from .measure import ROUNDS, Case, median_seconds, timed

SLOTS = 1_000_000
DISTINCT_IDS = 10_000_000
LOOKUPS = 20 * BATCH_SIZE
POLICIES = {
    "lfu": mc_modules.LFU_EvictionPolicy,
    "lru": mc_modules.LRU_EvictionPolicy,
    "distance_lfu": mc_modules.DistanceLFU_EvictionPolicy,
}

Remap = Callable[[torch.Tensor], torch.Tensor]


def torchrec_remap(policy: str, interval: int) -> Remap:
    device = torch.device("cpu")
    module = mc_modules.MCHManagedCollisionModule(SLOTS, device, POLICIES[policy](), interval)

    def remap(ids: torch.Tensor) -> torch.Tensor:
        return module({"f": JaggedTensor(ids, lengths=torch.tensor([len(ids)]))})["f"].values()

    return remap


def rounds_of(
    remap: Remap, intervals: list[torch.Tensor], rows: list[torch.Tensor]
) -> Callable[[], float]:
    """A round is one interval's batches. Their rows are kept."""
    remaining = iter(intervals)

    def one_round() -> float:
        batches = next(remaining)
        seconds, _ = timed(lambda: rows.extend(remap(ids) for ids in batches))
        return seconds / len(batches)

    return one_round


def measure(build: Path, _key: str) -> Iterator[Case]:
    torch.manual_seed(0)
    raw_ids = torch.randint(2**62, (DISTINCT_IDS,))
    popular = Ids(1.05, DISTINCT_IDS)
    for policy, interval, threads in itertools.product(POLICIES, (1, 10), (1, 2)):
        torch.set_num_threads(threads)
        ours = EmbsimMch(build, SLOTS, policy, interval)
        sides = {"embsim": ours.remap, "peer": torchrec_remap(policy, interval)}
        for remap, ids in itertools.product(sides.values(), raw_ids[:SLOTS].chunk(interval)):
            remap(ids)

        intervals = [
            torch.stack([raw_ids[popular.draw(3)[0][:LOOKUPS]] for _ in range(interval)])
            for _ in range(ROUNDS + 1)
        ]
        rows: dict[str, list[torch.Tensor]] = {side: [] for side in sides}
        seconds = median_seconds({s: rounds_of(f, intervals, rows[s]) for s, f in sides.items()})
        if not torch.equal(torch.cat(rows["embsim"]), torch.cat(rows["peer"])):
            raise RuntimeError(f"{policy}: the two maps differ")
        yield Case(f"{policy}, interval {interval}, threads {threads}", LOOKUPS, seconds, threads)
        ours.close()

"""Holds the sharding stage against DataLoader2's distributed reading service, over gloo."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch.distributed
import torch.multiprocessing
from program import embsim

sys.path.insert(0, str(Path(sys.prefix, "torchdata")))

SAMPLES = 103


def compare(rank, ranks, folder, program):
    from torchdata.dataloader2 import DataLoader2, DistributedReadingService
    from torchdata.datapipes.iter import IterableWrapper

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = f"file://{folder}/store{ranks}"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=ranks)

    def ours(*more):
        command = [program, f"{folder}/t.h5", str(rank), str(ranks), *more]
        return [int(number) for number in subprocess.check_output(command).split()]

    pipe = IterableWrapper(range(SAMPLES)).sharding_filter()
    loader = DataLoader2(pipe, reading_service=DistributedReadingService())
    theirs = list(loader)
    loader.shutdown()
    assert len(theirs) == SAMPLES // ranks
    assert ours("stop-together") == theirs

    # Without its fullsync.
    torch.utils.data.graph_settings.apply_sharding(pipe, ranks, rank)
    assert ours() == list(pipe)
    torch.distributed.destroy_process_group()


def main():
    program = str(Path(sys.argv[1]).with_name("embsim-list-samples"))
    with tempfile.TemporaryDirectory() as folder:
        ids = Path(folder, "ids.txt")
        ids.write_text("".join(f"{number}\n" for number in range(SAMPLES)))
        embsim("trace", "import", ids, "--batch-size", 10, "-o", Path(folder, "t.h5"))
        for ranks in (1, 2, 3, 4):
            torch.multiprocessing.spawn(compare, (ranks, folder, program), ranks)
            print(f"on {ranks} ranks, each has the positions that DataLoader2 gives it")


if __name__ == "__main__":
    main()

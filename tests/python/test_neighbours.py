"""The package in one process with PyTorch and h5py.

Those bring their own HDF5, fmt, OpenMP runtime and CUDA runtime. Which of two copies a library gets
can depend on the order of imports, and on whether one has started its threads already.
"""

import itertools
import subprocess
import sys

import pytest

USES = {
    "embsim": """
import embsim
embsim.generate_trace("ids.h5", tables=2, rows=2000, batch_size=512, batches=4, overwrite=True)
assert embsim.train("ids.h5", threads=2)["loss"] == embsim.train("ids.h5", threads=1)["loss"]
embsim.ops.backends()
try:
    embsim.replay("absent.h5")
except embsim.Error as error:
    assert "absent.h5" in str(error)
else:
    raise SystemExit("there was no error")
""",
    "torch": """
import torch
torch.set_num_threads(2)
torch.cuda.is_available()
assert (torch.ones(512, 512) @ torch.ones(512, 512)).sum() == 512**3
try:
    torch.ones(2) + torch.ones(3)
except RuntimeError as error:
    assert "size" in str(error)
""",
    "h5py": """
import h5py
with h5py.File("own.h5", "w") as file:
    file.create_dataset("x", data=range(100), compression="gzip")
with h5py.File("own.h5") as file:
    assert file["x"][99] == 99
""",
}

TOGETHER = """
with h5py.File("ids.h5") as file:
    assert list(file) and embsim.trace_stats("ids.h5")["batches"] == 4
batch = embsim.Batch(torch.tensor([0, 1, 1]), torch.tensor([0, 3]))
assert embsim.ops.tbe_forward([torch.ones(2, 2)], batch).tolist() == [[3, 3]]
"""


@pytest.mark.parametrize("order", list(itertools.permutations(USES)), ids=" ".join)
def test_each_works_before_and_after_the_others(order):
    script = "".join(USES[name] for name in order * 2) + TOGETHER
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

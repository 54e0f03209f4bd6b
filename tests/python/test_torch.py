import concurrent.futures
import gzip
import json
import os
import pathlib
import re

import pytest
import torch

import embsim
from embsim import Batch, ops

INDICES = torch.tensor([1, 2, 3, 4, 5])
OFFSETS = torch.tensor([0, 2, 3, 3, 5])
LENGTHS = torch.tensor([[2, 1], [0, 2]])
BAGS = [[[1, 2], [3]], [[], [4, 5]]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_parameter_is_trained_where_it_lies(dtype):
    table = torch.nn.Parameter(torch.ones(6, 2, dtype=dtype))
    batch = Batch(INDICES.int(), OFFSETS.int())
    output = torch.from_numpy(ops.tbe_forward([table], batch))
    assert output[:, 0].tolist() == [2, 1, 0, 2]
    ops.tbe_backward([table], batch, output, {"learning_rate": 0.5})
    assert table[:, 0].tolist() == [1, 0, 0, 0.5, 0, 0]


def test_tensors_elsewhere_are_refused():
    with pytest.raises(embsim.Error, match="is on meta"):
        ops.tbe_forward([torch.ones(6, 2, device="meta")], Batch(INDICES, OFFSETS))


def test_the_manuals_kernel_is_checked_and_timed():
    page = (pathlib.Path(__file__).parents[2] / "docs/how-to/benchmarks.md").read_text()
    program = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0]
    program = program.replace("supports=supports)", "supports=supports, large=False)")
    program = program.replace('rows=100000,dim=64"', 'rows=99,dim=8,batch_size=4", rounds=1')
    exec(program, {"embsim": embsim, "json": json, "pathlib": pathlib, "torch": torch})
    assert json.loads(pathlib.Path("after.json").read_text())["benchmarks"]


def test_pytorchs_embedding_bag_passes_the_check():
    def embedding_bag(tables, indices, offsets, pooling):
        if len(tables) > 1 or pooling == "none" or (indices < 0).any():
            raise NotImplementedError
        return torch.nn.functional.embedding_bag(
            indices.long(), tables[0].float().clone(), offsets[:-1].long(), mode=pooling
        )

    with pytest.warns(UserWarning, match="not checked on .*hundreds of tables"):
        summary = embsim.testing.check_kernel(
            "tbe_forward", embedding_bag, tensors=True, problems=5, copy_limit=10**7
        )
    assert summary.problems == 5
    shape = "tables=1,rows=99,dim=8,batch_size=4"
    result = embsim.bench_kernel("tbe_forward", embedding_bag, tensors=True, shape=shape, rounds=1)
    assert result["benchmarks"][-1]["time_over_embsim"] > 0
    assert summary.skipped["a tall table: its tables were cut to save memory"] == 1


@pytest.mark.parametrize(
    ("saved", "options"),
    [
        ((INDICES, OFFSETS, LENGTHS), {}),
        ([INDICES.int(), OFFSETS.int(), None], {"features": 2}),
        ((INDICES, OFFSETS, torch.ones(5)), {"features": 2}),
        ({"values": INDICES, "lengths": LENGTHS}, {}),
    ],
)
@pytest.mark.parametrize("as_zip", [True, False])
def test_saved_batches_import(bags_in, saved, options, as_zip):
    torch.save(saved, "a.pt", _use_new_zipfile_serialization=as_zip)
    pathlib.Path("b.pt.gz").write_bytes(gzip.compress(pathlib.Path("a.pt").read_bytes()))
    embsim.import_trace(["a.pt", "b.pt.gz"], "t.h5", **options)
    assert list(bags_in("t.h5").values()) == [bags * 2 for bags in BAGS]


def test_indices_and_offsets_may_have_a_file_each(bags_in):
    torch.save(INDICES, "indices.pt")
    torch.save(OFFSETS, "offsets.pt")
    embsim.import_trace(["indices.pt", "offsets.pt"], "t.h5", features=2)
    assert list(bags_in("t.h5").values()) == BAGS


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (MakesAFolder(), "could run code"),
        ({"layer.weight": INDICES}, "layer.weight"),
        ({"indices": INDICES, "values": INDICES, "offsets": OFFSETS}, "has both"),
        ((INDICES, "offsets"), "has a str"),
        ((INDICES, OFFSETS, LENGTHS + 1), "lengths"),
    ],
)
def test_other_files_are_refused_and_run_no_code(saved, message):
    torch.save(saved, "a.pt")
    with pytest.raises(embsim.Error, match=f"(?s)a.pt.*{message}"):
        embsim.import_trace("a.pt", "t.h5")
    assert os.listdir() == ["a.pt"]


def test_a_pytorch_whose_loading_can_run_code_is_refused(monkeypatch):
    torch.save(torch.tensor([1]), "indices.pt")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1"))
    with pytest.raises(embsim.Error, match=r"torch>=2\.10"):
        embsim.trace_stats("indices.pt")


def test_a_lookup_survives_another_thread_that_replaces_its_table():
    table = torch.nn.Parameter(torch.ones(400_000, 32))
    ids = torch.randint(len(table), (2_000_000,))
    batch = Batch(ids, torch.tensor([0, len(ids)]))
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        for _ in range(5):
            lookup = thread.submit(ops.tbe_forward, [table], batch, threads=1)
            table.data = torch.ones(table.shape)
            assert (lookup.result() == len(ids)).all()


def test_a_lazily_negated_table_is_not_read_with_the_wrong_sign():
    with pytest.raises(embsim.Error, match=r"tables\[0\]: is not an array"):
        ops.tbe_forward([torch._neg_view(torch.ones(6, 2))], Batch(INDICES, OFFSETS))

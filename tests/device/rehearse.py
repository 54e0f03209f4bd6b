"""Rehearses the runs without a GPU, and tests what reads their archives.

Usage: python -m device.rehearse PROGRAM TESTS BACKEND [TEST CLASS]...
"""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
import unittest
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

from . import Error, bundle, host, right, table
from .archive import FIRST_ITEM, Archive, Record, Status
from .calibrate import Simulator, calibrate
from .commands import Commands, Shape
from .host import GIB, Memory
from .runner import Item, Runner
from .sources import kernel_hashes

ROOT = Path(__file__).resolve().parents[2]
SCRATCH = tempfile.TemporaryDirectory(prefix="embsim-rehearsal-")


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=SCRATCH.name))


@cache
def moved_bundle() -> Path:
    """A bundle that has been moved since it was filled, as it is on its way to a host."""
    program, tests, backend = sys.argv[1:4]
    filled = new_folder() / "bundle"
    bundle.fill(filled, ROOT, Path(program), Path(tests), backend=backend, rehearsal=True)
    return filled.rename(new_folder() / "moved bundle")


def start(*words: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [moved_bundle() / "run", *words],
        cwd=new_folder(),
        env=os.environ | {"PYTHON": sys.executable, "PYTHONPATH": ""},
        capture_output=True,
        text=True,
        check=False,
    )


@cache
def rehearsed(run: str) -> Path:
    """The archive of a rehearsal, which must leave no other file."""
    folder = new_folder()
    done = start(run, "--output", folder)
    assert done.returncode in (0, 1), done.stderr
    (path,) = folder.iterdir()
    return path


def as_from_a_gpu(run: str) -> Archive:
    """A rehearsal's archive, forged into what a real GPU would have left."""
    archive = Archive.read(rehearsed(run))
    archive.manifest = replace(archive.manifest, rehearsal=False)
    archive.gpu, archive.date = "Test GPU", "2020-02-02"
    archive.files[f"{FIRST_ITEM}.out"] = b'{"context": {"gpu": "Test GPU"}}'
    return archive


def stored(archive: Archive) -> Path:
    path = new_folder() / f"{archive.run}.zip"
    archive.write(path)
    return path


def not_passed(archive: Archive) -> dict[str, str]:
    """Maps each item that has not passed to all that is known of the cause."""
    return {
        name: f"{record.status}: {record.note}: {archive.files.get(f'{name}.err', b'').decode()}"
        for name, record in archive.records.items()
        if not archive.has_passed(name)
    }


class Right(unittest.TestCase):
    def test_every_item_passes(self) -> None:
        self.assertEqual(not_passed(Archive.read(rehearsed("right"))), {})

    def test_every_workload_is_timed_once(self) -> None:
        archive = Archive.read(rehearsed("right"))
        runs = [
            r for item in archive.passed_items("time/") for r in archive.json(item)["benchmarks"]
        ]
        timed = [run["name"] for run in runs if run["run_type"] == "iteration"]
        make = Commands(archive.manifest)
        command = make.embsim(f"bench --list --shape {make.sized(Shape())}")
        listed = json.loads(bundle.output_of(moved_bundle() / "embsim", *command[1:]))["names"]
        self.assertCountEqual([name.replace("dim:32", "dim:128") for name in timed], listed)

    def test_wrong_training_is_noticed(self) -> None:
        archive = Archive.read(rehearsed("right"))
        self.assertIn("differ", right.same_digest("train/kv/base", archive, "train/mch/base"))
        self.assertIn("a loss", right.same_losses("train/kv/base", archive, "train/mch/base"))

    def test_the_table_refuses_what_ran_on_no_gpu(self) -> None:
        with self.assertRaisesRegex(Error, "is a rehearsal"):
            table.tables(ROOT, [rehearsed("right")])
        beside_a_gpu = as_from_a_gpu("right")
        beside_a_gpu.files = Archive.read(rehearsed("right")).files
        with self.assertRaisesRegex(Error, "does not show that the program ran on"):
            table.tables(ROOT, [stored(beside_a_gpu)])

    def test_the_table_says_what_each_file_has_passed(self) -> None:
        def row_of(archive: Archive, file: str) -> str:
            lines = [*table.kernel_table(kernel_hashes(ROOT), [archive])]
            return next(line for line in lines if f"`{file}`" in line)

        archive = as_from_a_gpu("right")
        for record in archive.records.values():
            record.status = Status.PASSED
        self.assertIn("; passed with the sanitizers on", row_of(archive, "backward.cu"))
        archive.records["sanitize/memcheck"].status = Status.TIMED_OUT
        archive.manifest.kernel_hashes["forward.cu"] = "older"
        del archive.manifest.kernel_hashes["unique.cu"]
        self.assertIn("; passed on Test GPU (2020-02-02) |", row_of(archive, "backward.cu"))
        self.assertIn("; an older version passed on Test GPU", row_of(archive, "forward.cu"))
        self.assertIn("the emulator only |", row_of(archive, "unique.cu"))
        archive.records["train/kv/base"].status = Status.RUNNING
        self.assertIn("; passed part of the checks on", row_of(archive, "backward.cu"))
        archive.records["sanitize/racecheck"].status = Status.FAILED
        self.assertIn("; ran with failures on", row_of(archive, "backward.cu"))


class Truth(unittest.TestCase):
    def test_a_rehearsal_calibrates_and_says_what_it_is(self) -> None:
        self.assertEqual(not_passed(Archive.read(rehearsed("truth"))), {})
        profile = calibrate(rehearsed("truth"), moved_bundle() / "embsim", new_folder())
        self.assertTrue(profile.startswith("# A rehearsal without a GPU."), profile)

    def test_the_figures_of_a_known_machine_are_found(self) -> None:
        """The measurements are replaced with the model's own times for an invented machine."""
        archive = as_from_a_gpu("truth")
        simulator = Simulator(archive, moved_bundle() / "embsim", new_folder())
        (simulator.scratch / "traces").mkdir()
        for trace in archive.passed_items("traces/"):
            simulator.generate(trace)
        figures = {
            "kernel_us": 2,
            "lookup_ns": 300,
            "update_ns": 700,
            "cache_ns": 900,
            "id_ns": 500,
        }
        rates = {"memory_gb_s": 0.5, "link_gb_s": 0.05}
        machine = tomllib.loads(archive.text("here")) | figures | rates
        for item in archive.passed_items("grid/"):
            archive.files[f"{item}.out"] = json.dumps(simulator.simulate(item, machine)).encode()

        profile = calibrate(stored(archive), simulator.program, new_folder())
        for key, value in (figures | rates).items():
            self.assertAlmostEqual(tomllib.loads(profile)[key] / value, 1, delta=0.02, msg=profile)
        self.assertRegex(profile, r"# update +1 +0.0% +0.0%")


class Peers(unittest.TestCase):
    def test_all_passes_that_needs_no_pytorch(self) -> None:
        archive = Archive.read(rehearsed("peers"))
        missing = [name for name in not_passed(archive) if not name.startswith("peers/")]
        self.assertIn(missing, ([], ["torch"]))

    def test_the_table_puts_others_times_beside_embsims(self) -> None:
        archive = as_from_a_gpu("peers")
        archive.records["peers/unpooled"].status = Status.PASSED
        archive.files["peers/unpooled.out"] = b'{"PyTorch": {"tbe_forward": 1234}}'
        text = table.tables(ROOT, [stored(archive)])
        self.assertRegex(text, r"`tbe_forward/none.*\| PyTorch 1,234; FBGEMM on an H100 353, as")
        self.assertIn("timed this source on Test GPU", text)
        archive.manifest.kernel_hashes["forward.cu"] = "older"
        self.assertIn("older source", table.tables(ROOT, [stored(archive)]))


class WithPyTorch(unittest.TestCase):
    def test_both_peers_are_timed(self) -> None:
        archive = Archive.read(rehearsed("peers"))
        self.assertEqual(not_passed(archive), {})
        self.assertEqual([*archive.json("peers/wide")], ["PyTorch", "FBGEMM"])


class Limits(unittest.TestCase):
    def run_items(self, items: Sequence[Item], seconds: float = 60) -> Archive:
        """Runs the items on a pretended host, where 8 GiB of a GPU are free."""
        items = [Item(FIRST_ITEM, ["true"], 5, alone=True), *items]
        archive = Archive("test", "", "", "", bundle.Manifest(True, "", {}, []))
        archive.records = {item.name: Record([*item.command]) for item in items}
        folder, free = new_folder(), Memory(8 * GIB, 64 * GIB)
        with contextlib.redirect_stdout(io.StringIO()):
            Runner(archive, folder / "test.zip", folder, folder, seconds, lambda: free).run(items)
        return Archive.read(folder / "test.zip")

    def test_an_item_that_goes_wrong_stops_only_those_that_need_it(self) -> None:
        archive = self.run_items(
            [
                Item("hangs", ["sh", "-c", "echo so far; sleep 60"], 1),
                Item("fails", ["false"], 5),
                Item("needs it", ["true"], 5, after=["fails"]),
                Item("no tool", ["./no-such-tool"], 5, is_probe=True),
                Item("too large", ["true"], 5, Memory(gpu=8 * GIB)),
                Item("garbled", ["echo", "{"], 5, judge=lambda own, name: str(own.json(name))),
                Item("last", ["true"], 5),
            ]
        )
        self.assertEqual(
            [record.status for record in archive.records.values()][1:],
            ["timed out", "failed", "skipped", "skipped", "skipped", "failed", "passed"],
        )
        self.assertEqual(archive.text("hangs"), "so far\n")
        self.assertIn("needs 9.0 GiB of the GPU", archive.records["too large"].note)

    def test_items_that_do_not_fit_together_take_turns(self) -> None:
        hold = ["sh", "-c", "mkdir held && sleep 0.2 && rmdir held"]
        archive = self.run_items([Item(name, hold, 5, Memory(gpu=4 * GIB)) for name in "ab"])
        self.assertEqual(not_passed(archive), {})

    def test_a_run_keeps_to_its_own_limit(self) -> None:
        archive = self.run_items(
            [Item(n, ["sleep", "60"], 60, alone=True) for n in "ab"], seconds=2
        )
        self.assertEqual(archive.records["a"].status, Status.TIMED_OUT)
        self.assertEqual(archive.records["b"].note, "the run's time was up")

    def test_a_killed_run_leaves_its_archive(self) -> None:
        path = new_folder() / "truth.zip"
        command: list[str | Path] = [moved_bundle() / "run", "truth", "--output", path.parent]
        settings = os.environ | {"PYTHON": sys.executable, "TMPDIR": str(new_folder())}
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=settings) as run:
            while run.poll() is None and not (path.exists() and Archive.read(path).files):
                time.sleep(0.02)
            run.kill()
        archive = Archive.read(path)
        self.assertIn("benchmarks", archive.json(FIRST_ITEM))
        self.assertEqual([*archive.records.values()][-1].status, Status.NOT_STARTED)

    def test_the_free_memory_is_that_of_the_chosen_gpu(self) -> None:
        tool = new_folder() / "nvidia-smi"
        tool.write_text('#!/bin/sh\n[ "$1" = --id=3 ] && echo 2048 || echo "[N/A]"\n')
        tool.chmod(0o755)
        with mock.patch.dict(os.environ, PATH=str(tool.parent), CUDA_VISIBLE_DEVICES="3,0"):
            self.assertEqual(host.free_gpu_bytes(), 2 * GIB)
            os.environ["CUDA_VISIBLE_DEVICES"] = "0"
            self.assertRaisesRegex(Error, "N/A", host.free_gpu_bytes)


class Manual(unittest.TestCase):
    def test_the_page_is_up_to_date(self) -> None:
        page = (ROOT / table.PAGE).read_text()
        self.assertTrue(page == table.current_page(ROOT), "rewrite it with ./run gpu table")

    def test_a_change_outdates_the_files_that_depend_on_it(self) -> None:
        root = new_folder()
        for folder in ("cmake", "core", "gpu"):
            shutil.copytree(ROOT / folder, root / folder)

        def outdated_by(name: str) -> set[str]:
            before = kernel_hashes(root)
            (root / name).write_text((root / name).read_text() + "\n")
            return {file for file, digest in kernel_hashes(root).items() if digest != before[file]}

        self.assertEqual(outdated_by("gpu/kernels/matrix_product.cu"), {"matrix_product.cu"})
        self.assertIn("backward.cu", outdated_by("core/portable/optimizers.h"))
        self.assertIn("forward.cu", outdated_by("gpu/kernels/stream.cu"))
        self.assertEqual(outdated_by("gpu/emulator/intrinsics.h"), set())


if __name__ == "__main__":
    unittest.TestCase.maxDiff = None
    with SCRATCH:
        unittest.main(argv=[sys.argv[0], *sys.argv[4:]])

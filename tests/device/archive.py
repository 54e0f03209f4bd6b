"""The result of a run: a ZIP file with run.json, and with what each item printed."""

import json
import zipfile
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from . import Error
from .bundle import Manifest

VERSION = 1
# The item with which each run starts. It times one operator, and so names the GPU that CUDA sees.
FIRST_ITEM = "gpu"


class Status(StrEnum):
    NOT_STARTED = "not started"
    RUNNING = "running"  # In an archive that is read back, the run was killed during this item.
    PASSED = "passed"
    FAILED = "failed"
    TIMED_OUT = "timed out"
    SKIPPED = "skipped"


@dataclass
class Record:
    """What became of one item."""

    command: list[str]
    status: str = Status.NOT_STARTED
    note: str = ""
    seconds: float = 0


@dataclass
class Archive:
    run: str
    date: str
    gpu: str  # The name that nvidia-smi gives, or nothing in a rehearsal.
    driver: str
    manifest: Manifest
    records: dict[str, Record] = field(default_factory=dict)
    # An item NAME has the files NAME.out and NAME.err, unless it printed nothing there.
    files: dict[str, bytes] = field(default_factory=dict)

    def text(self, item: str) -> str:
        return self.files.get(f"{item}.out", b"").decode(errors="replace")

    def json(self, item: str) -> Any:
        return json.loads(self.text(item))

    def has_passed(self, item: str) -> bool:
        return item in self.records and self.records[item].status == Status.PASSED

    def passed_items(self, prefix: str) -> list[str]:
        return [name for name in self.records if name.startswith(prefix) and self.has_passed(name)]

    def is_from_a_gpu(self) -> bool:
        """Whether the program ran on the GPU that the driver named, and not on a stand-in."""
        if self.manifest.rehearsal or not self.gpu or not self.has_passed(FIRST_ITEM):
            return False
        return bool(self.json(FIRST_ITEM)["context"]["gpu"] == self.gpu)

    def write(self, path: Path) -> None:
        """Replaces the file in one step, so that a run which is killed leaves a whole archive."""
        summary = {"version": VERSION} | asdict(self)
        del summary["files"]
        partial = path.with_name(f".{path.name}.partial")
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
            file.writestr("run.json", json.dumps(summary, indent=1))
            for name, content in self.files.items():
                file.writestr(name, content)
        partial.replace(path)

    @staticmethod
    def read(path: Path) -> "Archive":
        try:
            with zipfile.ZipFile(path) as file:
                files = {name: file.read(name) for name in file.namelist()}
            summary = json.loads(files.pop("run.json"))
            if summary.pop("version") != VERSION:
                raise Error(path, f"is not of version {VERSION}", "read it with a newer embsim")
            summary["manifest"] = Manifest(**summary["manifest"])
            summary["records"] = {name: Record(**one) for name, one in summary["records"].items()}
            return Archive(**summary, files=files)
        except (OSError, zipfile.BadZipFile, KeyError, TypeError, ValueError) as problem:
            raise Error(
                path, f"is not the archive of a run ({problem})", "pass a file such as right.zip"
            ) from None

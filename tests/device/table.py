"""Turns archives into the manual's tables: where each kernel file has run, and how fast."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import Error
from .archive import Archive, Status
from .sources import kernel_hashes

PAGE = "docs/dev/real-gpu.md"
KEPT_ARCHIVES = "tests/device/results"
START, END = "<!-- ./run gpu table writes from here -->\n", "<!-- to here -->\n"

NOT_EMULATED = ("device_wide.cu",)  # The emulator has stand-ins for this file's calls to CUB.
CHECKS = ("check/", "tests/", "train/")
SANITIZERS = ("sanitize/",)
# A host may lack the memory or the tools for these items, so a file can pass without them.
FURTHER_CHECKS = ("far", *SANITIZERS)

# Microseconds that others have published, for an item and a workload of the run `peers`. FBGEMM's
# are from NVIDIA/recsys-examples, and HierarchicalKV's from NVIDIA-Merlin/HierarchicalKV.
PUBLISHED = {
    ("time/unpooled", "tbe_forward"): ("FBGEMM on an H100", 352.8),
    ("time/unpooled", "tbe_backward/exact_sgd"): ("FBGEMM on an H100", 596.1),
    ("time/unpooled-adam", "tbe_backward/adam"): ("FBGEMM on an H100", 923.0),
    ("time/keys", "kv_forward"): ("HierarchicalKV on an A100", (1 << 20) / 1278),
}


def read_from_a_gpu(path: Path) -> Archive:
    archive = Archive.read(path)
    if archive.manifest.rehearsal:
        raise Error(
            path, "is a rehearsal, in which no GPU ran", "pass an archive from a GPU's host"
        )
    if not archive.is_from_a_gpu():
        raise Error(path, "does not show that the program ran on the host's GPU", "see its gpu.err")
    return archive


def verdict_of(archive: Archive) -> str:
    """What the run `right` showed of all kernels together, or nothing if it ran none."""

    def statuses(prefixes: tuple[str, ...]) -> set[str]:
        return {one.status for name, one in archive.records.items() if name.startswith(prefixes)}

    if Status.FAILED in statuses(CHECKS + FURTHER_CHECKS) or Status.TIMED_OUT in statuses(("far",)):
        return "ran with failures"
    if statuses(CHECKS) == {Status.PASSED}:
        return "passed" + (
            " with the sanitizers" if statuses(SANITIZERS) == {Status.PASSED} else ""
        )
    return "passed part of the checks" if archive.has_passed("check/shapes") else ""


def history_of(file: str, digest: str, archives: Sequence[Archive]) -> str:
    runs = []
    for archive in archives:
        tested = archive.manifest.kernel_hashes.get(file)
        if tested is not None and (verdict := verdict_of(archive)):
            subject = "" if tested == digest else "an older version "
            runs.append(f"{subject}{verdict} on {archive.gpu} ({archive.date})")
    stand_ins = "the interpreter" if file in NOT_EMULATED else "the interpreter and the emulator"
    return "; ".join([stand_ins, *runs]) if runs else f"{stand_ins} only"


def kernel_table(hashes: dict[str, str], archives: Sequence[Archive]) -> Iterator[str]:
    files = defaultdict(list)
    for file, digest in hashes.items():
        files[history_of(file, digest, archives)].append(f"`{file}`")
    yield "| Has run on | Files of `gpu/kernels/` |"
    yield "|---|---|"
    for history, names in files.items():
        yield f"| {history} | {', '.join(names)} |"


def others_times(archive: Archive, item: str, benchmark: str) -> Iterator[str]:
    peers = item.replace("time/", "peers/")
    for peer, times in archive.json(peers).items() if archive.has_passed(peers) else ():
        for workload, us in times.items():
            if benchmark.startswith(f"{workload}/"):
                yield f"{peer} {us:,.0f}"
    for (own_item, workload), (who, us) in PUBLISHED.items():
        if item == own_item and benchmark.startswith(f"{workload}/"):
            yield f"{who} {us:,.0f}, as published"


def timing_table(hashes: dict[str, str], archive: Archive) -> Iterator[str]:
    source = "this source" if archive.manifest.kernel_hashes == hashes else "**older source**"
    yield f"The run `{archive.run}` timed {source} on {archive.gpu}, on {archive.date}."
    yield ""
    yield "| Item | Benchmark | A call, us | Of a copy's rate | Others, us |"
    yield "|---|---|---|---|---|"
    for item in archive.passed_items("time/"):
        for run in archive.json(item)["benchmarks"]:
            if run["run_type"] == "aggregate":
                benchmark = run["run_name"].split("/", 1)[1]
                share = run["share_of_limit"]
                speed = f"{run['real_time']:,.0f} | {'-' if share is None else f'{share:.0%}'}"
                others = "; ".join(others_times(archive, item, benchmark))
                yield f"| {item.removeprefix('time/')} | `{benchmark}` | {speed} | {others} |"


def tables(root: Path, paths: Sequence[Path]) -> str:
    """The Markdown for these archives, held against the source in `root`."""
    hashes = kernel_hashes(root)
    archives = sorted(map(read_from_a_gpu, paths), key=lambda archive: archive.date)
    lines = [*kernel_table(hashes, archives)]
    timed = [archive for archive in archives if archive.passed_items("time/")]
    for archive in timed:
        lines += ["", *timing_table(hashes, archive)]
    return "\n".join(lines if timed else [*lines, "", "Nothing has been timed on a GPU."]) + "\n"


def kept_archives(root: Path) -> list[Path]:
    return sorted((root / KEPT_ARCHIVES).glob("*.zip"))


def current_page(root: Path) -> str:
    """The manual's page as it should be, with the tables of the archives that are kept."""
    before, _, rest = (root / PAGE).read_text().partition(START)
    _, end, after = rest.partition(END)
    if not end:
        raise Error(PAGE, "has lost the comments around its tables", "restore them from git")
    return f"{before}{START}\n{tables(root, kept_archives(root))}\n{END}{after}"

"""The run `right`: whether the kernels give the right results, and how long each one takes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from .archive import Archive
from .bundle import USUAL_TESTS
from .commands import Commands, Shape
from .host import GIB, Memory
from .runner import Item

# Batches that span many blocks, and so reach the paths of CUB that take several passes.
LARGE = Shape(tables=8, rows=1 << 16, dim=64, batch_size=4096, bag=20, batches=3)
TRAINED = Shape(tables=8, rows=1 << 16, dim=32, batch_size=2048, bag=10, batches=12)

TRAIN_VARIANTS = {
    "dense": "--optimizer adam",
    "cached": "--load-factor 0.1",
    "kv": "--module kv",
    "kv-cached": "--module kv --load-factor 0.1",
    "mch": "--module mch --slots {slots}",
    "hash": "--module hash --slots {slots}",
    "postprocs": "--load-factor 0.1 --pipeline-postproc on "
    "--postproc permute,truncate=8,hash,clamp,negatives=2,deduplicate",
    "weighted": "--postproc position_weights",
}
# `semi-sync` is left out, since its stale rows are meant to give another digest.
PIPELINED = ("prefetch", "sparse-dist", "fused", "staged", "staged-prefetch")
LOSS_TOLERANCE = 1e-3


def tests_ran(archive: Archive, name: str) -> str:
    """Catch2 also ends well if no test matches."""
    return "no test ran" if "No tests ran" in archive.text(name) else ""


def same_losses(reference: str, archive: Archive, name: str) -> str:
    steps = zip(archive.json(name)["loss"], archive.json(reference)["loss"], strict=True)
    worst = max(abs(ours - theirs) for ours, theirs in steps)
    return "" if worst <= LOSS_TOLERANCE else f"a loss is {worst:.2g} from that of {reference}"


def same_digest(reference: str, archive: Archive, name: str) -> str:
    same = archive.json(name)["weights_digest"] == archive.json(reference)["weights_digest"]
    return "" if same else f"its weights differ from those of {reference}"


def check_command(make: Commands) -> list[str]:
    """The awkward shapes have one size, so a rehearsal checks the first trace in their place."""
    return make.embsim("check traces/fp32.h5 --batches 1" if make.rehearsal else "check --shapes")


def checks(make: Commands) -> Iterator[Item]:
    dtypes = ("fp32",) if make.rehearsal else ("fp32", "fp16", "bf16")
    traces = {dtype: make.trace(dtype, replace(LARGE, dtype=dtype)) for dtype in dtypes}
    yield from traces.values()
    yield Item("check/shapes", check_command(make), 90, after=[traces["fp32"].name])
    for dtype, trace in traces.items():
        command = make.embsim(f"check {trace.name}")
        yield Item(f"check/{dtype}", command, 90, make.memory_to_train(LARGE, 8), [trace.name])


def tests(make: Commands) -> Iterator[Item]:
    for file in ["intrinsics", "bounds_check"] if make.rehearsal else make.manifest.test_files:
        command = make.tests(f"[#{file}]{USUAL_TESTS}")
        yield Item(f"tests/{file}", command, 150, Memory(GIB, 2 * GIB), judge=tests_ran)


def training(make: Commands) -> Iterator[Item]:
    """Each variant must match `simd` under the serial schedule, and itself under the others."""
    trace = make.trace("trained", TRAINED)
    yield trace

    def train(variant: str, label: str, schedule: str, backend: str = "") -> Item:
        options = TRAIN_VARIANTS[variant].format(slots=make.sized(TRAINED).rows // 8)
        command = make.embsim(f"train {trace.name} --schedule {schedule} {options}", backend)
        return Item(f"train/{variant}/{label}", command, 40, make.memory_to_train(TRAINED, 8))

    for variant in TRAIN_VARIANTS:
        yield replace(train(variant, "simd", "base", "simd"), after=[trace.name])
    for variant in TRAIN_VARIANTS:
        reference = f"train/{variant}/simd"
        item = train(variant, "base", "base")
        yield replace(item, after=[reference], judge=partial(same_losses, reference))
    for schedule in PIPELINED[:1] if make.rehearsal else PIPELINED:
        for variant in TRAIN_VARIANTS:
            reference = f"train/{variant}/base"
            item = train(variant, schedule, schedule)
            yield replace(item, after=[reference], judge=partial(same_digest, reference))


def far_positions(make: Commands) -> Item:
    if make.rehearsal:
        return Item("far", make.tests("[#far_positions]~[.]"), 40, judge=tests_ran)
    return Item("far", make.tests("[far]"), 40, Memory(26 * GIB, GIB), judge=tests_ran)


def timings(make: Commands) -> Iterator[Item]:
    shape = Shape()
    # So many batches fill a cache at `bench`'s load factor, before the fresh ones are timed.
    fresh = replace(shape, batches=32)
    on_rows = "tbe_forward|quantize_rows|tbe_backward/(exact_sgd|exact_row_wise)"
    yield make.bench("time/rows", on_rows, shape, on_gpu=1.1)
    yield make.bench("time/optimizers", f"(?!{on_rows})tbe_backward", shape, on_gpu=3)
    yield make.bench("time/ids", f"(?!{on_rows}|tbe_backward|.*fresh)", shape, on_gpu=0.1)
    yield make.bench("time/maps", "cache_prefetch|.*_remap", fresh, on_gpu=0.3)
    # Modules pin their tables or keep them on the host, which takes less time with narrow rows.
    narrow = replace(fresh, dim=32)
    for name, pattern, on_gpu, on_host in (
        ("cached", "tbe_cached_step", 1, 1),
        ("kv", "kv_(?!step/dram)", 3, 0),
        ("kv-cached", "kv_step/dram", 1, 3),
        ("collision", "mch_step|hash_step", 1, 0),
        ("pipelines", "pipelined_steps", 1, 1),
    ):
        yield make.bench(f"time/{name}", pattern, narrow, on_gpu=on_gpu, on_host=on_host, limit=45)


def sanitizers(make: Commands) -> Iterator[Item]:
    tool = "compute-sanitizer --error-exitcode 1 --print-limit 20"
    probe = Item("sanitizer", make.under(tool, make.tests("[#intrinsics]")), 20, is_probe=True)
    yield probe
    for kind in ("memcheck", "racecheck", "initcheck", "synccheck"):
        command = make.under(f"{tool} --tool {kind}", check_command(make))
        yield Item(f"sanitize/{kind}", command, 200, Memory(2 * GIB, 2 * GIB), [probe.name])


def items(make: Commands) -> list[Item]:
    """The sanitizers come last, since their time is the least certain."""
    return [
        *checks(make),
        *tests(make),
        *training(make),
        far_positions(make),
        *timings(make),
        *sanitizers(make),
    ]

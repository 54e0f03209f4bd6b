"""The run `truth`: measured times, against which the simulator is calibrated and then tested."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from .commands import Commands, Shape
from .host import GIB, Memory
from .runner import Item

# Under `prefetch`, `--run` counts its steps from batch 8, and the cost model takes those of the
# second half of a trace. With 16 batches and 8 steps, both meet the same ids in the same cache.
GRID_BATCHES = 16
GRID_OPTIONS = "--schedule prefetch --postproc hash --steps 8 --dense-us 0,0"
UNCACHED = 1e-9  # At this load factor the cache has one set, so nearly every row crosses the link.


def shape_with(dim: int, batch_size: int, bag: int, zipf: float) -> Shape:
    """Eight tables of 512 MiB in all. They are pinned anew for each schedule, which takes time."""
    rows = GIB // 2 // (8 * 4 * dim)
    return Shape(8, rows, dim, batch_size=batch_size, bag=bag, zipf=zipf, batches=GRID_BATCHES)


def pipeline(make: Commands, name: str, trace: Item, shape: Shape, options: str) -> Item:
    command = make.embsim(f"pipeline {trace.name} --run {options}")
    return Item(name, command, 40, make.memory_to_train(shape, 1.2), [trace.name], alone=True)


def profile(make: Commands) -> Item:
    """`--hardware here` has one size and refuses the emulator, so a rehearsal measures `simd`."""
    backend = "simd" if make.rehearsal else make.manifest.backend
    words = f"embsim pipeline --hardware here --print-hardware --backend {backend}"
    return Item("here", words.split(), 30, Memory(GIB, GIB), alone=True)


def link_rates(make: Commands) -> Iterator[Item]:
    for dim in (4, 128) if make.rehearsal else (4, 8, 16, 32, 64, 128, 256):
        shape = shape_with(dim, batch_size=4096, bag=10, zipf=0)
        yield (trace := make.trace(f"link-{dim}", shape))
        options = f"{GRID_OPTIONS} --load-factor {UNCACHED}"
        yield pipeline(make, f"link/{4 * dim}", trace, shape, options)


def grid(make: Commands) -> Iterator[Item]:
    points = [*itertools.product((16, 64, 256), ((1024, 10), (16384, 1), (4096, 20)), (0, 1.05))]
    for dim, (batch_size, bag), zipf in points[1:3] if make.rehearsal else points:
        shape = shape_with(dim, batch_size, bag, zipf)
        name = f"dim{dim}-batch{batch_size}-bag{bag}-zipf{zipf}"
        yield (trace := make.trace(name, shape))
        for load_factor in (UNCACHED, 0.05, 0.5):
            options = f"{GRID_OPTIONS} --load-factor {load_factor}"
            yield pipeline(make, f"grid/{name}-load{load_factor}", trace, shape, options)


def schedules(make: Commands) -> Iterator[Item]:
    """Trains under every schedule. The trace is so long that no batch comes twice."""
    shape = replace(shape_with(128, batch_size=4096, bag=10, zipf=1.05), batches=40)
    yield (trace := make.trace("steps", shape))
    points = [*itertools.product((0.01, 0.05, 0.2), (300, 1000, 3000))]
    for load_factor, us in points[:1] if make.rehearsal else points:
        steps = 1 if make.rehearsal else 20
        options = f"--steps {steps} --load-factor {load_factor} --dense-us {us},{2 * us}"
        yield pipeline(make, f"steps/load{load_factor}-forward{us}", trace, shape, options)


def items(make: Commands) -> list[Item]:
    """All traces are generated first, side by side."""
    listed = [profile(make), *link_rates(make), *grid(make), *schedules(make)]
    return sorted(listed, key=lambda item: item.alone)

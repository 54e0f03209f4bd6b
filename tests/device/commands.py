"""Items that run embsim's own commands, with the memory that each will take."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from .archive import FIRST_ITEM
from .bundle import Manifest
from .host import GIB, Memory
from .runner import Item


@dataclass(frozen=True)
class Shape:
    """Tables and batches of ids, under the keys of `embsim bench --shape`.

    By default a batch has a million lookups in 8 GiB of rows, which is far more than an L2 holds.
    """

    tables: int = 10
    rows: int = 1_677_721
    dim: int = 128
    dtype: str = "fp32"
    pooling: str = "sum"
    batch_size: int = 5243
    bag: int = 20
    zipf: float = 1.05
    batches: int = 16

    def __str__(self) -> str:
        return ",".join(f"{key}={value}" for key, value in asdict(self).items())

    @property
    def table_bytes(self) -> int:
        return self.tables * self.rows * self.dim * (4 if self.dtype == "fp32" else 2)

    @property
    def batch_bytes(self) -> int:
        """A generous bound on all batches' ids, and on a step's outputs, gradients and scratch."""
        lookups = self.tables * self.batch_size * self.bag
        return lookups * (24 * self.batches + 16 * self.dim + 256)


@dataclass(frozen=True)
class Commands:
    """Makes the items of one bundle. A rehearsal gets the same commands on tiny shapes."""

    manifest: Manifest

    @property
    def rehearsal(self) -> bool:
        return self.manifest.rehearsal

    def sized(self, shape: Shape) -> Shape:
        if not self.rehearsal:
            return shape
        return replace(
            shape,
            tables=min(shape.tables, 2),
            rows=200,
            batch_size=max(2, shape.batch_size.bit_length() - 10),
            bag=min(shape.bag, 3),
            batches=2,
        )

    def embsim(self, words: str, backend: str = "") -> list[str]:
        return ["embsim", *words.split(), "--backend", backend or self.manifest.backend, "--json"]

    def tests(self, selection: str) -> list[str]:
        return ["embsim-tests", "--filenames-as-tags", selection]

    def under(self, tool: str, command: Sequence[str]) -> list[str]:
        """NVIDIA's tools need a GPU, so a rehearsal runs the command without them."""
        return [*command] if self.rehearsal else [*tool.split(), *command]

    def bench(
        self,
        name: str,
        pattern: str,
        shape: Shape,
        *,
        on_gpu: float = 1,
        on_host: float = 0,
        limit: int = 30,
    ) -> Item:
        """Times the workloads whose names start with `pattern`.

        `on_gpu` and `on_host` say how many times the tables' size the largest of them takes.
        """
        shape = self.sized(shape)
        command = self.embsim(f"bench --rounds 1 --shape {shape} --filter ^[a-z]+/({pattern})")
        probe = min(GIB, shape.table_bytes)  # `bench` measures the memory's rate on this much.
        memory = Memory(
            max(2 * probe, on_gpu * shape.table_bytes + shape.batch_bytes),
            max(probe, on_host * shape.table_bytes) + shape.batch_bytes,
        )
        return Item(name, command, limit, memory, alone=True)

    def first_item(self) -> Item:
        shape = Shape(tables=1, rows=1 << 20, batches=1)
        return self.bench(FIRST_ITEM, "linearize_cache_indices/", shape)

    def trace(self, name: str, shape: Shape) -> Item:
        """Generates a trace. The item's name is also the trace's path."""
        shape = self.sized(shape)
        path = f"traces/{name}.h5"
        words = (
            f"embsim trace generate -o {path} --tables {shape.tables} --rows {shape.rows} "
            f"--dim {shape.dim} --dtype {shape.dtype} --batch-size {shape.batch_size} "
            f"--pooling {shape.bag} --zipf {shape.zipf} --batches {shape.batches}"
        )
        return Item(path, words.split(), 30)

    def memory_to_train(self, shape: Shape, copies: float) -> Memory:
        """A bound for a command that keeps so many copies of the tables on either side."""
        shape = self.sized(shape)
        size = copies * shape.table_bytes + 4 * shape.batch_bytes
        return Memory(size, size)

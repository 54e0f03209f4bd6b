"""The embedding modules. Each owns its tables, and threads take turns at it."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Unpack

from numpy.typing import ArrayLike

from embsim import _native
from embsim._arrays import Array
from embsim._batch import Batch, BatchLike, normalized, output_shape, require_rows, require_shape
from embsim._errors import Error
from embsim._streams import with_defaults
from embsim.ops._tables import feature_tables
from embsim.settings import (
    BoundsCheckMode,
    Cache,
    Collision,
    DType,
    Eviction,
    Optimizer,
    Path,
    Pooling,
    ShardedTable,
    Store,
    Table,
    Where,
)


class _Lookup:
    def __init__(
        self, module: Any, tables: Sequence[Table], feature_table_map: Sequence[int] | None
    ) -> None:
        self._module = module
        self._tables: list[Any] = [{"dim": 128, "pooling": "sum", **table} for table in tables]
        self._features = [self._tables[t] for t in feature_tables(feature_table_map, len(tables))]
        self._output_shape: tuple[int, ...] | None = None

    def _normalized(self, batch: BatchLike) -> Batch:
        batch = normalized(batch, len(self._features))
        names = [table["name"] for table in self._features]
        if batch.keys and list(batch.keys) != names and sorted(batch.keys) == sorted(names):
            raise Error(
                "batch",
                f"has the keys {list(batch.keys)}, but its features read the tables {names}",
                "permute it, or give the module a `feature_table_map`",
            )
        return batch

    def _forward(self, batch: BatchLike, output_dtype: DType) -> Array:
        batch = self._normalized(batch)
        output: Array = self._module.forward(batch=batch, output_dtype=output_dtype)[0]
        dims = [table["dim"] for table in self._features]
        self._output_shape = output_shape(batch, dims, self._features[0]["pooling"])
        return output.reshape(self._output_shape)

    def _backward(self, grad_output: ArrayLike, **more: object) -> None:
        if self._output_shape is not None:
            require_shape(grad_output, self._output_shape, "grad_output")
        self._module.backward(grad_output=grad_output, **more)


class _Trained(_Lookup):
    def prefetch(self, batch: BatchLike) -> None:
        """Readies a batch's rows. Batches must go to `forward` in the order that they came here."""
        self._module.prefetch(batch=self._normalized(batch))

    def forward(self, batch: BatchLike, output_dtype: DType = "fp32") -> Array:
        """The output is laid out as that of `ops.tbe_forward`."""
        return self._forward(batch, output_dtype)

    def backward(
        self, grad_output: ArrayLike, grad_per_sample_weights: ArrayLike | None = None
    ) -> None:
        """Updates the rows of the last `forward`, and fills any `grad_per_sample_weights`."""
        self._backward(grad_output, grad_per_sample_weights=grad_per_sample_weights)

    def release(self) -> None:
        """Ends the last `forward` without a `backward`."""
        self._module.release(prefetched=False)

    def release_all(self) -> None:
        """Does that, and forgets the batches that were prefetched, as after a bad one."""
        self._module.release(prefetched=True)

    @property
    def step(self) -> int:
        """The calls of `forward` so far."""
        return int(self._module.step())

    def set_learning_rate(self, learning_rate: float) -> None:
        self._module.set_learning_rate(learning_rate=learning_rate)

    def table(self, name: str) -> dict[str, Array]:
        """Copies of a table's `weights`, its optimizer's state, and any `ids`, all by row."""
        index = self._index(name)
        arrays = self._module.table(index=index)
        weights = arrays["weights"] = arrays["weights"].reshape(-1, self._tables[index]["dim"])
        for key in ("momentum1", "momentum2"):
            if (state := arrays.pop(key)).size > 0:
                arrays[key] = state.reshape(len(weights), -1)
        return dict(arrays)

    def save(self, checkpoint: Path, *others: "_Trained", overwrite: bool = False) -> None:
        """Writes its tables, and those of other modules, as one file.

        Without `overwrite`, it replaces no file but a checkpoint.
        """
        writer = _native.CheckpointWriter(checkpoint, overwrite)
        try:
            for module in (self, *others):
                module._module.save(writer=writer)
            writer.finish()
        finally:
            writer.close()

    def load(self, checkpoint: Path) -> None:
        """Takes its own tables, by name, and the step."""
        self._module.load(checkpoint=checkpoint)

    def _index(self, name: str) -> int:
        names = [table["name"] for table in self._tables]
        if name not in names:
            raise Error("name", f"{name!r} is not a table", f"choose from {', '.join(names)}")
        return names.index(name)


class TableBatchedEmbedding(_Trained):
    """FBGEMM's `SplitTableBatchedEmbeddingBagsCodegen`, with its cache and fused optimizers."""

    def __init__(
        self,
        tables: Sequence[Table],
        *,
        feature_table_map: Sequence[int] | None = None,
        optimizer: Optimizer | None = None,
        cache: Cache | None = None,
        bounds_check_mode: BoundsCheckMode = "fatal",
        **where: Unpack[Where],
    ) -> None:
        options = {
            "tables": tables,
            "feature_table_map": feature_table_map,
            "optimizer": optimizer,
            "cache": cache,
            "bounds_check_mode": bounds_check_mode,
        }
        module = _native.TableBatchedEmbedding.make(options=options, **with_defaults(where))
        super().__init__(module, tables, feature_table_map)

    def set_table(
        self,
        name: str,
        weights: ArrayLike,
        momentum1: ArrayLike | None = None,
        momentum2: ArrayLike | None = None,
    ) -> None:
        """Replaces a table's rows, and any state that is given."""
        index = self._index(name)
        table = self._tables[index]
        require_shape(weights, (table["rows"], table["dim"]), "weights")
        require_rows(momentum1, table["rows"], "momentum1")
        require_rows(momentum2, table["rows"], "momentum2")
        self._module.set_table(
            index=index, weights=weights, momentum1=momentum1, momentum2=momentum2
        )

    def counters(self) -> dict[str, int]:
        """Those of `ops.CacheDirectory`, and the last batch's `bounds_check_warnings`."""
        return dict(self._module.counters())


class KeyValueEmbedding(_Trained):
    """FBGEMM's KV-ZCH: every 64-bit id is a key, whose row appears on first use."""

    def __init__(
        self,
        tables: Sequence[Table],
        *,
        feature_table_map: Sequence[int] | None = None,
        optimizer: Optimizer | None = None,
        init_range: float | None = None,
        store: Store = "resident",
        cache_sets: int | None = None,
        folder: Path | None = None,
        memory_bytes: int | None = None,
        buckets: int | None = None,
        eviction: Eviction | None = None,
        clock: Callable[[], float] | None = None,
        **where: Unpack[Where],
    ) -> None:
        options = {
            "tables": [{"module": "kv", **table} for table in tables],
            "feature_table_map": feature_table_map,
            "optimizer": optimizer,
            "init_range": init_range,
            "store": store,
            "cache_sets": cache_sets,
            "folder": folder,
            "memory_bytes": memory_bytes,
            "buckets": buckets,
            "eviction": eviction,
        }
        module = _native.KeyValueEmbedding.make(
            options=options, clock=clock, **with_defaults(where)
        )
        super().__init__(module, tables, feature_table_map)

    def evict(self) -> int:
        """Applies the rule now, and returns how many rows went."""
        return int(self._module.evict())

    def counters(self) -> dict[str, int]:
        return dict(self._module.counters())


class ManagedCollisionEmbedding(_Trained):
    """Tables of module `mch` or `hash`, for whose rows raw ids compete.

    `collision` has an entry for each table, or one for all.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        *,
        feature_table_map: Sequence[int] | None = None,
        optimizer: Optimizer | None = None,
        cache: Cache | None = None,
        collision: Sequence[Collision] = (),
        clock: Callable[[], float] | None = None,
        **where: Unpack[Where],
    ) -> None:
        options = {
            "tables": tables,
            "feature_table_map": feature_table_map,
            "optimizer": optimizer,
            "cache": cache,
            "collision": collision,
        }
        module = _native.ManagedCollisionEmbedding.make(
            options=options, clock=clock, **with_defaults(where)
        )
        super().__init__(module, tables, feature_table_map)

    def remapped(self) -> Array:
        """The rows of the last `forward`'s ids."""
        rows: Array = self._module.remapped()
        return rows


class QuantizedCollection(_Lookup):
    """Serves a checkpoint's tables, of any modules, quantised and sharded by rows.

    `bits` is 8, 4, 2, 16 for fp16, or 32 to leave the rows as they are.
    """

    def __init__(
        self,
        checkpoint: Path,
        *,
        tables: Sequence[str] | None = None,
        feature_table_map: Sequence[int] | None = None,
        bits: int = 8,
        layout: Literal["tbe", "fused"] = "tbe",
        shards: int = 1,
        pooling: Pooling | None = None,
        unseen_reads_zeros: bool = False,
        **where: Unpack[Where],
    ) -> None:
        options = {
            "tables": tables,
            "feature_table_map": feature_table_map,
            "bits": bits,
            "layout": layout,
            "shards": shards,
            "pooling": pooling,
            "unseen_reads_zeros": unseen_reads_zeros,
        }
        module = _native.QuantizedCollection.make(
            options=options, checkpoint=checkpoint, **with_defaults(where)
        )
        saved = {table["name"]: table for table in module.saved_tables()}
        served = [
            saved[name] | ({"pooling": pooling} if pooling else {}) for name in tables or saved
        ]
        super().__init__(module, served, feature_table_map)

    def forward(self, batch: BatchLike, output_dtype: DType = "fp32") -> Array:
        """Takes raw ids. The output is laid out as that of `ops.tbe_forward`."""
        return self._forward(batch, output_dtype)

    def unseen(self) -> dict[str, int]:
        """By table, the last `forward`'s lookups of ids that have no row of their own."""
        counts = zip(self._tables, self._module.unseen(), strict=False)
        return {table["name"]: int(count) for table, count in counts}


class ShardedEmbedding(_Lookup):
    """Tables of any modules, spread over the ranks of `mpirun`. All ranks make the same calls.

    `plan` is a file that `embsim.plan` wrote.
    """

    def __init__(
        self,
        tables: Sequence[ShardedTable],
        *,
        feature_table_map: Sequence[int] | None = None,
        optimizer: Optimizer | None = None,
        sharding: Literal["tw", "rw", "cw"] | None = None,
        plan: Path | None = None,
        one_tbe_per_table: bool = False,
        folder: Path | None = None,
        **where: Unpack[Where],
    ) -> None:
        options = {
            "tables": tables,
            "feature_table_map": feature_table_map,
            "optimizer": optimizer,
            "sharding": sharding,
            "plan": plan,
            "one_tbe_per_table": one_tbe_per_table,
            "folder": folder,
        }
        module = _native.ShardedEmbedding.make(options=options, **with_defaults(where))
        super().__init__(module, tables, feature_table_map)
        self.rank: int
        self.ranks: int
        self.rank, self.ranks = _native.rank()

    def forward(self, batch: BatchLike) -> Array:
        """Each rank gives its own batch, of any size, and gets its own output."""
        return self._forward(batch, "fp32")

    def backward(self, grad_output: ArrayLike) -> None:
        """Updates each row once, by the sum of all ranks' gradients."""
        self._backward(grad_output)

    def save(self, checkpoint: Path, *, overwrite: bool = False) -> None:
        """Rank 0 writes whole tables."""
        self._module.save(checkpoint=checkpoint, overwrite=overwrite)

    def load(self, checkpoint: Path) -> None:
        """Each rank takes its own shards, however the tables were sharded when they were saved."""
        self._module.load(checkpoint=checkpoint)

    def weights_digest(self) -> str:
        return str(self._module.weights_digest())

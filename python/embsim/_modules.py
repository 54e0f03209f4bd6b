"""The embedding modules. Each owns its tables, and threads take turns at it."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from embsim import _keywords, _native
from embsim._arrays import FLOATS, FP32, Array, exposed, view
from embsim._batch import Batch, BatchLike, jagged, normalized, require_rows, require_shape
from embsim._calls import call, make
from embsim._errors import Error
from embsim._options import documented
from embsim.settings import DType, Path, ShardedTable, Table


@dataclasses.dataclass(frozen=True, eq=False)
class Context:
    """One batch on its way through a module, from `prefetch` to `backward`."""

    _handle: Any
    _output_shape: tuple[int, ...]


class _Lookup:
    def __init__(self, module: Any, tables: Sequence[Table], options: Mapping[str, Any]) -> None:
        self._module = module
        self._tables: list[Any] = [{"dim": 128, "pooling": "sum", **table} for table in tables]
        if (feature_table_map := options.get("feature_table_map")) is None:
            keys = (np.size(table.get("features") or "") for table in self._tables)
            feature_table_map = [t for t, count in enumerate(keys) for _ in range(count)]
        self._features = [self._tables[t] for t in feature_table_map]

    def _normalized(self, batch: BatchLike) -> Batch:
        has_keys = not isinstance(batch, Batch) or batch.keys is not None
        return normalized(batch, None if has_keys else len(self._features))

    def _shape_for(self, batch: Batch) -> tuple[int, ...]:
        if self._features[0]["pooling"] == "none":
            return -1, self._features[0]["dim"]
        if batch.batch_size_per_feature_per_rank is not None:
            return (-1,)
        return -1, sum(table["dim"] for table in self._features)

    def _forward(self, batch: BatchLike, output_dtype: DType) -> Array:
        batch = self._normalized(batch)
        output: Array = call(
            self._module.forward, **jagged(batch), keys=batch.keys, output_dtype=output_dtype
        )[0]
        return output.reshape(self._shape_for(batch))


class EmbeddingModule(_Lookup):
    """Tables that are looked up and trained together.

    Give `forward` a batch, and then `backward` its gradient. To have several batches on their way,
    give both the `Context` that `prefetch` returns.
    """

    _last_shape: tuple[int, ...] | None = None

    def prefetch(self, batch: BatchLike) -> Context:
        """Readies a batch's rows. Without contexts, batches go to `forward` in the same order."""
        batch = self._normalized(batch)
        handle = call(self._module.prefetch, **jagged(batch), keys=batch.keys)
        return Context(handle, self._shape_for(batch))

    def forward(self, batch: BatchLike | Context, output_dtype: DType = "fp32") -> Array:
        """The output is laid out as that of `ops.tbe_forward`, in the module's feature order."""
        if isinstance(batch, Context):
            look_up = self._module.forward_context
            flat: Array = call(look_up, context=batch._handle, output_dtype=output_dtype)[0]
            return flat.reshape(batch._output_shape)
        output = self._forward(batch, output_dtype)
        if self.training:
            self._last_shape = output.shape if output.ndim > 1 else (-1,)
        return output

    @overload
    def backward(
        self, grad_output: ArrayLike, grad_per_sample_weights: ArrayLike | None = None
    ) -> None: ...
    @overload
    def backward(
        self,
        context: Context,
        /,
        grad_output: ArrayLike,
        grad_per_sample_weights: ArrayLike | None = None,
    ) -> None: ...
    def backward(self, *arguments: Any, **keywords: Any) -> None:
        """Updates the rows of that context, or else of the last `forward`.

        It fills any `grad_per_sample_weights`.
        """
        has_context = bool(arguments) and isinstance(arguments[0], Context)
        with_context: tuple[Any, ...] = arguments if has_context else (None, *arguments)
        self._backward(*with_context, **keywords)

    def _backward(
        self,
        context: Context | None,
        grad_output: ArrayLike,
        grad_per_sample_weights: ArrayLike | None = None,
    ) -> None:
        shape = self._last_shape
        if context is not None:
            shape = context._output_shape
            if len(shape) > 1:
                shape = (view(grad_output, "grad_output").size // shape[1], shape[1])
        if shape is not None:
            require_shape(grad_output, shape, "grad_output")
        self._module.backward(
            context=context and context._handle,
            **exposed(FLOATS, grad_output=grad_output),
            **exposed(FP32, writable=True, grad_per_sample_weights=grad_per_sample_weights),
        )

    def release(self, context: Context | None = None) -> None:
        """Ends that batch, or else the last `forward`, without a `backward`."""
        self._module.release(context=context and context._handle)

    def release_all(self) -> None:
        """Ends every batch, the prefetched ones too, as after a bad one."""
        self._module.release_all()

    def train(self, mode: bool = True) -> Self:
        call(self._module.train, mode=mode)
        return self

    def eval(self) -> Self:
        """Until `train`, batches only read: they admit, count, evict and step nothing."""
        return self.train(False)

    @property
    def training(self) -> bool:
        return bool(self._module.is_training())

    @property
    def step(self) -> int:
        """The training batches that were looked up so far, which is Adam's step. It can be set."""
        return int(self._module.step())

    @step.setter
    def step(self, step: int) -> None:
        call(self._module.set_step, step=step)

    def set_learning_rate(self, learning_rate: float) -> None:
        call(self._module.set_learning_rate, learning_rate=learning_rate)

    def load(self, checkpoint: Path) -> None:
        """Takes its own tables, by name, and the step, however they were sharded when saved."""
        call(self._module.load, checkpoint=checkpoint)


class _Trained(EmbeddingModule):
    def table(self, name: str) -> dict[str, Array]:
        """Copies of a table's `weights`, its optimizer's state, and any `ids`, all by row."""
        index = self._index(name)
        arrays = call(self._module.table, index=index)
        weights = arrays["weights"] = arrays["weights"].reshape(-1, self._tables[index]["dim"])
        for key in ("momentum1", "momentum2"):
            if (state := arrays.pop(key)).size > 0:
                arrays[key] = state.reshape(len(weights), -1)
        return dict(arrays)

    def save(self, checkpoint: Path, *others: "_Trained", overwrite: bool = False) -> None:
        """Writes its tables, and those of other modules, as one file.

        Without `overwrite`, it replaces no file but a checkpoint.
        """
        writer = call(_native.CheckpointWriter, checkpoint=checkpoint, overwrite=overwrite)
        try:
            for module in (self, *others):
                module._module.save(writer=writer)
            writer.finish()
        finally:
            writer.close()

    def _index(self, name: str) -> int:
        names = [table["name"] for table in self._tables]
        if name not in names:
            raise Error("name", f"{name!r} is not a table", f"choose from {', '.join(names)}")
        return names.index(name)


@documented("TableBatchedEmbedding")
class TableBatchedEmbedding(_Trained):
    """FBGEMM's `SplitTableBatchedEmbeddingBagsCodegen`, with its cache and fused optimizers."""

    def __init__(
        self, tables: Sequence[Table], **options: Unpack[_keywords.TableBatchedEmbedding]
    ) -> None:
        module = make("TableBatchedEmbedding", {**options, "tables": tables})
        super().__init__(module, tables, options)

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
        state = exposed(FP32, momentum1=momentum1, momentum2=momentum2)
        self._module.set_table(index=index, **exposed(FLOATS, weights=weights), **state)

    def counters(self) -> dict[str, int]:
        """Those of `ops.CacheDirectory`, and the last batch's `bounds_check_warnings`."""
        return dict(json.loads(self._module.counters()))


@documented("KeyValueEmbedding")
class KeyValueEmbedding(_Trained):
    """FBGEMM's KV-ZCH: every 64-bit id is a key, whose row appears on first use."""

    def __init__(
        self,
        tables: Sequence[Table],
        *,
        clock: Callable[[], float] | None = None,
        **options: Unpack[_keywords.KeyValueEmbedding],
    ) -> None:
        keyed = [{"module": "kv", **table} for table in tables]
        module = make("KeyValueEmbedding", {**options, "tables": keyed}, clock=clock)
        super().__init__(module, tables, options)

    def evict(self) -> int:
        """Applies the rule now, and returns how many rows went."""
        return int(self._module.evict())

    def counters(self) -> dict[str, int]:
        return dict(json.loads(self._module.counters()))


@documented("ManagedCollisionEmbedding")
class ManagedCollisionEmbedding(_Trained):
    """Tables of module `mch` or `hash`, for whose rows raw ids compete.

    `collision` has an entry for each table, or one for all.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        *,
        clock: Callable[[], float] | None = None,
        **options: Unpack[_keywords.ManagedCollisionEmbedding],
    ) -> None:
        module = make("ManagedCollisionEmbedding", {**options, "tables": tables}, clock=clock)
        super().__init__(module, tables, options)

    def remapped(self) -> Array:
        """The rows of the last `forward`'s ids."""
        return np.asarray(self._module.remapped())


@documented("QuantizedCollection")
class QuantizedCollection(_Lookup):
    """Serves a checkpoint's tables, of any modules, quantised and sharded by rows.

    `bits` is 8, 4, 2, 16 for fp16, or 32 to leave the rows as they are.
    """

    def __init__(self, checkpoint: Path, **options: Unpack[_keywords.QuantizedCollection]) -> None:
        module = make("QuantizedCollection", options, checkpoint=checkpoint)
        saved = {table["name"]: table for table in json.loads(module.saved_tables())}
        pooling = {"pooling": options["pooling"]} if options.get("pooling") else {}
        served = [saved[name] | pooling for name in options.get("tables") or saved]
        super().__init__(module, served, options)

    def forward(self, batch: BatchLike, output_dtype: DType = "fp32") -> Array:
        """Takes raw ids. The output is laid out as that of `ops.tbe_forward`."""
        return self._forward(batch, output_dtype)

    def unseen(self) -> dict[str, int]:
        """By table, the last `forward`'s lookups of ids that have no row of their own."""
        counts = zip(self._tables, self._module.unseen(), strict=False)
        return {table["name"]: count for table, count in counts}


@documented("ShardedEmbedding")
class ShardedEmbedding(EmbeddingModule):
    """Tables of any modules, spread over the ranks of `mpirun`. All ranks make the same calls.

    Each rank gives its own batch, of any size, and gets its own output in fp32. `backward` updates
    each row once, by the sum of all ranks' gradients. `plan` is a file that `embsim.plan` wrote;
    its optimizer is used unless `optimizer` has a `name`.
    """

    def __init__(
        self, tables: Sequence[ShardedTable], **options: Unpack[_keywords.ShardedEmbedding]
    ) -> None:
        super().__init__(make("ShardedEmbedding", {**options, "tables": tables}), tables, options)
        self.rank: int
        self.ranks: int
        self.rank, self.ranks = _native.rank()

    def save(self, checkpoint: Path, *, overwrite: bool = False) -> None:
        """Rank 0 writes whole tables."""
        call(self._module.save, checkpoint=checkpoint, overwrite=overwrite)

    def weights_digest(self) -> str:
        return str(self._module.weights_digest())

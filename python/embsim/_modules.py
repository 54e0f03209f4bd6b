"""The embedding modules. Each owns its tables, and serves one thread at a time."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from embsim import _keywords, _native
from embsim._arrays import FLOATS, FP32, Array, Output, exposed, gpu_of, with_arrays
from embsim._batch import (
    Batch,
    BatchLike,
    as_batch,
    jagged,
    normalized,
    output_shape,
    output_width,
    require_shape,
)
from embsim._calls import call, launch, make, stream
from embsim._errors import Error
from embsim.settings import DType, Path, ShardedTable, Table

TABLE_DEFAULTS: dict[str, Any] = {"rows": 0, "dim": 128, "dtype": "fp32", "pooling": "sum"}


@dataclasses.dataclass(frozen=True, eq=False)
class Context:
    """One batch on its way through a module, from `prefetch` to `backward`."""

    _output_shape: tuple[int, ...]
    _handles: tuple[Any, ...] = ()
    """The compiled module's context. Without one, the batch is that of the last `forward`."""
    _device: int | None = None
    """The GPU on which the batch was given, and on which its output will be."""


class _Lookup:
    """What training and serving modules share: a batch's features, and its output's shape."""

    def __init__(self, module: Any, tables: Sequence[Table], options: Mapping[str, Any]) -> None:
        self._module = module
        self._tables: list[Any] = [{**TABLE_DEFAULTS, **table} for table in tables]
        self._other_parts: list[str] = []
        """The tables that the same PyTorch module holds in its other parts."""
        feature_table_map = options.get("feature_table_map")
        if feature_table_map is None or len(feature_table_map) == 0:
            keys = (np.size(table.get("features") or "") for table in self._tables)
            feature_table_map = [t for t, count in enumerate(keys) for _ in range(count)]
        self._dims = [self._tables[t]["dim"] for t in feature_table_map]
        self._width = output_width(self._dims, self._tables[0]["pooling"])
        self._usual = Context((-1, self._width))
        """What stands for any batch that does not have variable batch sizes."""
        self._last = Context(())

    def _look_up(self, batch: BatchLike, output_dtype: DType) -> tuple[Output, Context]:
        batch = as_batch(batch)
        output = self._module.forward_directly(batch, len(self._dims), self._width, output_dtype)
        if output is not None:
            return with_arrays(output), self._usual
        flat, context = self._call(self._module.forward, batch, output_dtype=output_dtype)
        return flat[0].reshape(context._output_shape), context

    def _call(
        self, method: Any, batch: BatchLike, *handles: Any, **more: Any
    ) -> tuple[Any, Context]:
        """Calls a compiled method with a batch, and gives its result and the batch's context."""
        has_keys = not isinstance(batch, Batch) or batch.keys is not None
        batch = normalized(batch, None if has_keys else len(self._dims))
        result = launch(method, *handles, **jagged(batch), keys=batch.keys, **more)
        shape = output_shape(batch, self._dims, self._tables[0]["pooling"])
        return result, Context(shape, handles, gpu_of(batch.indices, "indices"))


class EmbeddingModule(_Lookup):
    """Tables that are looked up and trained together.

    Give `forward` a batch, and then `backward` its gradient. To have several batches on their way,
    give both the `Context` that `prefetch` returns.
    """

    def prefetch(self, batch: BatchLike) -> Context:
        """Readies a batch's rows. Without contexts, batches go to `forward` in the same order."""
        return self._call(self._module.prefetch, batch, _native.BatchContext())[1]

    def forward(self, batch: BatchLike | Context, output_dtype: DType = "fp32") -> Output:
        """Looks a batch up, as `ops.tbe_forward` does, with the features in the module's order."""
        if isinstance(batch, Context):
            forward = self._module.forward
            flat = launch(forward, *batch._handles, device=batch._device, output_dtype=output_dtype)
            return flat[0].reshape(batch._output_shape)
        output, context = self._look_up(batch, output_dtype)
        if self._module.is_training():
            self._last = context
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

        If `grad_per_sample_weights` is given, it is filled with the weights' gradients.
        """
        is_usual = len(arguments) == 1 and not keywords and self._last is self._usual
        if is_usual and self._module.backward_directly(arguments[0], self._width):
            return
        if any(isinstance(given, Batch) for given in arguments[:1]) or any(
            isinstance(given, Context) for given in arguments[1:]
        ):
            hint = "call backward(grad_output), or backward(context, grad_output)"
            raise Error("backward", "is given a batch, or a context that is not first", hint)
        if not arguments or not isinstance(arguments[0], Context):
            arguments = (self._last, *arguments)
        self._backward(*arguments, **keywords)

    def _backward(
        self, context: Context, grad_output: ArrayLike, grad_per_sample_weights: Any = None
    ) -> None:
        if context._output_shape:
            require_shape(grad_output, context._output_shape, "grad_output")
        arrays = exposed(FLOATS, grad_output=grad_output)
        arrays |= exposed(FP32, writable=True, grad_per_sample_weights=grad_per_sample_weights)
        launch(self._module.backward, *context._handles, **arrays)

    def release(self, context: Context | None = None) -> None:
        """Ends that batch, or else the last `forward`, without a `backward`."""
        context = context or self._last
        launch(self._module.release, *context._handles, device=context._device)

    def release_all(self) -> None:
        """Ends every batch, the prefetched ones too, as is needed after a bad one."""
        call(self._module.release_all)

    def train(self, mode: bool = True) -> Self:
        call(self._module.train, mode=mode)
        return self

    def eval(self) -> Self:
        """Makes batches only read, until `train`: they admit, count, evict and step nothing."""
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
        """Loads the step and the module's tables, by name, however they were sharded when saved."""
        call(self._module.load, checkpoint=checkpoint)


class _Trained(EmbeddingModule):
    """A module whose tables all lie on this rank."""

    def table(self, name: str) -> dict[str, Array]:
        """Copies a table's `weights`, its optimizer's state, and any `ids`, all by row."""
        index = self._index(name)
        arrays: dict[str, Array] = call(self._module.table, index=index)
        weights = arrays["weights"] = arrays["weights"].reshape(-1, self._tables[index]["dim"])
        for key in arrays.keys() & {"momentum1", "momentum2"}:
            arrays[key] = arrays[key].reshape(len(weights), -1)
        return arrays

    def save(self, checkpoint: Path, *others: "_Trained", overwrite: bool = False) -> None:
        """Writes the tables of this module, and of any others, as one file.

        Without `overwrite`, no file but a checkpoint is replaced.
        """
        tables = [(own, t) for own in (self, *others) for t in range(len(own._tables))]
        save_tables(checkpoint, tables, overwrite)

    def _index(self, name: str) -> int:
        names = [table["name"] for table in self._tables]
        if name in self._other_parts:
            cause = f"{name!r} is in another part of the module"
            raise Error("name", cause, f"get that part with unwrap({name!r})")
        if name not in names:
            raise Error("name", f"{name!r} is not a table", f"choose from {', '.join(names)}")
        return names.index(name)


def save_tables(checkpoint: Path, tables: Sequence[tuple[_Trained, int]], overwrite: bool) -> None:
    """Writes tables in this order. Each is given as a module, and its index there."""
    writer = call(_native.CheckpointWriter, checkpoint=checkpoint, overwrite=overwrite)
    with contextlib.closing(writer):
        for module, run in itertools.groupby(tables, key=lambda table: table[0]):
            call(module._module.save, writer, indices=[index for _, index in run])
        writer.finish()


def served_tables(checkpoint: Path, options: Mapping[str, Any]) -> list[Any]:
    """Describes the tables that a `QuantizedCollection` with these options takes from a file."""
    saved = {t["name"]: t for t in call(_native.saved_tables, stream({}), checkpoint=checkpoint)}
    names = options.get("tables") or saved
    if unknown := [name for name in names if name not in saved]:
        cause = f"{unknown[0]!r} is not in the checkpoint"
        raise Error("tables", cause, f"choose from {', '.join(saved)}")
    pooling = {"pooling": options["pooling"]} if options.get("pooling") else {}
    return [saved[name] | pooling for name in names]


class TableBatchedEmbedding(_Trained):
    """FBGEMM's `SplitTableBatchedEmbeddingBagsCodegen`, with its cache and fused optimizers."""

    def __init__(
        self, tables: Sequence[Table], **options: Unpack[_keywords.TableBatchedEmbedding]
    ) -> None:
        super().__init__(make("TableBatchedEmbedding", options, tables=tables), tables, options)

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
        require_shape(momentum1, (table["rows"], -1), "momentum1")
        require_shape(momentum2, (table["rows"], -1), "momentum2")
        state = exposed(FP32, momentum1=momentum1, momentum2=momentum2)
        launch(self._module.set_table, index=index, **exposed(FLOATS, weights=weights), **state)

    def counters(self) -> dict[str, int]:
        """Gives the counters of `ops.CacheDirectory` and the last `bounds_check_warnings`."""
        return dict(call(self._module.counters))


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
        module = make("KeyValueEmbedding", options, clock, tables=keyed)
        super().__init__(module, tables, options)

    def evict(self) -> int:
        """Applies the eviction rule now, and returns how many rows it has evicted."""
        return int(call(self._module.evict))

    def counters(self) -> dict[str, Any]:
        return dict(call(self._module.counters))


class ManagedCollisionEmbedding(_Trained):
    """Tables of module `mch` or `hash`, for whose rows raw ids compete.

    `collision` is a list with an entry for each table, or with one for all.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        *,
        clock: Callable[[], float] | None = None,
        **options: Unpack[_keywords.ManagedCollisionEmbedding],
    ) -> None:
        module = make("ManagedCollisionEmbedding", options, clock, tables=tables)
        super().__init__(module, tables, options)

    def remapped(self) -> Array:
        """Gives the row of each id of the last `forward`, with features in the module's order."""
        return np.asarray(call(self._module.remapped))


class QuantizedCollection(_Lookup):
    """Serves a checkpoint's tables, of any modules, quantised and sharded by rows.

    `bits` is 8, 4, 2, 16 for fp16, or 32 to leave the rows as they are.
    """

    def __init__(self, checkpoint: Path, **options: Unpack[_keywords.QuantizedCollection]) -> None:
        module = make("QuantizedCollection", options, checkpoint=checkpoint)
        super().__init__(module, served_tables(checkpoint, options), options)

    def forward(self, batch: BatchLike, output_dtype: DType = "fp32") -> Output:
        """Looks up a batch of raw ids. The output is laid out as that of `ops.tbe_forward`."""
        return self._look_up(batch, output_dtype)[0]

    def unseen(self) -> dict[str, int]:
        """Counts, by table, the last `forward`'s lookups of ids that have no row of their own."""
        names = (table["name"] for table in self._tables)
        return dict(zip(names, call(self._module.unseen), strict=False))


class ShardedEmbedding(EmbeddingModule):
    """Tables of any modules, spread over the ranks of `mpirun`. All ranks make the same calls.

    Each rank gives its own batch, of any size, and gets its own output in fp32. `backward` updates
    each row once, by the sum of all ranks' gradients. `plan` is embsim's or TorchRec's, or a file;
    its optimizer is used unless `optimizer` has a `name`.
    """

    def __init__(
        self, tables: Sequence[ShardedTable], **options: Unpack[_keywords.ShardedEmbedding]
    ) -> None:
        super().__init__(make("ShardedEmbedding", options, tables=tables), tables, options)
        self.rank, self.ranks = map(int, _native.rank())

    def save(self, checkpoint: Path, *, overwrite: bool = False) -> None:
        """Sends every shard to rank 0, which writes whole tables."""
        call(self._module.save, checkpoint=checkpoint, overwrite=overwrite)

    def weights_digest(self) -> str:
        return str(call(self._module.weights_digest))

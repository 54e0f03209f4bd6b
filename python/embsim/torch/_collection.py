"""What all the modules share: TorchRec's inputs and outputs, and the device."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import torch
import torchrec
from torchrec.modules.embedding_modules import get_embedding_names_by_table

from embsim._arrays import Output, to_tensor
from embsim._batch import Batch
from embsim._calls import plain
from embsim._errors import Error
from embsim._gpu import GpuArray
from embsim.torch._options import options_of_part


class Collection(torch.nn.Module):  # type: ignore[misc]
    """Looks up a `KeyedJaggedTensor` in embsim's modules.

    One of those holds tables of one kind, such as one pooling, so there is a *part* for each kind.
    """

    def __init__(
        self,
        tables: list[dict[str, Any]],
        given: Sequence[Any],
        is_weighted: bool,
        device: Any,
        options: dict[str, Any],
    ) -> None:
        """`tables` may have been `given` as TorchRec's configs."""
        super().__init__()
        if options.get("feature_table_map") is not None:
            raise Error("feature_table_map", "is not for a PyTorch module", "name tables' features")
        names = [table["name"] for table in tables]
        if twice := [name for name in names if names.count(name) > 1]:
            raise Error("tables", f"has two named {twice[0]!r}", "give each table its own name")
        if len({table["pooling"] == "none" for table in tables}) > 1:
            raise Error("tables", "has pooled and unpooled ones", "make a module for each kind")
        self._tables = tables
        self._is_weighted = is_weighted
        self._is_pooled = tables[0]["pooling"] != "none"
        self._options: dict[str, Any] = plain(options)  # This copy is safe from the caller's edits.
        self._groups: dict[Hashable, list[dict[str, Any]]] = {}
        for table in tables:
            self._groups.setdefault(self._kind_of(table), []).append(table)
        self._build(_checked(torch.device(device or "cpu")))

        self._configs = [
            config if getattr(config, "feature_names", None) else _config_of(table)
            for table, config in zip(tables, given, strict=True)
        ]
        # These lists have an entry for each feature. A key that tables share is `key@table`.
        self._features = [(key, table) for table in tables for key in table["features"]]
        self._names = [n for own in get_embedding_names_by_table(self._configs) for n in own]
        self._dims = [table["dim"] for _, table in self._features]

    def _kind_of(self, table: dict[str, Any]) -> Hashable:
        """Gives what the tables of one part have in common."""
        return str(table["pooling"])

    def _make_part(self, tables: Any, options: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _read(self, part: Any, batch: Batch) -> Output:
        """Looks a batch up in one part, and changes nothing there."""
        raise NotImplementedError

    def _look_up(self, batch: Batch) -> list[torch.Tensor]:
        """Gives each part's output."""
        return [tensor_of(self._read(part, batch)) for part in self._parts.values()]

    def _state(self) -> dict[str, torch.Tensor]:
        """Copies all that `_restore` needs to bring new parts to the state of these."""
        return {}

    def _restore(self, state: dict[str, torch.Tensor]) -> None:
        pass

    def _build(self, device: torch.device) -> None:
        on_gpu = {"backend": "cuda", "device": device.index} if device.type == "cuda" else {}
        options = self._options | on_gpu
        self._parts = {
            kind: self._make_part(own, options_of_part(options, number, own, self._tables))
            for number, (kind, own) in enumerate(self._groups.items())
        }
        for kind, part in self._parts.items():
            part._other_parts = [t["name"] for t in self._tables if self._kind_of(t) != kind]
        self._device = device

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, features: torchrec.KeyedJaggedTensor) -> Any:
        """Gives a `KeyedTensor`, or without pooling a `JaggedTensor` for each feature's name."""
        values = self._values(features, self._batch_of(features))
        if self._is_pooled:
            return torchrec.KeyedTensor(self._names, self._dims, values[0])
        return {
            name: torchrec.JaggedTensor(values=rows, lengths=features[key].lengths())
            for name, rows, (key, _) in zip(self._names, values, self._features, strict=True)
        }

    def _batch_of(self, features: torchrec.KeyedJaggedTensor) -> Batch:
        if not isinstance(features, torchrec.KeyedJaggedTensor):
            raise Error("features", f"is a {type(features).__name__}", "give a KeyedJaggedTensor")
        if (found := features.values().device) != self._device:
            cause = f"are on {found}, but the module is on {self._device}"
            raise Error("features", cause, "move one of them with .to()")
        if missing := {key for key, _ in self._features} - set(features.keys()):
            hint = f"they have {', '.join(features.keys())}"
            raise Error("features", f"lack the key {min(missing)!r}", hint)
        if self._is_weighted and features.weights_or_none() is None:
            raise Error("features", "have no weights", "give some, or leave `is_weighted` out")
        weights = features.weights().detach().float().contiguous() if self._is_weighted else None
        is_variable = features.variable_stride_per_key()
        sizes = features.stride_per_key_per_rank() if is_variable else None
        return Batch(
            features.values().contiguous(),
            features.offsets().contiguous(),
            keys=features.keys(),
            per_sample_weights=weights,
            batch_size_per_feature_per_rank=sizes,
        )

    def _values(self, features: torchrec.KeyedJaggedTensor, batch: Batch) -> list[torch.Tensor]:
        """Gives one tensor of [samples, sum of the widths], or without pooling one a feature."""
        outputs = self._look_up(batch)
        if not self._is_pooled:
            return self._by_feature(outputs, _ids_by_key(features))
        trains_weights = (
            self._is_weighted and features.weights().requires_grad and torch.is_grad_enabled()
        )
        sizes = batch.batch_size_per_feature_per_rank
        if len(outputs) == 1 and sizes is None and not trains_weights:
            return outputs

        by_key = None if sizes is None else dict(zip(features.keys(), sizes, strict=True))
        bags = self._by_feature(outputs, by_key)
        if trains_weights:
            bags = [
                _linked_to_weights(own, rows, features[key], table)
                for own, rows, (key, table) in zip(
                    bags, self._rows_of(features), self._features, strict=True
                )
            ]
        if sizes is not None and (inverse := features.inverse_indices_or_none()) is not None:
            bag_of = dict(zip(*inverse, strict=True))
            bags = [
                own.index_select(0, bag_of[key])
                for own, (key, _) in zip(bags, self._features, strict=True)
            ]
        if len({len(own) for own in bags}) > 1:
            cause = "have different batch sizes, so their outputs cannot be joined"
            raise Error("features", cause, "give them `inverse_indices`")
        return [torch.cat(bags, dim=1)]

    def _rows_of(self, features: torchrec.KeyedJaggedTensor) -> list[torch.Tensor]:
        """Reads each feature's rows, as [ids, width], by giving every id a bag of its own."""
        sizes, ids = _ids_by_key(features), features.values()[: sum(features.length_per_key())]
        batch = Batch(
            ids.contiguous(),
            torch.arange(len(ids) + 1, dtype=ids.dtype, device=ids.device),
            keys=features.keys(),
            batch_size_per_feature_per_rank=list(sizes.values()),
        )
        return self._by_feature(Collection._look_up(self, batch), sizes)

    def _by_feature(
        self, outputs: list[torch.Tensor], sizes: Mapping[str, Sequence[int]] | None
    ) -> list[torch.Tensor]:
        """Splits the parts' outputs into each feature's [bags, width], in the tables' order.

        `sizes` has each key's bags by rank, if they vary. An output then goes by rank first.
        """
        pieces = {}
        for (kind, tables), output in zip(self._groups.items(), outputs, strict=True):
            keys = [key for table in tables for key in table["features"]]
            dims = [table["dim"] for table in tables for _ in table["features"]]
            if sizes is None:
                pieces[kind] = iter(output.split(dims, dim=1))
            else:
                pieces[kind] = iter(_split_variable(output, [sizes[key] for key in keys], dims))
        return [next(pieces[self._kind_of(table)]) for _, table in self._features]

    def unwrap(self, table: str | None = None) -> Any:
        """Gives the part that holds the table: embsim's own module, for calls like `counters`."""
        tables = {own["name"]: own for own in self._tables}
        if table is not None and table not in tables:
            raise Error("table", f"{table!r} is not a table", f"choose from {', '.join(tables)}")
        return self._parts[self._kind_of(tables[table] if table else self._tables[0])]

    def embedding_bag_configs(self) -> list[torchrec.EmbeddingBagConfig]:
        return self._configs if self._is_pooled else []

    def embedding_configs(self) -> list[torchrec.EmbeddingConfig]:
        return [] if self._is_pooled else self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    @property
    def device(self) -> torch.device:
        return self._device

    def extra_repr(self) -> str:
        return ", ".join(f"{t['name']}: {t['rows']} x {t['dim']}" for t in self._tables)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Moves the tables for `to`, `cuda` and `cpu`. Their type stays as it is."""
        device = _checked(fn(torch.empty(0, device=self._device)).device)
        if device != self._device:
            state = self._state()
            self._build(device)
            self._restore(state)
        super()._apply(fn, recurse)
        return self

    def __getstate__(self) -> dict[str, Any]:
        members: dict[str, Any] = super().__getstate__()
        del members["_parts"], members["_device"]
        # The device is stored as a tensor, so that `torch.load`'s `map_location` applies to it.
        return members | {"state": self._state(), "on_device": torch.empty(0, device=self._device)}

    def __setstate__(self, members: dict[str, Any]) -> None:
        state, device = members.pop("state"), members.pop("on_device").device
        super().__setstate__(members)
        self._build(_checked(device))
        self._restore(state)


def tensor_of(output: Output) -> torch.Tensor:
    return torch.from_dlpack(output) if isinstance(output, GpuArray) else to_tensor(output)


def _checked(device: torch.device) -> torch.device:
    """Gives the device as a tensor's `device` would name it."""
    if device.type not in ("cpu", "cuda"):
        raise Error("device", f"is {device}", "choose cpu or cuda")
    if device.type == "cuda" and not torch.cuda.is_available():
        raise Error("device", f"is {device}, but PyTorch finds no GPU", "choose cpu")
    return torch.empty(0, device=device).device


def _config_of(table: dict[str, Any]) -> Any:
    shared = {
        "name": table["name"],
        "num_embeddings": table["rows"] or 2**63 - 1,  # A key-value table may have no height.
        "embedding_dim": table["dim"],
        "feature_names": table["features"],
        "data_type": torchrec.DataType[table["dtype"].upper()],
    }
    if table["pooling"] == "none":
        return torchrec.EmbeddingConfig(**shared)
    pooling = torchrec.PoolingType[table["pooling"].upper()]
    return torchrec.EmbeddingBagConfig(**shared, pooling=pooling)


def _ids_by_key(features: torchrec.KeyedJaggedTensor) -> dict[str, list[int]]:
    """Gives each key's number of ids, as the batch size of a single rank."""
    return {key: [n] for key, n in zip(features.keys(), features.length_per_key(), strict=True)}


def _split_variable(
    output: torch.Tensor, sizes: list[Sequence[int]], dims: list[int]
) -> list[torch.Tensor]:
    """Gives each feature's [bags, width] from an output under VBE. `sizes` are by feature."""
    by_rank = zip(*sizes, strict=True)
    pieces = output.flatten().split(
        [n * dim for own in by_rank for n, dim in zip(own, dims, strict=True)]
    )
    return [torch.cat(pieces[f :: len(dims)]).view(-1, dim) for f, dim in enumerate(dims)]


def _linked_to_weights(
    bags: torch.Tensor, rows: torch.Tensor, feature: torchrec.JaggedTensor, table: dict[str, Any]
) -> torch.Tensor:
    """Adds zeros to a feature's bags, through which autograd finds its weights' gradients.

    The fused backward could give those too, but from rows that another lookup may have updated.
    """
    weights = feature.weights().float()
    zeros, bag_of = weights - weights.detach(), torch.repeat_interleave(feature.lengths().long())
    if table["pooling"] == "mean":
        padding = table.get("padding_idx")
        counted = bag_of if padding is None else bag_of[feature.values() != padding]
        zeros = zeros / counted.bincount(minlength=len(bags)).clamp(min=1)[bag_of]
    return bags.index_add(0, bag_of, zeros[:, None] * rows)

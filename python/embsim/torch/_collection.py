"""What all the modules share: TorchRec's inputs and outputs, and the device."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
import torchrec
from torchrec.modules.embedding_modules import get_embedding_names_by_table

from embsim._arrays import Output, to_tensor
from embsim._batch import Batch
from embsim._errors import Error
from embsim._gpu import GpuArray


class Collection(torch.nn.Module):  # type: ignore[misc]
    """Looks up a `KeyedJaggedTensor` in embsim's modules.

    One of those pools in one way, so there is one *part* for each kind of pooling among the tables.
    """

    def __init__(self, is_weighted: bool, device: Any, options: dict[str, Any]) -> None:
        super().__init__()
        if options.get("feature_table_map") is not None:
            raise Error("feature_table_map", "is not for a PyTorch module", "name tables' features")
        self._is_weighted = is_weighted
        self._options = options
        self._device = _checked(torch.device(device or "cpu"))
        self._tables: list[dict[str, Any]] = []
        self._configs: list[Any] = []
        self._parts: dict[str, Any] = {}

    def _name_features(self, given: Sequence[Any]) -> None:
        """Lists the features of `_tables`, which may have been `given` as TorchRec's configs."""
        tables = self._tables
        names = [table["name"] for table in tables]
        if twice := [name for name in names if names.count(name) > 1]:
            raise Error("tables", f"has two named {twice[0]!r}", "give each table its own name")
        if len({table["pooling"] == "none" for table in tables}) > 1:
            raise Error("tables", "has pooled and unpooled ones", "make a module for each kind")
        self._configs = [
            config if getattr(config, "feature_names", None) else _config_of(table)
            for table, config in zip(tables, given, strict=True)
        ]
        self._is_pooled = tables[0]["pooling"] != "none"
        # These lists have an entry for each feature. A key that tables share is `key@table`.
        self._features = [(key, table) for table in tables for key in table["features"]]
        self._names = [n for own in get_embedding_names_by_table(self._configs) for n in own]
        self._dims = [table["dim"] for _, table in self._features]

    def _make_parts(self, options: dict[str, Any]) -> dict[str, Any]:
        """Makes embsim's modules, by pooling."""
        raise NotImplementedError

    def _look_up(self, part: Any, batch: Batch) -> torch.Tensor:
        raise NotImplementedError

    def _state(self) -> dict[str, torch.Tensor]:
        """Copies all that `_restore` needs to bring new parts to the state of these."""
        return {}

    def _restore(self, state: dict[str, torch.Tensor]) -> None:
        pass

    def _build(self, device: torch.device) -> None:
        on_gpu = {"backend": "cuda", "device": device.index} if device.type == "cuda" else {}
        self._parts = self._make_parts(self._options | on_gpu)
        self._device = device

    def forward(self, features: torchrec.KeyedJaggedTensor) -> Any:
        """Gives a `KeyedTensor`, or without pooling a `JaggedTensor` for each feature's name."""
        batch = self._batch_of(features)
        outputs = {pooling: self._look_up(part, batch) for pooling, part in self._parts.items()}
        if not self._is_pooled:
            bags = [features[key] for key, _ in self._features]
            rows = outputs["none"].split([len(bag.values()) for bag in bags])
            return {
                name: torchrec.JaggedTensor(values=values, lengths=bag.lengths())
                for name, values, bag in zip(self._names, rows, bags, strict=True)
            }
        if len(outputs) == 1 and not features.variable_stride_per_key():
            (pooled,) = outputs.values()
        else:
            pooled = self._joined(outputs, features)
        return torchrec.KeyedTensor(self._names, self._dims, pooled)

    def _batch_of(self, features: torchrec.KeyedJaggedTensor) -> Batch:
        if not isinstance(features, torchrec.KeyedJaggedTensor):
            raise Error("features", f"is a {type(features).__name__}", "give a KeyedJaggedTensor")
        if (found := features.values().device) != self._device:
            cause = f"are on {found}, but the module is on {self._device}"
            raise Error("features", cause, "move one of them with .to()")
        if self._is_weighted and features.weights_or_none() is None:
            raise Error("features", "have no weights", "give some, or leave `is_weighted` out")
        is_variable = features.variable_stride_per_key()
        sizes = features.stride_per_key_per_rank() if is_variable else None
        return Batch(
            features.values().contiguous(),
            features.offsets().contiguous(),
            keys=features.keys(),
            per_sample_weights=features.weights().float().contiguous()
            if self._is_weighted
            else None,
            batch_size_per_feature_per_rank=sizes,
        )

    def _joined(
        self, outputs: dict[str, torch.Tensor], features: torchrec.KeyedJaggedTensor
    ) -> torch.Tensor:
        """Joins the parts' outputs as [samples, sum of the widths], in the tables' order."""
        by_feature: dict[int, torch.Tensor] = {}
        for pooling, output in outputs.items():
            own = [f for f, (_, table) in enumerate(self._features) if table["pooling"] == pooling]
            dims = [self._dims[f] for f in own]
            if features.variable_stride_per_key():
                keys = [self._features[f][0] for f in own]
                pieces = _samples_of_variable(output, keys, dims, features)
            else:
                pieces = output.split(dims, dim=1)
            by_feature |= zip(own, pieces, strict=True)
        if len({len(piece) for piece in by_feature.values()}) > 1:
            cause = "have different batch sizes, so their outputs cannot be joined"
            raise Error("features", cause, "give them `inverse_indices`")
        return torch.cat([by_feature[f] for f in range(len(by_feature))], dim=1)

    def unwrap(self, table: str | None = None) -> Any:
        """Gives embsim's own module that holds the table, for calls such as `counters`.

        All tables are in one module, unless some pool by sum and others by mean.
        """
        poolings = {own["name"]: own["pooling"] for own in self._tables}
        if table is not None and table not in poolings:
            raise Error("table", f"{table!r} is not a table", f"choose from {', '.join(poolings)}")
        return self._parts[poolings[table or self._tables[0]["name"]]]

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
        return {**super().__getstate__(), "_parts": self._state()}

    def __setstate__(self, members: dict[str, Any]) -> None:
        super().__setstate__(members)
        self._build(self._device)
        self._restore(members["_parts"])


def tensor_of(output: Output) -> torch.Tensor:
    return torch.from_dlpack(output) if isinstance(output, GpuArray) else to_tensor(output)


class ReadOnlyLookup(torch.autograd.Function):  # type: ignore[misc]
    """A lookup without a backward pass, which raises if per-sample weights ask for one."""

    @staticmethod
    def forward(_ctx: Any, look_up: Callable[[], Output], _weights: Any) -> torch.Tensor:
        return tensor_of(look_up())

    @staticmethod
    def backward(_ctx: Any, _grad_output: torch.Tensor) -> None:
        cause = "need a gradient, but a module that is evaluating, frozen or quantised gives none"
        raise Error("weights", cause, "detach them, or train the module")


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


def _samples_of_variable(
    flat: torch.Tensor, keys: list[str], dims: list[int], features: torchrec.KeyedJaggedTensor
) -> list[torch.Tensor]:
    """Gives each feature's [samples, width] from an output under VBE, which goes by rank first."""
    by_key = dict(zip(features.keys(), features.stride_per_key_per_rank(), strict=True))
    by_rank = zip(*(by_key[key] for key in keys), strict=True)
    pieces = flat.split([n * dim for sizes in by_rank for n, dim in zip(sizes, dims, strict=True)])
    bags = [torch.cat(pieces[f :: len(keys)]).view(-1, dim) for f, dim in enumerate(dims)]
    if (inverse := features.inverse_indices_or_none()) is None:
        return bags
    bag_of = dict(zip(*inverse, strict=True))
    return [own.index_select(0, bag_of[key]) for key, own in zip(keys, bags, strict=True)]

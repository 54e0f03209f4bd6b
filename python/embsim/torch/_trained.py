"""What the trained modules share: autograd, the learning rate and `state_dict`."""

import pathlib
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from embsim import _native
from embsim._arrays import Output
from embsim._batch import Batch
from embsim._calls import call, stream
from embsim._errors import Error
from embsim._keywords import Path
from embsim.torch._collection import Collection, ReadOnlyLookup, tensor_of

State = dict[str, torch.Tensor]


class _Lookup(torch.autograd.Function):  # type: ignore[misc]
    """A training batch. Its node in the graph owns its context, so both are dropped together."""

    @staticmethod
    def forward(ctx: Any, part: Any, batch: Batch, weights: Any, _anchor: Any) -> torch.Tensor:
        ctx.part, ctx.batch = part, part.prefetch(batch)
        ctx.weights_shape = None if weights is None else weights.shape
        return tensor_of(part.forward(ctx.batch))

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, grad_output: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        batch, ctx.batch = ctx.batch, None
        if batch is None:
            cause = "has run for this lookup already, and has updated its rows"
            raise Error("backward", cause, "add the losses up, and call backward once")
        grad_weights = grad_output.new_empty(ctx.weights_shape) if ctx.needs_input_grad[2] else None
        ctx.part.backward(batch, grad_output.contiguous(), grad_weights)
        return None, None, grad_weights, None


class Trained(Collection):
    """Tables whose fused optimizer runs in `backward`. Their state is by default a checkpoint."""

    def __init__(
        self,
        tables: list[dict[str, Any]],
        given: Sequence[Any],
        is_weighted: bool,
        device: Any,
        options: dict[str, Any],
    ) -> None:
        super().__init__(is_weighted, device, options)
        self._tables = tables
        self._build(self._device)
        self._name_features(given)
        self._optimizer = options.get("optimizer") or {}
        self._learning_rate = call(_native.learning_rate, stream({}), optimizer=self._optimizer)
        # Autograd calls `backward` only for a lookup that has a parameter, so this one is empty.
        self.anchor = torch.nn.Parameter(torch.empty(0, 1, device=self._device))

    def _make_part(self, tables: list[dict[str, Any]], options: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _make_parts(self, options: dict[str, Any]) -> dict[str, Any]:
        by_pooling: dict[str, list[dict[str, Any]]] = {}
        for table in self._tables:
            by_pooling.setdefault(table["pooling"], []).append(table)
        return {pooling: self._make_part(own, options) for pooling, own in by_pooling.items()}

    def _look_up(self, part: Any, batch: Batch) -> torch.Tensor:
        if self.training and torch.is_grad_enabled() and self.anchor.requires_grad:
            return _Lookup.apply(part, batch, batch.per_sample_weights, self.anchor)

        def read() -> Output:
            try:
                return part.forward(part.eval().prefetch(batch))
            finally:
                part.train()

        return ReadOnlyLookup.apply(read, batch.per_sample_weights)

    @property
    def learning_rate(self) -> float:
        """The fused optimizer's learning rate. Setting it affects every later `backward`."""
        return float(self._learning_rate)

    @learning_rate.setter
    def learning_rate(self, learning_rate: float) -> None:
        for part in self._parts.values():
            part.set_learning_rate(learning_rate)
        self._learning_rate = float(learning_rate)

    @property
    def step(self) -> int:
        """The number of training batches that were looked up so far."""
        return int(self.unwrap().step)

    def save(self, checkpoint: Path, *, overwrite: bool = False) -> None:
        """Writes the tables as embsim's checkpoint, which `QuantizedCollection` can serve."""
        first, *others = self._parts.values()
        first.save(checkpoint, *others, overwrite=overwrite)

    def load(self, checkpoint: Path) -> None:
        """Loads the tables, their optimizer's state and the step from embsim's checkpoint."""
        for part in self._parts.values():
            part.load(checkpoint)

    def _state(self) -> State:
        rate = torch.tensor(self.learning_rate, dtype=torch.float64)
        return self._table_state() | {"learning_rate": rate}

    def _restore(self, state: State) -> None:
        self._restore_tables(state)
        if "learning_rate" in state:
            self.learning_rate = float(state["learning_rate"])

    def _table_state(self) -> State:
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := pathlib.Path(folder, "checkpoint"))
            return {"checkpoint": torch.from_numpy(np.fromfile(path, np.uint8))}

    def _restore_tables(self, state: State) -> None:
        if "checkpoint" not in state:
            return
        with tempfile.TemporaryDirectory() as folder:
            state["checkpoint"].cpu().numpy().tofile(path := pathlib.Path(folder, "checkpoint"))
            self.load(path)

    def _keys_wanted(self, state: State) -> list[str]:
        """Names the entries that `state` must have to be whole."""
        return ["checkpoint", "learning_rate"]

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + key: value for key, value in self._state().items()})

    def _load_from_state_dict(
        self,
        state_dict: State,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        state = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        wanted = self._keys_wanted(state)
        missing_keys += [prefix + key for key in wanted if key not in state]
        unexpected_keys += [prefix + key for key in state if key not in wanted]
        try:
            self._restore({key: state[key] for key in wanted if key in state})
        except Error as error:
            error_msgs.append(f"{prefix}{error}")

"""What the trained modules share: autograd, the learning rate and `state_dict`."""

import contextlib
import functools
import pathlib
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torchrec

from embsim import _modules, _native
from embsim._arrays import Output
from embsim._batch import Batch
from embsim._calls import call, stream
from embsim._errors import Caution, Error
from embsim._keywords import Path
from embsim.torch._collection import Collection, tensor_of
from embsim.torch._recompute import look_up_once

State = dict[str, torch.Tensor]


class _Lookup(torch.autograd.Function):  # type: ignore[misc]
    """A training batch. Its node in the graph owns its context, so both are dropped together."""

    @staticmethod
    def forward(ctx: Any, part: Any, batch: _modules.Context, _anchor: Any) -> torch.Tensor:
        ctx.part, ctx.batch = part, batch
        return tensor_of(part.forward(batch))

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, grad_output: torch.Tensor) -> tuple[None, None, None]:
        batch, ctx.batch = ctx.batch, None
        if batch is None:
            cause = "has run for this lookup already, and has updated its rows"
            raise Error("backward", cause, "add the losses up, and call backward once")
        ctx.part.backward(batch, grad_output.contiguous())
        return None, None, None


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
        options = options | {"optimizer": options.get("optimizer") or {}}
        super().__init__(tables, given, is_weighted, device, options)
        self._optimizer = self._options["optimizer"]
        self._learning_rate = call(_native.learning_rate, stream({}), optimizer=self._optimizer)
        # Autograd calls `backward` only for a lookup that has a parameter, so this one is empty.
        self.anchor = torch.nn.Parameter(torch.empty(0, 1, device=self._device))

    def _is_learning(self) -> bool:
        return bool(self.training and torch.is_grad_enabled() and self.anchor.requires_grad)

    def _read(self, part: Any, batch: Batch) -> Output:
        try:
            output: Output = part.forward(part.eval().prefetch(batch))
        finally:
            part.train()
        return output

    def _look_up(self, batch: Batch) -> list[torch.Tensor]:
        if not self._is_learning():
            return super()._look_up(batch)
        # PyTorch's and TorchRec's `apply_optimizer_in_backward` both leave this attribute.
        if hasattr(self.anchor, "_optimizer_classes"):
            message = (
                "apply_optimizer_in_backward does not reach embsim's tables, which train with "
                f"their fused optimizer at a rate of {self.learning_rate:g}; choose it with the "
                "module's `optimizer`, and leave the module's parameters out of that call"
            )
            warnings.warn(message, Caution, stacklevel=1)
        # All parts check the batch before any counts a step, so a bad id leaves their steps equal.
        with contextlib.ExitStack() as on_error:
            contexts = {}
            for part in self._parts.values():
                contexts[part] = part.prefetch(batch)
                on_error.callback(part.release, contexts[part])
            outputs = [_Lookup.apply(part, own, self.anchor) for part, own in contexts.items()]
            on_error.pop_all()
        return outputs

    def _values(self, features: torchrec.KeyedJaggedTensor, batch: Batch) -> list[torch.Tensor]:
        look_up = functools.partial(super()._values, features, batch)
        return look_up_once(self, features, look_up) if self._is_learning() else look_up()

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
        parts = {table["name"]: self._parts[self._kind_of(table)] for table in self._tables}
        tables = [(part, part._index(name)) for name, part in parts.items()]
        _modules.save_tables(checkpoint, tables, overwrite)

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

"""Training lookups under activation checkpointing, which runs a forward pass again in backward.

A second lookup would count a step, and might find other rows. So a checkpointed lookup keeps its
result for as long as its graph lives, and the second pass is given that.
"""

import dataclasses
import weakref
from collections.abc import Callable

import torch
import torchrec

from embsim._errors import Error


@dataclasses.dataclass(eq=False)
class _Result:
    keys: list[str]
    inputs: list[torch.Tensor]
    values: list[torch.Tensor]
    is_repeated: bool = False

    def is_for(self, keys: list[str], inputs: list[torch.Tensor]) -> bool:
        is_alike = (self.keys, len(self.inputs)) == (keys, len(inputs))
        return is_alike and all(map(torch.equal, self.inputs, inputs))


_results: weakref.WeakKeyDictionary[torch.nn.Module, list[weakref.ref[_Result]]]
_results = weakref.WeakKeyDictionary()


def look_up_once(
    module: torch.nn.Module,
    features: torchrec.KeyedJaggedTensor,
    look_up: Callable[[], list[torch.Tensor]],
) -> list[torch.Tensor]:
    """Calls `look_up`, unless a checkpoint is repeating the module's lookup of these features."""
    # PyTorch has no public way to ask either question. A checkpoint works through these hooks.
    is_in_backward = torch._C._current_graph_task_id() != -1
    has_hooks = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
    if not has_hooks and not is_in_backward:
        return look_up()

    keys, inputs = features.keys(), _tensors_in(features)
    alive = [result for known in _results.get(module, []) if (result := known()) is not None]
    if is_in_backward:
        return _repeat([result for result in alive if has_hooks and result.is_for(keys, inputs)])

    # The second pass saves no tensor here, so the checkpoint must not count those of the first.
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved):
        values = look_up()
    result = _Result(keys, inputs, [own.detach().clone() for own in values])
    for own in values:
        own.grad_fn.metadata["embsim"] = result
    _results[module] = [weakref.ref(own) for own in (*alive, result)]
    return values


def _repeat(results: list[_Result]) -> list[torch.Tensor]:
    """Gives the values of one of these earlier lookups, which all had the same features."""
    if not results:
        hint = "give the checkpoint use_reentrant=False, or call the module outside it"
        raise Error("forward", "is called during backward, which would train a batch twice", hint)
    *others, latest = [result for result in results if not result.is_repeated] or results[-1:]
    if not all(all(map(torch.equal, other.values, latest.values)) for other in others):
        cause = "is repeated by a checkpoint, but gave these features different rows before"
        raise Error("forward", cause, "call the module outside the checkpoint")
    latest.is_repeated = True
    # A clone is no leaf, so the caller may change it in place.
    return [own.detach().requires_grad_().clone() for own in latest.values]


def _tensors_in(features: torchrec.KeyedJaggedTensor) -> list[torch.Tensor]:
    inverse = features.inverse_indices_or_none()
    optional = features.weights_or_none(), inverse[1] if inverse else None
    tensors = features.values(), features.offsets(), *optional
    return [own.detach() for own in tensors if own is not None]

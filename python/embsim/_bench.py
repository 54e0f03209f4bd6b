"""Times a user's kernel beside embsim's own."""

import functools
import itertools
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias, Unpack

import numpy as np

from embsim import _calls, _commands, _keywords, _native
from embsim._arrays import with_arrays
from embsim._errors import Caution, Error
from embsim._gpu import HOST_KINDS
from embsim._kernel_calls import MAIN_OUTPUTS, Kernel
from embsim._kernel_supports import read_supports
from embsim._results import Result
from embsim._setup import Function, Kept, KernelWithSetup, taken_by
from embsim._sources import Ids

Inputs: TypeAlias = tuple[dict[str, Any], list[str]]
"""Inputs by their paths in a case, and the paths of those that have their defaults."""


def bench_kernel(
    op: str,
    kernel: Function,
    trace: Ids = (),
    *,
    tensors: bool = False,
    supports: Mapping[str, Any] | None = None,
    synchronize: Callable[[], object] | None = None,
    **options: Unpack[_keywords.Bench],
) -> Result:
    """Times `kernel` in turn with embsim's `op`, on the built-in shapes, a `shape` or a `trace`.

    The kernel, `tensors` and `supports` are those of `check_kernel`. If the kernel gives a wrong
    answer, AssertionError is raised before anything is timed. `with_setup` keeps work out of the
    time. A call's time lasts until `synchronize` returns, which by default waits for PyTorch's CUDA
    device and for JAX.

    The options and the result are those of `bench`.
    """
    __tracebackhide__ = True
    _calls.require_known(options, _keywords.Bench, "bench_kernel")
    if not callable(kernel):
        raise Error("kernel", f"is a {type(kernel).__name__}", "give a function")
    if op not in MAIN_OUTPUTS:
        raise Error("op", f"{op!r} is not an operator", "name one such as tbe_forward")
    timed = TimedKernel(op, kernel, tensors, supports, synchronize)
    result = _commands.run(Result, "bench", "benchmarks", [], trace, dict(options), timed)
    if timed.is_narrow:
        message = "the kernel gave 16 bits where embsim gives fp32, and was held to their precision"
        warnings.warn(message, Caution, stacklevel=2)
    return result


class TimedKernel:
    """A user's kernel, in the form that the compiled module calls."""

    def __init__(
        self,
        op: str,
        function: Function,
        tensors: bool,
        supports: Mapping[str, Any] | None,
        synchronize: Callable[[], object] | None,
    ) -> None:
        @functools.wraps(function)
        def call_and_wait(**arguments: Any) -> Any:
            outputs = function(**arguments)
            self.on_gpu = any(device not in HOST_KINDS for device in _devices_of(outputs))
            self._waiter()(outputs)
            return outputs

        self._function = function
        self._kernel = Kernel(op, call_and_wait, tensors)
        self._synchronize = synchronize
        sample = _calls.call(_native.draw_problem, op=op, seed=0, round=0, supports={}).choices()
        said = read_supports({} if supports is None else supports, op, sample)
        self._kernel.implied = [
            key
            for key, value in said.items()
            if np.shape(value) == (1,) and not isinstance(value[0], bool)
        ]
        self.settings = _calls.plain({"op": op, "supports": said})
        self.on_gpu = False
        """Whether the last outputs that were checked lay on a GPU."""
        self.is_narrow = False

    def check(self, benchmark: str, problem: Any) -> str:
        """Raises if the kernel is wrong, and gives its reason if it does not take the problem."""
        __tracebackhide__ = True
        trial = self._kernel.run(problem)
        if trial.error is not None:
            trial.error.add_note(f"embsim was checking the kernel on {benchmark}")
            raise trial.error
        if trial.failure:
            raise AssertionError(
                f"the kernel is wrong on {benchmark}, and was not timed: {trial.failure}\n"
                "embsim.testing.check_kernel may find smaller inputs that fail."
            )
        self.is_narrow |= trial.is_narrow
        return ", ".join(trial.skipped)

    def prepare(self, first: Inputs, batches: list[Inputs]) -> Callable[[], None]:
        """Sets the kernel up for each batch, and gives a function that calls it on the next."""
        inputs, defaults = first
        common = {path: value for path, value in inputs.items() if path not in batches[0][0]}
        shared: dict[str, Any] = {}
        kept: Kept = {}
        calls: list[Callable[[], Any]] = []
        for own, _ in batches:
            # What batches share must be the same object each time, for set-up to be done once.
            arguments = self._kernel.arguments(with_arrays(common | own), defaults)
            for name in arguments.keys() - {re.split(r"\W", path)[0] for path in own}:
                arguments[name] = shared.setdefault(name, arguments[name])
            if isinstance(self._function, KernelWithSetup):
                calls.append(self._function.bind(arguments, kept))
            else:
                calls.append(
                    functools.partial(self._function, **taken_by(self._function, arguments))
                )
        turns = itertools.cycle(calls)
        wait = self._waiter()
        wait(None)  # Set-up may have queued work too.
        return lambda: wait(next(turns)())

    def _waiter(self) -> Callable[[Any], None]:
        """Gives a function that waits until a call's outputs are ready."""
        synchronize = self._synchronize
        torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
        if synchronize is None and torch is not None and torch.cuda.is_initialized():
            synchronize = torch.cuda.synchronize
        if self.on_gpu and synchronize is None and jax is None:
            cause = "is needed, since the kernel's outputs are on a device that embsim cannot await"
            raise Error("synchronize", cause, "give a function that waits for that device")

        def wait(outputs: Any) -> None:
            if jax is not None:
                jax.block_until_ready(outputs)
            if synchronize is not None:
                synchronize()

        return wait


def _devices_of(outputs: Any) -> Iterator[int]:
    """Gives DLPack's kind of device for each array among the outputs."""
    if hasattr(outputs, "__dlpack_device__"):
        yield outputs.__dlpack_device__()[0]
    elif isinstance(outputs, Mapping | list | tuple):
        for inner in outputs.values() if isinstance(outputs, Mapping) else outputs:
            yield from _devices_of(inner)

"""The tensors of `torch.save` files, by their roles."""

import os
import pickle
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from embsim._arrays import is_tensor
from embsim._errors import Error, optional

_ROLES = ("sparse", "indices", "offsets", "lengths", "weights", "labels", "dense", "timestamps")
_FORMS = "save a tuple (indices, offsets, lengths), or a dict with keys from " + ", ".join(_ROLES)


def array_sets(files: Sequence[tuple[str, str]]) -> list[tuple[str, dict[str, Any]]]:
    """Loads paths with their names. Files of one tensor each go together until a role repeats."""
    sets: list[tuple[str, dict[str, Any]]] = []
    takes_more = False
    for path, name in files:
        saved = _load(path, name)
        tensors = _with_roles(saved, name)
        if not (
            takes_more
            and is_tensor(saved)
            and _role_in(name)
            and tensors.keys().isdisjoint(sets[-1][1])
        ):
            sets.append((name, {}))
        for role, tensor in tensors.items():
            if not is_tensor(tensor):
                raise Error(name, f"has a {type(tensor).__name__} for its {role}", _FORMS)
        sets[-1][1].update(tensors)
        takes_more = is_tensor(saved)
    return sets


def _load(path: str, name: str) -> Any:
    torch = optional("torch", name)
    if torch.__version__ < "2.10":  # PyTorch's `__version__` compares as a version, not as text.
        cause = f"could run code if PyTorch {torch.__version__} loaded it"
        raise Error(name, cause, "pip install 'torch>=2.10'")
    try:
        with warnings.catch_warnings(action="ignore"), open(path, "rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        cause = "holds more than tensors, or is damaged; loading it could run code"
        raise Error(name, cause, _FORMS) from error
    except Exception as error:  # A damaged file can raise nearly anything.
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise Error(name, f"cannot be loaded: {reason}") from error


def _role_in(name: str) -> str | None:
    roles = re.findall("|".join(_ROLES), os.path.basename(name).lower())
    return roles[-1] if roles else None


def _with_roles(saved: Any, name: str) -> dict[str, Any]:
    if is_tensor(saved):
        return {_role_in(name) or "sparse": saved}
    if isinstance(saved, Mapping):
        aliases = {"values": "indices", "per_sample_weights": "weights"}
        given = {key: value for key, value in saved.items() if value is not None}
        for alias, role in aliases.items():
            if alias in given and role in given:
                raise Error(name, f"has both {role!r} and {alias!r}", _FORMS)
        named: dict[Any, Any] = {aliases.get(key, key): value for key, value in given.items()}
        if unknown := [key for key in named if key not in _ROLES]:
            raise Error(name, f"has the key {unknown[0]!r}, which says nothing of ids", _FORMS)
        return named
    if not isinstance(saved, tuple | list) or not 2 <= len(saved) <= 4:
        raise Error(name, f"holds a {type(saved).__name__} that is not a batch", _FORMS)
    named = {"indices": saved[0], "offsets": saved[1]}
    for tensor in saved[2:]:
        role = "weights" if is_tensor(tensor) and tensor.is_floating_point() else "lengths"
        if tensor is not None and named.setdefault(role, tensor) is not tensor:
            raise Error(name, f"has two tensors that could be its {role}", _FORMS)
    return named

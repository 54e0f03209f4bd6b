"""The tensors of `torch.save` files, as the NumPy arrays that the importer reads."""

import os
import pickle
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from embsim._arrays import Array, is_tensor, view
from embsim._errors import Error, optional

_ROLES = ("sparse", "indices", "offsets", "lengths", "weights", "labels", "dense", "timestamps")
_FORMS = "save a tuple (indices, offsets, lengths), or a dict with keys from " + ", ".join(_ROLES)


class Arrays:
    """Those of one set of samples, which may come from several files."""

    def __init__(self) -> None:
        self._by_role: dict[str, Array] = {}

    def add(self, path: str, name: str, next_name: str | None) -> bool:
        """Returns whether the set is whole without the next file."""
        saved = _load(path, name)
        for role, tensor in _with_roles(saved, name).items():
            if not is_tensor(tensor):
                raise Error(name, f"has a {type(tensor).__name__} for its {role}", _FORMS)
            if role in self._by_role:
                raise Error(name, f"holds {role}, and so does the file before", "name each once")
            array = view(tensor, name)
            is_bf16 = array.dtype.kind == "V"
            self._by_role[role] = array.astype(np.float32) if is_bf16 else array
        next_role = _role_in(next_name or "")
        return not is_tensor(saved) or next_role is None or next_role in self._by_role

    def save(self, path: str) -> None:
        try:
            with open(path, "wb") as file:
                np.savez(file, allow_pickle=False, **self._by_role)
        except OSError as error:
            hint = "set TMPDIR to a folder with room for the input"
            raise Error(path, f"cannot be written: {error.strerror}", hint) from error


def _load(path: str, name: str) -> Any:
    torch = optional("torch", name)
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

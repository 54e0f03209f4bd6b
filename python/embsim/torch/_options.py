"""How a module's options are divided among its parts."""

import itertools
import pathlib
import weakref
from collections.abc import Callable
from typing import Any

from embsim import _native
from embsim._errors import Error

Options = dict[str, Any]
Tables = list[dict[str, Any]]

_SIZES = {"max_rows", "max_bytes", "dram_rows", "memory_bytes", "cache_sets", "sets"}
_part_in_folder: weakref.WeakValueDictionary[pathlib.Path, Any] = weakref.WeakValueDictionary()


def options_of_part(options: Options, number: int, own: Tables, tables: Tables) -> Options:
    """Gives the options of the part with this number, which has its `own` of the `tables`.

    A value of a wrong type is passed on as it is, for the part to refuse.
    """
    if len(own) == len(tables):
        return options
    names = {table["name"] for table in own}
    by_table = [table["name"] in names for table in tables]
    by_feature = [table["name"] in names for table in tables for _ in table["features"]]

    def share(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {inner: share(inner, member) for inner, member in value.items()}
        if key in _SIZES and key.endswith("_bytes") and isinstance(value, str):
            value = _native.parse_size(key, value)
        if key in _SIZES and isinstance(value, int | float) and value >= 1:
            return max(1, value * len(own) // len(tables))
        if key == "collision" and isinstance(value, list) and len(value) > 1:
            return _chosen(key, value, by_table, "table")
        if key == "feature_scores" and value:
            scores = value if isinstance(value, list) else [value]
            return _chosen("eviction.feature_scores", scores, by_feature, "feature")
        return value

    shared: Options = share("", options)
    if number > 0 and isinstance(optimizer := shared.get("optimizer"), dict):
        # First rows follow from the seed and a table's index in its part, so the seeds must differ.
        shared["optimizer"] = optimizer | {"seed": int(optimizer.get("seed") or 0) ^ (number << 32)}
    return shared


def _chosen(place: str, values: list[Any], is_own: list[bool], what: str) -> list[Any]:
    if len(values) != len(is_own):
        cause = f"has the length {len(values)}, but there are {len(is_own)} {what}s"
        raise Error(place, cause, f"give one for each {what}, in their order")
    return list(itertools.compress(values, is_own))


def make_in_own_folder(make: Callable[..., Any], options: Options) -> Any:
    """Makes a part in the first subfolder that no other part uses, of any module or copy."""
    folder = pathlib.Path(options["folder"]).resolve()
    paths = (folder / f"part-{number}" for number in itertools.count())
    path = next(path for path in paths if path not in _part_in_folder)
    part = _part_in_folder[path] = make(**options | {"folder": path})
    return part

"""A user's cache policies and admission rules, in the form that the compiled module calls."""

import functools
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from embsim._errors import Error

# The required and the optional methods of each kind of class, in the compiled module's order.
METHODS = {
    "lookup": (("hit", "evict", "insert"), ("admit",)),
    "batch": (("update",), ()),
    "admission": (("record",), ("admit", "prefer")),
}


class Plugin:
    """A class, or a `functools.partial` of one, that was given for the option `option`.

    For the option "plugins", the class's methods tell whether it is a policy or an admission rule.
    """

    def __init__(self, option: str, make: Callable[[int], Any], name: str | None = None) -> None:
        inner: Any = make.func if isinstance(make, functools.partial) else make
        if not isinstance(inner, type):
            expected = "a class" if option == "plugins" else "a name or a class"
            raise Error(option, f"{make!r} is not {expected}", "pass the class itself")
        self.make = make
        self.name = inner.__name__
        if isinstance(make, functools.partial):
            settings = [*map(str, make.args), *(f"{k}={v}" for k, v in make.keywords.items())]
            self.name += f"({' '.join(settings)})"
        self.name = name or self.name
        self.kind = "admission"
        is_rule = hasattr(inner, "record") and not hasattr(inner, "hit")
        if option in ("policy", "dram_policy") or (option == "plugins" and not is_rule):
            is_batch = hasattr(inner, "update") and not hasattr(inner, "hit")
            self.kind = "batch" if is_batch else "lookup"
        if missing := [name for name in METHODS[self.kind][0] if not hasattr(inner, name)]:
            raise Error(
                option,
                f"{self.name} has no method {missing[0]}",
                "a policy has hit, evict and insert, or else update; an admission rule has record",
            )
        self.raised: BaseException | None = None
        """What the class's code has raised, which the compiled module leaves here."""

    def methods(self, rows: int) -> list[Any]:
        """Makes the object for one cache, and gives its methods, with None for an absent one."""
        made = self.make(rows)
        if self.kind == "batch":
            return [functools.partial(_update, made)]
        required, optional = METHODS[self.kind]
        return [getattr(made, name, None) for name in (*required, *optional)]


def _update(policy: Any, keys: bytes, hits: bytes) -> bytes:
    """Calls a policy's `update` with arrays, and gives the bytes of its keys as int32."""
    given = policy.update(np.frombuffer(keys, np.int32), np.frombuffer(hits, np.bool_))
    leaving = np.asarray(list(given) if isinstance(given, set) else given)
    if leaving.ndim != 1 or (leaving.size > 0 and leaving.dtype.kind not in "iu"):
        raise TypeError(f"update() must return a flat array of integer keys, not {given!r}")
    narrow = leaving.astype(np.int32)
    if not np.array_equal(narrow, leaving):
        raise ValueError(f"update() gave {leaving[narrow != leaving][0]}, which is not a key")
    return narrow.tobytes()


def _is_list(given: object) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str | bytes)


def take_plugins(options: dict[str, Any]) -> list[Plugin]:
    """Replaces each class among the options with its name, and gives those classes.

    A sweep's option `plugins`, whose classes its study names, is taken out altogether.
    """
    plugins: dict[tuple[str, str], Plugin] = {}

    def add(option: str, given: Any, name: str | None = None) -> str:
        plugin = Plugin(option, given, name)
        if plugins.setdefault((option, plugin.name), plugin).make is not given:
            raise Error(option, f"two classes are called {plugin.name}", "rename one")
        return plugin.name

    def name_of(option: str, given: Any) -> Any:
        return add(option, given) if callable(given) or hasattr(given, "hit") else given

    classes = options.pop("plugins", None) or []
    if isinstance(classes, Mapping):
        for name, given in classes.items():
            add("plugins", given, str(name))
    else:
        for given in classes if _is_list(classes) else [classes]:
            add("plugins", given)
    for option in options.keys() & {"policy", "admission", "dram_policy"}:
        given = options[option]
        if _is_list(given):
            options[option] = [name_of(option, item) for item in given]
        else:
            options[option] = name_of(option, given)
    return list(plugins.values())


def raise_again(plugins: list[Plugin], place: str) -> None:
    """Raises what a user's class has raised, if anything, with a note of where that was."""
    for plugin in plugins:
        if plugin.raised is not None:
            plugin.raised.add_note(f"in {place}")
            raise plugin.raised


def tracebacks(plugins: list[Plugin]) -> str:
    """Gives the traceback of what each class has last raised, if anything, each on a new line."""
    raised = [plugin.raised for plugin in plugins if plugin.raised is not None]
    return "".join("\n" + "".join(traceback.format_exception(error)).rstrip() for error in raised)

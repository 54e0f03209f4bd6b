"""A user's policies, admission rules and eviction scores, as the compiled module calls them."""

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


def _short(setting: object) -> str:
    return f"{setting:.4g}" if isinstance(setting, float) else str(setting)


class Plugin:
    """A class, or a `functools.partial` of one, that was given for the option `option`.

    For the option "plugins", the class's methods tell whether it is a policy or an admission rule.
    """

    def __init__(self, option: str, make: Callable[[int], Any], name: str | None = None) -> None:
        inner: Any = make.func if isinstance(make, functools.partial) else make
        if not isinstance(inner, type):
            expected = "a class" if option == "plugins" else "a name or a class"
            raise Error(
                option,
                f"{make!r} is not {expected}",
                "pass the class itself, or a functools.partial of it",
            )
        self.make = make
        self.name = inner.__name__
        if isinstance(make, functools.partial):
            settings = [
                *map(_short, make.args),
                *(f"{k}={_short(v)}" for k, v in make.keywords.items()),
            ]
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


class Score:
    """A function that scores the rows of a key-value table, for the eviction rule "score"."""

    kind = name = "score"
    raised = None  # What the function raises passes through the compiled module as it is.

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, keys: bytes, last_seen: bytes, counts: bytes, now: int) -> bytes:
        arrays = [np.frombuffer(array, np.int64) for array in (keys, last_seen, counts)]
        scores = np.asarray(self.function(*arrays, now))
        if scores.ndim != 1 or scores.dtype.kind not in "biuf":
            cause = f"has given {scores!r:.60}, and not a flat array of numbers"
            raise Error("eviction score", cause, "return one number for each row")
        return scores.astype(np.float64).tobytes()


def take_score(options: dict[str, Any], option: str) -> list[Score]:
    """Replaces a function under `option` with the rule "score", and gives that function."""
    if _is_list(options.get(option)):
        raise Error(option, "is a list", "give one rule or one function; compare several in a loop")
    if not callable(function := options.get(option)):
        return []
    options[option] = "score"
    return [Score(function)]


def _is_list(given: object) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str | bytes)


def take_plugins(options: dict[str, Any]) -> list[Plugin | Score]:
    """Replaces each class or function among the options with its name, and gives them all.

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
    scores = take_score(options, "kv_eviction")
    if isinstance(classes, Mapping):
        named = dict(classes)
        if callable(score := named.get("score")) and not isinstance(score, type):
            scores.append(Score(named.pop("score")))
        for name, given in named.items():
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
    return [*plugins.values(), *scores]


def raise_again(plugins: list[Plugin | Score], place: str) -> None:
    """Raises what a user's class has raised, if anything, with a note of where that was."""
    for plugin in plugins:
        if plugin.raised is not None:
            plugin.raised.add_note(f"in {place}")
            raise plugin.raised


def tracebacks(plugins: list[Plugin | Score]) -> str:
    """Gives the traceback of what each class has last raised, if anything, each on a new line."""
    raised = [plugin.raised for plugin in plugins if plugin.raised is not None]
    return "".join("\n" + "".join(traceback.format_exception(error)).rstrip() for error in raised)

"""Writes what follows from the field lists: the package's generated modules, or the reference.

Usage: generate.py MODULE (package FOLDER | reference FILE), where MODULE is the compiled module.
"""

import importlib.util
import pathlib
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

Field = dict[str, Any]

# These options only print, or serve another process.
COMMAND_LINE_ONLY = {"json", "list", "turns", "print_schedule", "print_hardware"}

# By command: its function's name, its parameters for files, the class of its result, and the list
# that the result's `frame` shows. A last parameter that is not one `Path` may hold ids in memory.
FUNCTIONS = {
    "trace import": ("import_trace", ["files: Ids"], "Result", "tables"),
    "trace generate": ("generate_trace", [], "Result", "tables"),
    "trace stats": ("trace_stats", ["trace: Ids"], "Result", "tables"),
    "trace export": ("export_trace", ["trace: Path"], "Result", "files"),
    "demo": ("demo", [], "Result", "replay.results"),
    "check": ("check", ["trace: Ids = ()"], "Result", "checks"),
    "train": ("train", ["trace: Ids"], "Result", "loss"),
    "infer": ("infer", ["checkpoint: Path", "trace: Ids"], "Result", "tables"),
    "replay": ("replay", ["trace: Ids"], "Result", "results"),
    "curve": ("curve", ["trace: Ids"], "Curves", "tables.points"),
    "plan": ("plan", ["trace: Ids"], "Plan", "tables"),
    "zch": ("zch", ["trace: Ids"], "Result", "results"),
    "pipeline": ("pipeline", ["trace: Ids"], "Result", "results"),
    "profile": ("profile", ["files: Some[Path]"], "Result", "ranks"),
    "sweep": ("sweep", ["study: Path"], "Result", "rows"),
    "bench": ("bench", ["trace: Ids = ()"], "Result", "benchmarks"),
    "bench compare": ("bench_compare", ["before: Path", "after: Path"], "Result", "changes"),
}

# The options that a function also takes by position, though they may be left out.
POSITIONAL = {"plan": ["budget"]}

# The keywords that only Python has, by command: each one's name, type and explanation.
PYTHON_ONLY = {
    "sweep": [
        (
            "plugins",
            "Some[Plugin] | Mapping[str, Plugin | Score]",
            "your own policies, admission rules and score, which the study may name",
        )
    ]
}

FUNCTIONS_HEAD = '''"""A function for each command, which python/generate.py wrote."""

from typing import Unpack

from embsim import _calls, _commands, _keywords
from embsim._keywords import Path, Size, Some
from embsim._results import Result
from embsim._sources import Ids
from embsim._torchrec import Curves, Plan
'''

KEYWORDS_HEAD = '''"""The types of options, which python/generate.py wrote from the field lists."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, Literal, Protocol, Required, TypeAlias, TypedDict, TypeVar

T = TypeVar("T")
Some: TypeAlias = T | Iterable[T]
Path: TypeAlias = str | os.PathLike[str]
Size: TypeAlias = int | str
Plugin: TypeAlias = Callable[[int], Any]
Score: TypeAlias = Callable[[Any, Any, Any, int], Any]
Backend: TypeAlias = Literal["plain", "simd", "cuda", "emulated"]


class TorchRecPlan(Protocol):
    """TorchRec's `ShardingPlan`."""

    def get_plan_for_module(self, module_path: str) -> Any: ...


AnyPlan: TypeAlias = Path | Mapping[str, Any] | TorchRecPlan


class Where(TypedDict, total=False):
    """Where work runs: by default on `simd`, with a thread for each core. `device` is a GPU."""

    backend: Backend
    threads: int
    device: int
'''

REFERENCE_HEAD = """# Options and results

<!-- `./run docs` writes this page from the field lists. Change those, and not the page. -->

Each option is also a keyword in Python and a key of a [study](../how-to/sweeps.md), with `_` for
`-`. A result's keys are those that `--json` prints, and that a result has in Python.
[Commands](commands.md) has the rules that all commands share.
"""


def describe(module: str) -> Any:
    """The package cannot be imported before its keywords exist, so this loads its module alone."""
    spec = importlib.util.spec_from_file_location("_native", module)
    if spec is None or spec.loader is None:
        sys.exit(f"{module} is not a module")
    native = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(native)
    return native.describe()


def item_type(field: Field) -> str:
    if field["name"] in ("plan", "sharding"):
        return "AnyPlan"
    kinds = {"flag": "bool", "integer": "int", "number": "float", "text": "str", "path": "Path"}
    kinds |= {"size": "Size", "map": "Mapping[str, float]", "object": field["name"].title()}
    return f"Literal{field['choices']}" if field["choices"] else kinds[field["kind"]]


def option_type(field: Field, takes_plugins: bool = False) -> str:
    one = item_type(field)
    if field["name"] in ("policy", "optimizer", "format"):
        one = "str"  # Programs often compute these.
    if takes_plugins and field["name"] in ("policy", "admission", "dram_policy"):
        one = "str | Plugin"
    if field["name"] in ("kv_eviction", "rule"):
        one += " | Score"
    if field["name"] == "optimizer":
        one += " | Enum"  # That is FBGEMM's `EmbOptimType`.
    if field["placeholder"].startswith("COLUMN"):
        one = "str | int"
    return f"Some[{one}] | None" if field["is_list"] else one


def module_option_type(field: Field) -> str:
    if field["name"] == "comm_dtype":
        return option_type(field)  # One type stands for both directions.
    return (f"Sequence[{item_type(field)}]" if field["is_list"] else item_type(field)) + " | None"


def typed_dict(name: str, base: str, members: list[tuple[Field, str]]) -> Iterator[str]:
    """Writes a TypedDict, whose `members` are fields with their types."""
    yield f"\nclass {name}({base}, total=False):"
    for field, kind in members:
        kind = f"Required[{kind}]" if field["is_required"] else kind
        yield f"    {field['name']}: {kind}\n    {field['explanation']!r}"


def keywords_of(options: list[Field]) -> list[Field]:
    """Leaves out what a function or a class takes as an argument of its own, or not at all."""
    return [f for f in options if not f["is_required"] and f["name"] not in COMMAND_LINE_ONLY]


def keywords(facts: Any) -> Iterator[str]:
    """Writes `_keywords.py`. Its `__all__` has the names that `embsim.settings` shows."""
    yield KEYWORDS_HEAD
    yield f"__all__ = {['Backend', 'Path', 'Where', *facts['dicts']]}"
    for name, fields in facts["dicts"].items():
        yield from typed_dict(name, "TypedDict", [(f, option_type(f)) for f in fields])
    for name, command in facts["commands"].items():
        fields = [f for f in command["options"] if f["name"] not in POSITIONAL.get(name, [])]
        members = [(f, option_type(f, name in ("replay", "pipeline"))) for f in keywords_of(fields)]
        yield from typed_dict(name.title().replace(" ", ""), "TypedDict", members)
        for keyword, kind, explanation in PYTHON_ONLY.get(name, []):
            yield f"    {keyword}: {kind}\n    {explanation!r}"
    for name, fields in facts["modules"].items():
        yield from typed_dict(
            name, "Where", [(f, module_option_type(f)) for f in keywords_of(fields)]
        )


def docstring_of(name: str, command: Any) -> str:
    shown = [field for field in command["options"] if field["name"] not in COMMAND_LINE_ONLY]
    texts = [f"    {field['name']}: {field['explanation']}" for field in shown]
    texts += [f"    {keyword}: {text}" for keyword, _, text in PYTHON_ONLY.get(name, [])]
    entries = (textwrap.fill(text, 96, subsequent_indent=" " * 8) for text in texts)
    return "\n".join([f"{command['summary']}.", "", "Options:", *entries])


def functions(facts: Any) -> Iterator[str]:
    """Writes `_functions.py`. A function takes its files, its required options, and keywords."""
    yield FUNCTIONS_HEAD
    yield f"__all__ = {[function for function, *_ in FUNCTIONS.values()]}"
    for name, command in facts["commands"].items():
        function, inputs, result, rows = FUNCTIONS[name]
        files = [parameter.partition(":")[0] for parameter in inputs]
        ids = files.pop() if inputs and not inputs[-1].endswith(": Path") else "()"
        named = {f["name"]: option_type(f) for f in command["options"] if f["is_required"]}
        for field in command["options"]:
            if field["name"] in POSITIONAL.get(name, []):
                named[field["name"]] = f"{option_type(field)} | None = None"
        options = "_keywords." + name.title().replace(" ", "")
        parameters = [*inputs, *map(": ".join, named.items()), f"**options: Unpack[{options}]"]
        given = ", ".join(["options", *(f"{key}={key}" for key in named)])
        arguments = f"{result}, {name!r}, {rows!r}, [{', '.join(files)}], {ids}, dict({given})"
        yield f"\ndef {function}({', '.join(parameters)}) -> {result}:"
        yield f"    {docstring_of(name, command)!r}"
        yield f"    _calls.require_known(options, {options}, {name!r})"
        yield f"    return _commands.run({arguments})"


def table(heading: str, rows: list[tuple[str, str]]) -> Iterator[str]:
    yield f"\n| {heading} | Meaning |\n|---|---|"
    for name, text in rows:
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in (f"`{name}`", text)) + " |"


def option_rows(fields: list[Field]) -> list[tuple[str, str]]:
    flags = (f"--{field['name'].replace('_', '-')} {field['placeholder']}" for field in fields)
    return [(flag.strip(), field["explanation"]) for flag, field in zip(flags, fields, strict=True)]


def result_rows(fields: list[Field], prefix: str, outer: set[str]) -> list[tuple[str, str]]:
    """A key that means what it means in an enclosing object is only named."""
    rows = []
    shared = outer | {field["help"] for field in fields}
    for field in fields:
        if field["help"] in outer:
            continue
        path = prefix + field["name"] + ("[]" if field["is_list"] else "")
        again = [f"`{inner['name']}`" for inner in field["members"] if inner["help"] in shared]
        rows.append((path, field["help"] + (f"; with {', '.join(again)}" if again else "")))
        rows += result_rows(field["members"], path + ".", shared)
    return rows


def reference(facts: Any) -> Iterator[str]:
    yield REFERENCE_HEAD.rstrip()
    commands = facts["commands"]
    # The options of `trace stats` are all in groups that other commands share.
    shared = dict.fromkeys(field["group"] for field in commands["trace stats"]["options"])
    for group in shared:
        yield f"\n## {group}"
        fields = [f for f in commands["trace stats"]["options"] if f["group"] == group]
        yield from table("Option", option_rows(fields))
    first_with: dict[str, str] = {}
    for name, command in commands.items():
        yield f"\n## {name}\n\n{command['summary']}.\n\n    embsim {name} {command['usage']}"
        if own := [field for field in command["options"] if field["group"] not in shared]:
            yield from table("Option", option_rows(own))
        if (first := first_with.setdefault(str(command["result"]), name)) != name:
            yield f"\nIts result has the keys of `{first}`."
        else:
            yield from table("Key", result_rows(command["result"], "", set()))
    for name, fields in facts["modules"].items():
        yield f"\n## Python's `embsim.{name}`"
        yield from table("Keyword", [(f["name"], f["explanation"]) for f in keywords_of(fields)])
    for name, fields in facts["dicts"].items():
        yield f"\n## Python's `embsim.settings.{name}`"
        yield from table("Key", [(field["name"], field["explanation"]) for field in fields])


def main(module: str, kind: str, output: str) -> None:
    pages = {f"{output}/_keywords.py": keywords, f"{output}/_functions.py": functions}
    facts = describe(module)
    for path, lines_of in {"package": pages, "reference": {output: reference}}[kind].items():
        pathlib.Path(path).write_text("\n".join(lines_of(facts)) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Writes what follows from the field lists: the types of Python's keywords, or the reference.

Usage: generate.py MODULE (keywords | reference) OUTPUT, where MODULE is the compiled module's file.
"""

import importlib.util
import json
import pathlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

Field = dict[str, Any]

# These only print, or serve another process.
COMMAND_LINE_ONLY = {"json", "list", "turns", "print_schedule", "print_hardware"}

KEYWORDS_HEAD = '''"""The types of options, which python/generate.py wrote from the field lists."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Required, TypeAlias, TypedDict, TypeVar

T = TypeVar("T")
Some: TypeAlias = T | Iterable[T]
Path: TypeAlias = str | os.PathLike[str]
Size: TypeAlias = int | str
Backend: TypeAlias = Literal["plain", "simd", "cuda", "emulated"]


class Where(TypedDict, total=False):
    """By default `simd`, with a thread for each core."""

    backend: Backend
    threads: int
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
    return json.loads(native.describe())


def item_type(field: Field) -> str:
    kinds = {"flag": "bool", "integer": "int", "number": "float", "text": "str", "path": "Path"}
    kinds |= {"size": "Size", "map": "Mapping[str, float]", "object": field["name"].title()}
    return f"Literal{field['choices']}" if field["choices"] else kinds[field["kind"]]


def option_type(field: Field) -> str:
    one = item_type(field)
    if field["name"] in ("policy", "optimizer", "format"):
        one = "str"  # Programs often compute these.
    if field["placeholder"].startswith("COLUMN"):
        one = "str | int"
    return f"Some[{one}] | None" if field["is_list"] else one


def module_option_type(field: Field) -> str:
    return (f"Sequence[{item_type(field)}]" if field["is_list"] else item_type(field)) + " | None"


def typed_dict(
    name: str,
    fields: list[Field],
    base: str = "TypedDict",
    type_of: Callable[[Field], str] = option_type,
) -> Iterator[str]:
    yield f"\nclass {name}({base}, total=False):"
    for field in fields:
        kind = f"Required[{type_of(field)}]" if field["is_required"] else type_of(field)
        yield f"    {field['name']}: {kind}\n    {field['explanation']!r}"


def keywords(facts: Any) -> Iterator[str]:
    yield KEYWORDS_HEAD
    for name, fields in facts["dicts"].items():
        yield from typed_dict(name, fields)
    helps = {}
    for name, command in facts["commands"].items():
        options = [f for f in command["options"] if f["name"] not in COMMAND_LINE_ONLY]
        helps[name] = {field["name"]: field["explanation"] for field in options}
        # A job's function takes what is required as an argument of its own.
        optional = [field for field in options if not field["is_required"]]
        yield from typed_dict(name.title().replace(" ", ""), optional)
    for name, options in facts["modules"].items():
        helps[name] = {field["name"]: field["explanation"] for field in options}
        optional = [field for field in options if not field["is_required"]]
        yield from typed_dict(name, optional, "Where", module_option_type)
    yield f"\nHELP: dict[str, dict[str, str]] = {helps!r}"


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
    # That command's options are all in groups that others share.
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
    for name, fields in facts["dicts"].items():
        yield f"\n## Python's `embsim.settings.{name}`"
        yield from table("Key", [(field["name"], field["explanation"]) for field in fields])


def main(module: str, kind: str, output: str) -> None:
    lines = {"keywords": keywords, "reference": reference}[kind](describe(module))
    pathlib.Path(output).write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])

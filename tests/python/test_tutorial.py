"""Follows docs/tutorial.md in an empty folder, with nothing but the package.

The tutorial quotes whole paragraphs of each command's output, and `...` stands for the others. With
EMBSIM_REWRITE_TUTORIAL=1, the test replaces the quotes with today's. Read the prose after that.
"""

import difflib
import os
import pathlib
import re
import shlex
import subprocess
import sys

TUTORIAL = pathlib.Path(__file__).parents[2] / "docs/tutorial.md"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
CUT = "...\n"


def output_of(command):
    python = shlex.quote(sys.executable)
    programs = f'embsim() {{ {python} -m embsim "$@"; }}; python3() {{ {python} "$@"; }}; '
    done = subprocess.run(
        programs + command, shell=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}"
    return done.stdout


def paragraphs_of(text):
    return [part + "\n" for part in re.split(r"\n{2,}", text.strip("\n")) if part]


def requoted(quote, output):
    """Quotes the paragraphs of the output that are most like those of an earlier quote."""
    paragraphs = paragraphs_of(output)

    def most_like(quoted):
        likeness = [
            difflib.SequenceMatcher(None, quoted.split(), own.split(), autojunk=False).ratio()
            for own in paragraphs
        ]
        return likeness.index(max(likeness))

    chosen = {most_like(part) for part in paragraphs_of(quote.replace(CUT, "\n")) if paragraphs}
    text = ""
    for number, paragraph in enumerate(paragraphs):
        if number in chosen:
            text += ("\n" if number - 1 in chosen else "") + paragraph
        elif not text.endswith(CUT):
            text += CUT
    return text


def follow(block):
    """Does what a block of the tutorial tells its reader to do, and gives it as it should read."""
    language, content = block.groups()
    if language == "console":
        steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", content, re.MULTILINE)
        session = [f"$ {line}\n{requoted(quote, output_of(line))}" for line, quote in steps]
        return f"```console\n{''.join(session)}```"
    if language != "sh":  # That block puts a build from source on the PATH.
        prose = block.string[: block.start()].rstrip().rpartition("\n\n")[2]
        name = re.search(r"[Ss]ave\s[^`]*as\s`([\w.]+)`", prose)
        assert name, f"the tutorial does not say where to save:\n{content}"
        pathlib.Path(name[1]).write_text(content)
    return block[0]


def test_the_tutorial_prints_what_it_says():
    written = TUTORIAL.read_text()
    followed = BLOCK.sub(follow, written)
    assert pathlib.Path("report.html").exists()
    if os.environ.get("EMBSIM_REWRITE_TUTORIAL") == "1":
        TUTORIAL.write_text(followed)
    else:
        assert written == followed, "if the change is right, set EMBSIM_REWRITE_TUTORIAL=1"

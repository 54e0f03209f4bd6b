"""The commands behind `./run gpu`, and behind the `run` of a bundle."""

import argparse
import collections
import datetime
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

from . import Error, bundle, host, peers, right, table, truth
from .archive import FIRST_ITEM, Archive, Record, Status
from .calibrate import calibrate
from .commands import Commands
from .runner import Item, Runner

RUNS = {"right": right.items, "truth": truth.items, "peers": peers.items}
ROOT = Path(__file__).resolve().parents[2]  # The source tree, unless this is a bundle's copy.


def pack(options: argparse.Namespace) -> int:
    folder, build = options.build / "gpu-bundle", options.build
    programs = build / "embsim", build / "embsim-tests"
    bundle.fill(folder, ROOT, *programs, backend="cuda", rehearsal=False)
    packed = bundle.pack(folder)
    print(f"packed {packed}: {packed.stat().st_size / 2**20:.0f} MiB", file=sys.stderr)
    return 0


def chosen(items: list[Item], prefix: str) -> list[Item]:
    """The items whose names start with the prefix, and those that they need."""
    names = {item.name for item in items if item.name.startswith(prefix)}
    if not names:
        raise Error("--only", f'no item starts with "{prefix}"', "--list names the items")
    for item in reversed(items):
        if item.name in names:
            names |= {FIRST_ITEM, *item.after}
    return [item for item in items if item.name in names]


def run(options: argparse.Namespace) -> int:
    manifest = bundle.Manifest.read(options.bundle)
    make = Commands(manifest)
    items = [make.first_item(), *RUNS[options.run](make)]
    wanted = chosen(items, options.only)
    if options.list:
        for item in wanted:
            print(f"{item.name} ({item.limit} s): {' '.join(item.command)}")
        return 0

    gpu, driver = ["", ""] if manifest.rehearsal else map(host.ask_gpu, ["name", "driver_version"])
    archive = Archive(options.run, datetime.date.today().isoformat(), gpu, driver, manifest)
    # The items that were not chosen are recorded too, so that a part cannot pass for a whole run.
    archive.records = {item.name: Record([*item.command]) for item in items}
    options.output.mkdir(parents=True, exist_ok=True)
    path = options.output / f"{options.run}.zip"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="embsim-gpu-") as scratch:
        (Path(scratch) / "traces").mkdir()
        free_memory = partial(host.free_memory, manifest.rehearsal)
        runner = Runner(archive, path, options.bundle, Path(scratch), options.seconds, free_memory)
        runner.run(wanted)

    counts = collections.Counter(record.status for record in archive.records.values())
    print(f"{path}: {', '.join(f'{count} {status}' for status, count in counts.items())}")
    went_wrong = counts[Status.FAILED] or counts[Status.TIMED_OUT]
    return 1 if went_wrong or not archive.has_passed(FIRST_ITEM) else 0


def print_profile(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="embsim-gpu-") as scratch:
        print(calibrate(options.archive, options.program.resolve(), Path(scratch)), end="")
    return 0


def write_tables(options: argparse.Namespace) -> int:
    if options.archives:
        print(table.tables(ROOT, options.archives), end="")
    else:
        (ROOT / table.PAGE).write_text(table.current_page(ROOT))
        print(table.tables(ROOT, table.kept_archives(ROOT)), end="")
    return 0


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run gpu", description=__doc__)
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("pack", description="Fill and pack the bundle.")
    command.add_argument("build", type=Path, help="the build folder")
    command.set_defaults(action=pack)

    command = commands.add_parser("run", prog="run", description="Do one run on this host's GPU.")
    command.add_argument("bundle", type=Path, help=argparse.SUPPRESS)
    command.add_argument("run", choices=RUNS)
    command.add_argument(
        "-o", "--output", type=Path, default="gpu-results", metavar="DIR", help="where RUN.zip goes"
    )
    command.add_argument("--seconds", type=int, default=540, help="the limit of the whole run")
    command.add_argument(
        "--only", default="", metavar="PREFIX", help="run the items whose names start so"
    )
    command.add_argument("--list", action="store_true", help="print the items, and run none")
    command.set_defaults(action=run)

    command = commands.add_parser("calibrate", description="Print a fitted hardware profile.")
    command.add_argument("program", type=Path, help=argparse.SUPPRESS)
    command.add_argument("archive", type=Path, help="the result of the run truth")
    command.set_defaults(action=print_profile)

    command = commands.add_parser("table", description="Print the manual's tables.")
    command.add_argument(
        "archives",
        type=Path,
        nargs="*",
        help=f"by default those in {table.KEPT_ARCHIVES}/, and then {table.PAGE} is rewritten too",
    )
    command.set_defaults(action=write_tables)
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    try:
        return int(options.action(options))
    except Error as error:
        print(error, file=sys.stderr)
    except OSError as problem:
        print(Error(problem.filename, str(problem.strerror), "check that path"), file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 2


if __name__ == "__main__":
    sys.exit(main())

"""The `embsim` command."""

import sys

from embsim import _native
from embsim._sources import with_foreign_files


def main() -> None:
    sys.exit(with_foreign_files(_native.run_program, words=sys.argv[1:]))


if __name__ == "__main__":
    main()

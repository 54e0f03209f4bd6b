"""The `embsim` command."""

import sys

from embsim import _native
from embsim._sources import Inputs


def main() -> None:
    sys.exit(_native.run_program(sys.argv[1:], Inputs([]).open))


if __name__ == "__main__":
    main()

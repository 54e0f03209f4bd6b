"""The `embsim` command."""

import sys

from embsim import _native


def main() -> None:
    sys.exit(_native.run_program(sys.argv[1:]))


if __name__ == "__main__":
    main()

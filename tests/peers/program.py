"""Runs the program that a peer's test is given as its argument."""

import json
import subprocess
import sys


def embsim(*words):
    command = [sys.argv[1], *map(str, words), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

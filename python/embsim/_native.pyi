# The compiled module is private, and its callers carry the types.
from typing import Any

class Error(Exception):
    """Bad input: where it is, what is wrong with it, and what to do."""

    place: str
    cause: str
    hint: str
    def __init__(self, place: str, cause: str, hint: str = "") -> None: ...

def __getattr__(name: str) -> Any: ...

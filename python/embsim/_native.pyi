# The compiled module is private, and its callers carry the types.
from typing import Any

def __getattr__(name: str) -> Any: ...

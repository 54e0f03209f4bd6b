"""The runs for a real GPU, and what reads their results. docs/dev/real-gpu.md describes them."""


class Error(Exception):
    """Bad input or usage, worded as the `embsim` program words its own."""

    def __init__(self, place: object, cause: str, hint: str) -> None:
        super().__init__(f"error: {place}: {cause}\nhint: {hint}")

"""What a job returns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from embsim._charts import Chart, draw
from embsim._errors import Error

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

# The keys that tell a record from its neighbours, which the rows within it carry along.
_LABELS = (
    "name",
    "policy",
    "load_factor",
    "dram_rows",
    "cache_rows",
    "module",
    "slots",
    "schedule",
    "pipeline_postproc",
)


class Result(Mapping[str, Any]):
    """The command's JSON document. It prints as the command's tables do."""

    def __init__(
        self, document: dict[str, Any], text: str, charts: Sequence[Chart], rows: str
    ) -> None:
        self._document = document
        self._text = text
        self._charts = charts
        self._rows = rows

    def __getitem__(self, key: str) -> Any:
        return self._document[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._document)

    def __len__(self) -> int:
        return len(self._document)

    def __repr__(self) -> str:
        return self._text.rstrip() or repr(self._document)

    def frame(self, rows: str | None = None) -> "DataFrame":
        """Gives a row for each entry of the main list, or of another, such as "results.tables"."""
        import pandas

        return pandas.DataFrame(_rows(self._document, (rows or self._rows).split(".")))

    @property
    def charts(self) -> list[str]:
        """The titles of the charts that `plot` can draw."""
        return [title for title, *_ in self._charts]

    def plot(self, chart: int | str = 0, *, ax: "Axes | None" = None) -> "Axes":
        """Draws one of `charts`, which is chosen by its number or by a part of its title."""
        for number, title in enumerate(self.charts):
            if chart == number or (isinstance(chart, str) and chart.lower() in title.lower()):
                return draw(self._charts[number], ax)
        choice = f"choose from {self.charts}" if self._charts else "it has none; see `frame`"
        raise Error("chart", f"{chart!r} is not one of this result's", choice)


def _rows(record: dict[str, Any], path: list[str]) -> list[dict[str, Any]]:
    if not path:
        return [_flat(record)]
    key, *rest = path
    if not isinstance(record.get(key), list | dict):
        lists = [name for name, value in record.items() if isinstance(value, list | dict)]
        raise Error("rows", f"{key!r} is not a list here", f"choose from {', '.join(lists)}")
    labels = {name: record[name] for name in _LABELS if name in record}
    rows = []
    for entry in record[key] if isinstance(record[key], list) else [record[key]]:
        inner = _rows(entry, rest) if isinstance(entry, dict) else [{key: entry}]
        rows += [labels | row for row in inner]
    return rows


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            row |= _flat(value, f"{prefix}{key}.")
        elif not isinstance(value, list) or (value and not isinstance(value[0], dict)):
            row[prefix + key] = value
    return row

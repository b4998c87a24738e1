"""A table with a column for each scheduler, in which the best figure of each row is marked."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from app.terminal import printable

Summary = dict[str, Any]
"""A simulation's results, as `--json` prints them. `schedulers` has a record for each column."""
CAVEAT = (
    "Simulated. Berth's decisions are its engine's own; a model runs none of its namesake's code."
)


class Measure(NamedTuple):
    """How one figure is found in the results, and how it is shown."""

    key: str
    label: str
    digits: int = 1
    best: int = -1
    """1 if more is better, and 0 if neither is."""


class ReportLine(NamedTuple):
    label: str
    cells: list[str]
    best: list[bool]


Sections = Iterable[tuple[str, list[ReportLine]]]


def heads(summary: Summary) -> list[str]:
    return [each["name"] + (" (model)" if each["model"] else "") for each in summary["schedulers"]]


def notes(summary: Summary) -> list[str]:
    return list(dict.fromkeys(note for each in summary["schedulers"] for note in each["notes"]))


def report_line(label: str, measure: Measure, values: Sequence[float | None]) -> ReportLine:
    ranks = [None if n is None else round(n, measure.digits) * measure.best for n in values]
    top = max((each for each in ranks if each is not None), default=None)
    best = [each == top and len(set(ranks)) > 1 and measure.best != 0 for each in ranks]
    return ReportLine(
        label, ["-" if n is None else f"{n:,.{measure.digits}f}" for n in values], best
    )


def without_empty_lines(sections: Sections) -> Sections:
    for name, lines in sections:
        if shown := [line for line in lines if set(line.cells) != {"-"}]:
            yield name, shown


def show(console: Console, title: str, summary: Summary, sections: Sections) -> None:
    # A word to a line keeps five columns within a terminal of 80.
    words = (Text(printable(head).replace(" ", "\n")) for head in heads(summary))
    columns = (Column(head, justify="right", overflow="fold") for head in words)
    table = Table(Column(no_wrap=True), *columns, box=None, padding=(0, 0, 0, 1), pad_edge=False)
    table.title = title
    for name, lines in sections:
        table.add_row(Text(name, style="underline"))
        for label, cells, best in lines:
            marked = (
                Text(*(f"*{c}", "bold") if b else (c,)) for c, b in zip(cells, best, strict=True)
            )
            table.add_row(Text(f"  {printable(label)}"), *marked)
    console.print(table)
    console.print(f"\n* Best. {CAVEAT}")
    for note in notes(summary):
        console.print(printable(note), style="yellow")

"""A table with a column for each scheduler, in which the best figure of each row is marked."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from app.simulate.findings import Finding, findings
from app.simulate.measures import ReportLine
from app.terminal import printable

Summary = dict[str, Any]
"""A simulation's results, as `--json` prints them. `schedulers` has a record for each column."""
CAVEAT = (
    "Simulated. Berth runs its real scheduling code. A model imitates another scheduler's rules,"
    " and runs none of its code."
)


Sections = Sequence[tuple[str, list[ReportLine]]]


class Report(NamedTuple):
    """All that is said of a simulation, in a terminal or on a page."""

    title: str
    summary: Summary
    sections: Sections
    glossary: Mapping[str, str]
    """The meanings of terms. Only those that the table has are shown."""
    caution: str = ""
    """Ends the summary."""

    @property
    def findings(self) -> list[Finding]:
        """The summary is about Berth, with the last `--config`, or else about the first model."""
        real = [at for at, each in enumerate(self.summary["schedulers"]) if not each["model"]]
        lines = (line for _, own in self.sections for line in own)
        found = findings(heads(self.summary), max(real, default=0), lines)
        return [*found, Finding(self.caution)] if self.caution else found

    @property
    def terms(self) -> dict[str, str]:
        titles = (name for name, _ in self.sections)
        labels = (line.label for _, own in self.sections for line in own)
        shown = "\n".join((*heads(self.summary), *titles, *labels)).lower()
        return {term: words for term, words in self.glossary.items() if term.lower() in shown}


def heads(summary: Summary) -> list[str]:
    return [each["name"] + (" (model)" if each["model"] else "") for each in summary["schedulers"]]


def notes(summary: Summary) -> list[str]:
    return list(dict.fromkeys(note for each in summary["schedulers"] for note in each["notes"]))


def without_empty_lines(sections: Iterable[tuple[str, list[ReportLine]]]) -> Sections:
    return [
        (name, shown)
        for name, lines in sections
        if (shown := [line for line in lines if set(line.cells) != {"-"}])
    ]


def show(console: Console, report: Report) -> None:
    summary = report.summary
    # A word to a line keeps five columns within a terminal of 80.
    words = (Text(printable(head).replace(" ", "\n")) for head in heads(summary))
    columns = (Column(head, justify="right", overflow="fold") for head in words)
    table = Table(Column(no_wrap=True), *columns, box=None, padding=(0, 0, 0, 1), pad_edge=False)
    table.title = report.title
    for name, lines in report.sections:
        table.add_row(Text(name, style="underline"))
        for line in lines:
            marked = (
                Text(*(f"*{c}", "bold") if b else (c,))
                for c, b in zip(line.cells, line.best, strict=True)
            )
            table.add_row(Text(f"  {printable(line.label)}"), *marked)
    console.print(table)
    console.print(f"\n* Best. {CAVEAT}")
    show_terms_and_findings(console, report.terms, report.findings)
    for note in notes(summary):
        console.print(printable(note), style="yellow")


def show_terms_and_findings(
    console: Console, terms: Mapping[str, str], found: Sequence[Finding]
) -> None:
    """The summary is last, where it stays on the screen."""

    def indented(words: str, indent: int) -> None:
        console.print(Padding(Text(printable(words)), (0, 0, 0, indent), expand=False))

    console.print("\nTerms", style="bold")
    for term, meaning in terms.items():
        indented(f"{term}: {meaning}", 2)
    console.print("\nSummary", style="bold")
    for sentence, figures in found:
        indented(sentence, 2)
        for each in figures:
            indented(f"- {each}", 4)

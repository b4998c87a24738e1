"""The figures of a day, as JSON and as the rows of a table."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from app.simulate.day.recorder import PLOT_SECONDS
from app.simulate.day.scenario import Scenario
from app.terminal import printable

Summary = dict[str, Any]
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


def _times(kind: str) -> tuple[Measure, ...]:
    return (
        Measure(f"{kind}Finished", "Jobs finished", 0, 1),
        Measure(f"{kind}WaitMinutes", "Mean wait, minutes"),
        Measure(f"{kind}WaitP95Minutes", "95th percentile wait"),
        Measure(f"{kind}CompletionMinutes", "Mean completion, minutes"),
    )


_SECTIONS = {
    "Utilisation": (
        Measure("gpuPercent", "GPUs at work, %", best=1),
        Measure("cpuPercent", "CPU in use, %", best=1),
    ),
    "Service-level violations": (
        Measure("webViolationPercent", "Web, % of minutes", 2),
        Measure("inferenceViolationPercent", "Inference, % of minutes", 2),
        Measure("realtimeLatePercent", "Real-time jobs late, %", 2),
    ),
    "Training": _times("training"),
    "Batch analytics": _times("batch"),
    "Fairness": (
        Measure("fairness", "Jain's index of Queues", 3, 1),
        Measure("quotaDeniedPercent", "GPU quota denied, %"),
    ),
    "Evictions": (
        Measure("evictions", "Pods", 0),
        Measure("lostGpuHours", "GPU-hours lost"),
        Measure("lostCoreHours", "Core-hours lost", 0),
    ),
    "Placement": (
        Measure("linkedPercent", "GPU sets on NVLink, %", best=1),
        Measure("localPercent", "Pods on their data, %", best=1),
    ),
}
_OF_QUEUES = {
    "GPU-hours by Queue": Measure("gpuHours", "", 0, 0),
    "Mean wait by Queue, minutes": Measure("waitMinutes", ""),
}


def summary(scenario: Scenario, results: list[dict[str, Any]]) -> Summary:
    return {
        "seed": scenario.seed,
        "hours": scenario.hours,
        "nodes": results[0]["nodes"],
        "gpus": results[0]["gpus"],
        "assumptions": scenario.assumptions.model_dump(by_alias=True),
        "timelineSeconds": PLOT_SECONDS,
        "schedulers": [{k: n for k, n in r.items() if k not in ("nodes", "gpus")} for r in results],
    }


def title(summary: Summary) -> str:
    return "{hours} h on {nodes:,} nodes with {gpus:,} GPUs, seed {seed}".format(**summary)


def heads(summary: Summary) -> list[str]:
    return [each["name"] + (" (model)" if each["model"] else "") for each in summary["schedulers"]]


def notes(summary: Summary) -> list[str]:
    return list(dict.fromkeys(note for each in summary["schedulers"] for note in each["notes"]))


def sections(summary: Summary) -> Iterator[tuple[str, list[ReportLine]]]:
    """Yield the table's sections, without the rows that concern no job of the day."""
    results = summary["schedulers"]
    found = {
        name: [_line(m.label, m, [each["measures"] for each in results]) for m in measures]
        for name, measures in _SECTIONS.items()
    }
    for name, measure in _OF_QUEUES.items():
        found[name] = [
            _line(queue, measure, [each["queues"][queue] for each in results])
            for queue in results[0]["queues"]
            if queue and any(each["queues"][queue][measure.key] for each in results)
        ]
    for name, lines in found.items():
        if shown := [line for line in lines if set(line.cells) != {"-"}]:
            yield name, shown


def show(console: Console, summary: Summary) -> None:
    # A word to a line keeps five columns within a terminal of 80.
    words = (Text(printable(head).replace(" ", "\n")) for head in heads(summary))
    columns = (Column(head, justify="right", overflow="fold") for head in words)
    table = Table(Column(no_wrap=True), *columns, box=None, padding=(0, 0, 0, 1), pad_edge=False)
    table.title = title(summary)
    for name, lines in sections(summary):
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


def _line(label: str, measure: Measure, figures: list[dict[str, Any]]) -> ReportLine:
    values = [each[measure.key] for each in figures]
    ranks = [None if n is None else round(n, measure.digits) * measure.best for n in values]
    top = max((each for each in ranks if each is not None), default=None)
    best = [each == top and len(set(ranks)) > 1 and measure.best != 0 for each in ranks]
    return ReportLine(
        label, ["-" if n is None else f"{n:,.{measure.digits}f}" for n in values], best
    )

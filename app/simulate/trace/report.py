"""The figures of a trace as the rows of a table and as plots, and its schedule as CSV."""

from collections.abc import Iterator, Sequence

from app.dialects.decoding.values import dig
from app.files import csv_text
from app.simulate import page
from app.simulate.tables import (
    Measure,
    ReportLine,
    Sections,
    Summary,
    report_line,
    without_empty_lines,
)
from app.simulate.trace.figures import LARGE_GPUS
from app.simulate.trace.jobs import Run, TraceJob
from extender.diagnosis.messages.words import plural

_GROUPS_SHOWN = 12
_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))
_STATISTICS = {"meanSeconds": "Mean", "p95Seconds": "95th percentile", "longestSeconds": "Longest"}
_WORK = (
    Measure("finished", "Jobs finished", 0, 1),
    Measure("utilisationPercent", "GPUs at useful work, %", best=1),
    Measure("evictions", "Jobs evicted", 0),
    Measure("lostGpuHours", "GPU-hours lost"),
)
_ESTIMATES = (
    Measure("estimates.jobs", "Jobs asked about", 0, 0),
    Measure("estimates.cannotTell", "Berth could not tell", 0, 0),
    Measure("estimates.heldPercent", "Of the others, the range held, %", 1, 0),
    Measure("estimates.errorSeconds", "Mean error of its middle", 2, 0),
    Measure("estimates.baselineErrorSeconds", "Mean error of recent waits' mean", 2, 0),
    Measure("estimates.medianWidthSeconds", "Median width", 2, 0),
    Measure("estimates.medianWaitSeconds", "Median wait", 2, 0),
)
_GROUPINGS = {"waitBySize": "GPUs", "waitByUser": "user", "waitByQueue": "Queue"}
_PLOTS = {
    "gpuPercent": "GPUs at work, %",
    "waitingJobs": "Jobs waiting",
    "waitingGpus": "GPUs waited for",
}


def title(summary: Summary) -> str:
    sizes = ((summary[f"{noun.lower()}s"], noun) for noun in ("job", "node", "GPU"))
    return "{} on {} with {}".format(*(f"{n:,} {plural(noun, n)}" for n, noun in sizes))


def sections(summary: Summary) -> Sections:
    return without_empty_lines(_sections(summary))


def html_page(summary: Summary) -> str:
    seconds = summary["seconds"]
    unit, size = (
        ("d", 86400) if seconds > 3 * 86400 else ("h", 3600) if seconds > 7200 else ("s", 1)
    )
    footer = "Work that an eviction lost counts as waiting."
    axis = page.TimeAxis(seconds / size, unit)
    return page.page(title(summary), summary, sections(summary), _PLOTS, axis, footer)


def schedule(jobs: Sequence[TraceJob], runs: Sequence[list[Run]]) -> str:
    """Return CSV with a row for each time that a job ran, in the order of their starts."""
    rows = [
        (job.name, _plain(run.start), _plain(run.end), "|".join(run.nodes))
        for job, own in zip(jobs, runs, strict=True)
        for run in own
    ]
    return csv_text([("job", "start", "end", "nodes"), *sorted(rows, key=lambda row: row[1])])


def _sections(summary: Summary) -> Iterator[tuple[str, list[ReportLine]]]:
    results = summary["schedulers"]
    least = min(each["wait"]["meanSeconds"] or 0 for each in results)
    # Leaving out a large job shortens the others' waits, so no figure is then marked as best.
    is_same_work = len({each["finished"] for each in results}) == 1
    unit, size = next((each for each in _UNITS if least >= each[1]), _UNITS[-1])

    def line(measure: Measure, found: Sequence[object] = results) -> ReportLine:
        scale = size if measure.key.endswith("Seconds") else 1
        values = (dig(each, measure.key) for each in found)
        if not is_same_work and measure.key != "finished":
            measure = measure._replace(best=0)
        return report_line(measure.label, measure, [n and n / scale for n in values])

    def times(key: str) -> list[ReportLine]:
        return [line(Measure(f"{key}.{name}", label)) for name, label in _STATISTICS.items()]

    yield f"Wait, {unit}", times("wait")
    yield f"Wait above {LARGE_GPUS} GPUs, {unit}", times("largeJobsWait")
    yield f"Completion, {unit}", times("completion")
    yield "Work", [line(each) for each in _WORK]
    for key, noun in _GROUPINGS.items():
        sizes = {name: group["jobs"] for each in results for name, group in each[key].items()}
        shown = sorted(sizes, key=lambda name: -sizes[name])[:_GROUPS_SHOWN]
        part = f" (the busiest {len(shown)} of {len(sizes):,})" if len(shown) < len(sizes) else ""
        lines = [
            line(Measure("meanSeconds", name[:40]), [each[key].get(name) for each in results])
            for name in (sizes if key == "waitBySize" else sorted(shown))
        ]
        yield f"Mean wait by {noun}, {unit}{part}", lines
    yield f"Start estimates, {unit}", [line(each) for each in _ESTIMATES]


def _plain(seconds: float) -> float:
    return int(seconds) if float(seconds).is_integer() else round(seconds, 6)

"""The figures of a trace as the rows of a table and as plots, and its schedule as CSV."""

from collections.abc import Iterator, Sequence

from app.dialects.decoding.values import dig
from app.files import csv_text
from app.simulate import page
from app.simulate.measures import Measure, ReportLine
from app.simulate.tables import Report, Summary, without_empty_lines
from app.simulate.trace.figures import LARGE_GPUS
from app.simulate.trace.jobs import Run, TraceJob
from extender.diagnosis.messages.words import plural

_GROUPS_SHOWN = 12
_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))
_STATISTICS = {"meanSeconds": "Mean", "p95Seconds": "95th percentile", "longestSeconds": "Longest"}
_WORK = (
    Measure("finished", "Jobs finished", 0, 1, "jobs finished"),
    Measure("utilisationPercent", "GPUs at useful work, %", 1, 1, "GPUs at useful work", "%"),
    Measure("evictions", "Jobs evicted", 0, phrase="jobs evicted"),
    Measure("lostGpuHours", "GPU-hours lost", phrase="GPU-hours lost to evictions"),
)
_ESTIMATES = (
    Measure("estimates.jobs", "Jobs asked about", 0, 0),
    Measure("estimates.cannotTell", "Berth could not tell", 0, 0),
    Measure("estimates.heldPercent", "Started within the range, %", 1, 0),
    Measure("estimates.errorSeconds", "Mean error of the likely time", 2, 0),
    Measure("estimates.baselineErrorSeconds", "Mean error of a naive guess", 2, 0),
    Measure("estimates.medianWidthSeconds", "Median width of the range", 2, 0),
    Measure("estimates.medianWaitSeconds", "Median wait", 2, 0),
)
_GROUPINGS = {"waitBySize": "size in GPUs", "waitByUser": "user", "waitByQueue": "Queue"}
_GLOSSARY = {
    "First fit": "starts every job that fits, oldest first, and reserves nothing.",
    "Strict FIFO": "starts jobs in the order of submission, and stops at one that does not fit.",
    "EASY backfill": "reserves nodes for the oldest job, and starts others that cannot delay it.",
    "Wait": "from submission to the start of the run that finished, so it includes lost work.",
    "95th percentile": "the time that 19 of 20 jobs did not exceed.",
    "Completion": "from submission to end.",
    "GPUs at useful work": "the finished jobs' GPU time, as a part of the cluster's until the last"
    " one ended.",
    "GPU-hours lost": "the work of evicted jobs, which start again from their beginning.",
    "Start estimates": "the range and the likely time that Berth gave when a job was submitted.",
    "Naive guess": "the mean wait of the last jobs that had waited.",
}
_NOT_THE_SAME_WORK = "Times are not compared, as the schedulers finished different numbers of jobs."
_PLOTS = {
    "gpuPercent": "GPUs at work, %",
    "waitingJobs": "Jobs waiting",
    "waitingGpus": "GPUs waited for",
}


def report_of(summary: Summary) -> Report:
    sizes = ((summary[f"{noun.lower()}s"], noun) for noun in ("job", "node", "GPU"))
    title = "{} on {} with {}".format(*(f"{n:,} {plural(noun, n)}" for n, noun in sizes))
    caution = "" if _is_same_work(summary) else _NOT_THE_SAME_WORK
    return Report(title, summary, without_empty_lines(_sections(summary)), _GLOSSARY, caution)


def html_page(summary: Summary) -> str:
    seconds = summary["seconds"]
    unit, size = (
        ("d", 86400) if seconds > 3 * 86400 else ("h", 3600) if seconds > 7200 else ("s", 1)
    )
    return page.page(report_of(summary), _PLOTS, page.TimeAxis(seconds / size, unit))


def schedule(jobs: Sequence[TraceJob], runs: Sequence[list[Run]]) -> str:
    """Return CSV with a row for each time that a job ran, in the order of their starts."""
    rows = [
        (job.name, _plain(run.start), _plain(run.end), "|".join(run.nodes))
        for job, own in zip(jobs, runs, strict=True)
        for run in own
    ]
    return csv_text([("job", "start", "end", "nodes"), *sorted(rows, key=lambda row: row[1])])


def _is_same_work(summary: Summary) -> bool:
    """Leaving out a large job shortens the others' waits, so no figure is then marked as best."""
    return len({each["finished"] for each in summary["schedulers"]}) == 1


def _sections(summary: Summary) -> Iterator[tuple[str, list[ReportLine]]]:
    results = summary["schedulers"]
    least = min(each["wait"]["meanSeconds"] or 0 for each in results)
    unit, size = next((each for each in _UNITS if least >= each[1]), _UNITS[-1])

    def line(measure: Measure, found: Sequence[object] = results) -> ReportLine:
        scale = size if measure.key.endswith("Seconds") else 1
        values = (dig(each, measure.key) for each in found)
        if not _is_same_work(summary) and measure.key != "finished":
            measure = measure._replace(best=0)
        return ReportLine(measure.label, measure, [n and n / scale for n in values])

    def times(key: str, noun: str) -> list[ReportLine]:
        return [
            line(Measure(f"{key}.{name}", label, phrase=f"{label.lower()} {noun}", unit=f" {unit}"))
            for name, label in _STATISTICS.items()
        ]

    yield f"Wait, {unit}", times("wait", "wait")
    yield (
        f"Wait of jobs above {LARGE_GPUS} GPUs, {unit}",
        times("largeJobsWait", f"wait of jobs above {LARGE_GPUS} GPUs"),
    )
    yield f"Completion, {unit}", times("completion", "completion time")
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

"""The figures of a day, as JSON, as the rows of a table and as plots."""

from typing import Any

from app.simulate import page
from app.simulate.day.recorder import PLOT_SECONDS
from app.simulate.day.scenario import Scenario
from app.simulate.tables import (
    Measure,
    ReportLine,
    Sections,
    Summary,
    report_line,
    without_empty_lines,
)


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
_PLOTS = {
    "gpuPercent": "GPUs at work, %",
    "cpuPercent": "CPU in use, %",
    "waitingJobs": "Jobs and replicas waiting",
    "violationPercent": "Service replicas in violation, %",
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


def sections(summary: Summary) -> Sections:
    """Return the table's sections, without the rows that concern no job of the day."""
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
    return without_empty_lines(found.items())


def html_page(summary: Summary) -> str:
    assumed = ", ".join(f"{key} {value:g}" for key, value in summary["assumptions"].items())
    axis = page.TimeAxis(summary["hours"], "h")
    return page.page(
        title(summary), summary, sections(summary), _PLOTS, axis, f"Assumed: {assumed}."
    )


def _line(label: str, measure: Measure, figures: list[dict[str, Any]]) -> ReportLine:
    return report_line(label, measure, [each[measure.key] for each in figures])

"""The figures of a day, as JSON, as the rows of a table and as plots."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from app.simulate import page
from app.simulate.day.recorder import PLOT_SECONDS
from app.simulate.day.scenario import Scenario
from app.simulate.measures import Measure, ReportLine
from app.simulate.tables import Report, Summary, without_empty_lines


def _times(kind: str) -> tuple[Measure, ...]:
    def minutes(key: str, label: str, phrase: str) -> Measure:
        return Measure(f"{kind}{key}Minutes", label, phrase=f"{phrase} of {kind} jobs", unit=" min")

    return (
        Measure(f"{kind}Finished", "Jobs finished", 0, 1, f"{kind} jobs finished"),
        minutes("Wait", "Mean wait, minutes", "mean wait"),
        minutes("WaitP95", "95th percentile wait", "95th percentile wait"),
        minutes("Completion", "Mean completion, minutes", "mean completion time"),
    )


def _percent(key: str, label: str, phrase: str, best: int = -1, digits: int = 1) -> Measure:
    return Measure(f"{key}Percent", f"{label}, %", digits, best, phrase, "%")


_SECTIONS = {
    "Utilisation": (
        _percent("gpu", "GPUs at work", "GPUs at work", 1),
        _percent("cpu", "CPU in use", "CPU in use", 1),
    ),
    "Services in trouble": (
        _percent("webViolation", "Web degraded", "time that web replicas were degraded", digits=2),
        _percent(
            "inferenceViolation",
            "Inference down",
            "time that inference replicas were down",
            digits=2,
        ),
        _percent("realtimeLate", "Real-time jobs late", "real-time jobs that were late", digits=2),
    ),
    "Training": _times("training"),
    "Batch analytics": _times("batch"),
    "Fairness": (
        Measure("fairness", "Evenness, 0 to 1", 3, 1, "evenness among Queues"),
        _percent("quotaDenied", "GPU quota denied", "GPU quota denied"),
    ),
    "Evictions": (
        Measure("evictions", "Pods evicted", 0, phrase="pods evicted"),
        Measure("lostGpuHours", "GPU-hours lost", phrase="GPU-hours lost to evictions"),
        Measure("lostCoreHours", "Core-hours lost", 0, phrase="core-hours lost to evictions"),
    ),
    "Placement": (
        _percent("linked", "Pods on NVLink", "multi-GPU pods on NVLink", 1),
        _percent("local", "Pods on their data", "pods on the node with their data", 1),
    ),
}
_GLOSSARY = {
    "Default scheduler": "kube-scheduler as it ships. It spreads pods, and knows no gangs.",
    "kube-batch": "a scheduler with gangs and weighted Queues, but no quotas.",
    "Tuned": "kube-batch set to pack GPU pods, and to prefer nodes with a pod's data.",
    "Koordinator": "a scheduler with gangs, which lends services' idle CPU to batch jobs.",
    "GPUs at work": "the GPUs of jobs whose pods all run, as a part of all GPUs.",
    "CPU in use": "real use, and not requests.",
    "Web degraded": "the time that replicas had no node, or one with over {overloadPercent:g}% of"
    " its CPU in use.",
    "Inference down": "the time that replicas had no node.",
    "Real-time jobs late": "those that waited over {realtimeWaitSeconds:g} s.",
    "Jobs finished": "within the simulated time. Jobs from a snapshot are assumed to run for"
    " {savedJobMinutes:g} minutes on average.",
    "Wait": "all the time in which a job did not run. A gang that is partly started for"
    " {gangTimeoutMinutes:g} minutes gives up its nodes, and waits again.",
    "95th percentile": "19 of 20 jobs waited no longer than so many minutes.",
    "Completion": "from arrival to end. Only finished jobs count, so read it beside their number.",
    "Evenness": "Jain's index of the part of its demand that each Queue got. 1 is even.",
    "GPU quota denied": "the part of their demand within quota that Queues did not get.",
    "Hours lost": "the work since an evicted job's last checkpoint.",
    "Pods on NVLink": "multi-GPU pods whose GPUs NVLink connects. Other jobs are assumed to take"
    " {unlinkedSlowdown:g} times as long.",
    "Pods on their data": "those on a node that has their data. Other jobs are assumed to take"
    " {remoteSlowdown:g} times as long.",
}
_PLOTS = {
    "gpuPercent": "GPUs at work, %",
    "cpuPercent": "CPU in use, %",
    "waitingJobs": "Jobs and replicas waiting",
    "violationPercent": "Service replicas degraded or down, %",
}
_OF_QUEUES = {
    "GPU-hours by Queue": Measure("gpuHours", "", 0, 0),
    "Mean wait by Queue, minutes": Measure("waitMinutes", ""),
}


def summary(scenario: Scenario, *days: list[dict[str, Any]]) -> Summary:
    """Return the figures of a day, or the means of several. Each day has a result per scheduler."""
    results = [
        _mean([each | {"notes": None} for each in own])
        | {"notes": list(dict.fromkeys(note for each in own for note in each["notes"]))}
        for own in zip(*days, strict=True)
    ]
    return {
        "seed": scenario.seed,
        "seeds": len(days),
        "hours": scenario.hours,
        "nodes": results[0]["nodes"],
        "gpus": results[0]["gpus"],
        "assumptions": scenario.assumptions.model_dump(by_alias=True),
        "timelineSeconds": PLOT_SECONDS,
        "schedulers": [{k: n for k, n in r.items() if k not in ("nodes", "gpus")} for r in results],
    }


def report_of(summary: Summary) -> Report:
    """Word the figures, without the rows that concern no job of the day."""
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
    title = "{hours} h on {nodes:,} nodes with {gpus:,} GPUs, seed {seed}".format(**summary)
    if (more := summary["seeds"] - 1) > 0:
        title = title.replace("seed", "mean of seeds") + f" to {summary['seed'] + more}"
    glossary = {term: words.format(**summary["assumptions"]) for term, words in _GLOSSARY.items()}
    return Report(title, summary, without_empty_lines(found.items()), glossary)


def html_page(summary: Summary) -> str:
    plots = {key: words for key, words in _PLOTS.items() if summary["gpus"] or key != "gpuPercent"}
    return page.page(report_of(summary), plots, page.TimeAxis(summary["hours"], "h"))


def _mean(days: Sequence[Any]) -> Any:
    """Average each figure over the days that have it."""
    given = [each for each in days if each is not None]
    if all(each == given[0] for each in given):
        return given[0] if given else None
    if isinstance(given[0], dict):
        keys = dict.fromkeys(key for each in given for key in each)
        return {key: _mean([each.get(key) for each in given]) for key in keys}
    if isinstance(given[0], list):
        return [_mean(each) for each in zip(*given, strict=True)]
    return round(fmean(given), 3)


def _line(label: str, measure: Measure, figures: list[dict[str, Any]]) -> ReportLine:
    return ReportLine(label, measure, [each[measure.key] for each in figures])

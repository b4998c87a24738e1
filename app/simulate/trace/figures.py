"""The figures of one replay: waits, completion times, utilisation and lost work.

A job's *wait* is all the time until it finished that it did not spend on its last run. So work that
an eviction lost counts as waiting.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.simulate.trace.jobs import Run, TraceJob

LARGE_GPUS = 8
TIMELINE_POINTS = 120

_SIZES = {"1": 1, "2 to 4": 4, "5 to 8": 8, "9 to 32": 32, "over 32": math.inf}

_Floats = NDArray[np.float64]


def figures_of(jobs: Sequence[TraceJob], runs: Sequence[list[Run]], gpus: int) -> dict[str, Any]:
    done = [(job, own[-1]) for job, own in zip(jobs, runs, strict=True) if has_finished(own)]
    waits = [(job, run.start - job.submit) for job, run in done]
    every = [(job, run) for job, own in zip(jobs, runs, strict=True) for run in own]
    lost = [job.gpus * (run.end - run.start) for job, run in every if run.is_evicted]
    span = max((run.end for _, run in done), default=jobs[0].submit) - jobs[0].submit
    work = sum(job.gpus * job.duration for job, _ in done)
    return {
        "finished": len(done),
        "wait": _statistics([seconds for _, seconds in waits]),
        "largeJobsWait": _statistics([seconds for job, seconds in waits if job.gpus > LARGE_GPUS]),
        "completion": _statistics([run.end - job.submit for job, run in done]),
        "makespanSeconds": round(span, 3),
        "utilisationPercent": round(100 * work / gpus / span, 2) if span else None,
        "evictions": len(lost),
        "lostGpuHours": round(sum(lost) / 3600, 3),
        "waitBySize": _grouped(sorted(waits, key=lambda each: each[0].gpus), _size_of),
        "waitByUser": _grouped(waits, lambda job: job.user),
        "waitByQueue": _grouped(waits, lambda job: job.queue),
    }


def has_finished(runs: Sequence[Run]) -> bool:
    return bool(runs) and not runs[-1].is_evicted and runs[-1].end < math.inf


def timeline_of(
    jobs: Sequence[TraceJob], runs: Sequence[list[Run]], gpus: int, seconds: float
) -> dict[str, list[float]]:
    """Return means over equal parts of the first so many seconds."""
    edges = jobs[0].submit + np.linspace(0, seconds, TIMELINE_POINTS + 1)
    pairs = list(zip(jobs, runs, strict=True))
    running = [(run.start, run.end, job.gpus) for job, own in pairs for run in own]
    waiting = [
        (job.submit, own[-1].start if has_finished(own) else math.inf, job.gpus)
        for job, own in pairs
    ]
    series = {
        "gpuPercent": _mean_of(running, edges) * 100 / gpus,
        "waitingJobs": _mean_of([(start, end, 1) for start, end, _ in waiting], edges),
        "waitingGpus": _mean_of(waiting, edges),
    }
    return {key: values.round(2).tolist() for key, values in series.items()}


def _mean_of(spans: Sequence[tuple[float, float, int]], edges: _Floats) -> _Floats:
    """Return, between each two edges, the mean of the summed weights of the spans that last."""
    starts, ends, weights = np.array(spans, np.float64).reshape(-1, 3).T
    so_far = [(weights * (np.minimum(ends, at) - starts).clip(0)).sum() for at in edges]
    return np.asarray(np.diff(so_far) / np.diff(edges))


def _statistics(seconds: Sequence[float]) -> dict[str, float | None]:
    keys = ("meanSeconds", "p95Seconds", "longestSeconds")
    if not seconds:
        return {"jobs": 0} | dict.fromkeys(keys)
    values = (float(np.mean(seconds)), float(np.percentile(seconds, 95)), max(seconds))
    rounded: dict[str, float | None] = {
        key: round(each, 3) for key, each in zip(keys, values, strict=True)
    }
    return {"jobs": len(seconds)} | rounded


def _size_of(job: TraceJob) -> str:
    return next(label for label, most in _SIZES.items() if job.gpus <= most)


def _grouped(
    waits: Sequence[tuple[TraceJob, float]], key_of: Callable[[TraceJob], str]
) -> dict[str, dict[str, float | None]]:
    groups = defaultdict[str, list[float]](list)
    for job, seconds in waits:
        groups[key_of(job)].append(seconds)
    return {key: _statistics(each) for key, each in groups.items() if key}

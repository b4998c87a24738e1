"""Take the same measures of a day, whichever scheduler ran it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from app.simulate.day.cluster import JobRun, SimulatedCluster
from app.simulate.day.scenario import JobKind
from app.simulate.day.script import STEP_SECONDS, SimulatedJob
from extender.index.node_load import expected_use
from extender.model.resources import GPU, MILLI

PLOT_SECONDS = 600
_HOURS_PER_STEP = STEP_SECONDS / 3600


class Recorder:
    """The figures of one day, sampled at each step.

    Sizes are those that the jobs need, so a GPU that is taken whole for a share counts less.
    """

    def __init__(self, cluster: SimulatedCluster, jobs: Iterable[SimulatedJob]) -> None:
        self._cluster = cluster
        self._sorts = {job.name: _sort_of(job) for job in jobs}
        nodes = cluster.script.nodes
        self._gpus = (
            sum(
                n.allocatable.get(name, 0) * each
                for n in nodes
                for name, each in n.kind.milli_by_resource
            )
            / MILLI
        )
        self._cores = cluster.usage.size[:, 0].sum() / MILLI
        self._series: dict[str, list[float]] = defaultdict(list)
        self._totals: Counter[object] = Counter()

    def sample(self) -> None:
        cluster, now = self._cluster, defaultdict[object, float](float)
        use = cluster.usage.total(cluster.now)[:, 0]
        hot = use > cluster.usage.size[:, 0] * cluster.assumptions.overload_percent / 100
        crowded = {
            uid for row in np.flatnonzero(hot).tolist() for uid in cluster.machines.pods[row]
        }
        alike = Counter(
            (self._sorts[run.job.name], run.speed > 0, crowded.isdisjoint(run.placed))
            for run in cluster.present
        )
        for ((kind, queue, gpus, cores), runs, has_room), number in alike.items():
            size = max(gpus / max(self._gpus, 1), cores / self._cores)
            for state in ("wanted", "had") if runs else ("wanted",):
                now[state, "gpus"] += number * gpus
                now[state, "gpus", queue] += number * gpus
                now[state, "size", queue] += number * size
            now["replicas", kind] += number
            if not runs:
                now["waiting"] += number
            if not runs or (kind is JobKind.WEB and not has_room):
                now["violations", kind] += number
        for name, terms in cluster.script.queues.items():
            owed = min(terms.quota.get(GPU, 0) / MILLI, now["wanted", "gpus", name])
            now["owed"] += owed
            now["denied"] += max(owed - now["had", "gpus", name], 0)
        self._totals.update(now)
        services = (JobKind.WEB, JobKind.INFERENCE)
        violations, replicas = (
            sum(now[key, kind] for kind in services) for key in ("violations", "replicas")
        )
        self._series["gpuPercent"].append(_percent(now["had", "gpus"], self._gpus) or 0)
        self._series["cpuPercent"].append(100 * use.sum() / MILLI / self._cores)
        self._series["waitingJobs"].append(now["waiting"])
        self._series["violationPercent"].append(_percent(violations, replicas) or 0)

    def results(self) -> dict[str, Any]:
        runs = self._cluster.runs
        steps = PLOT_SECONDS // STEP_SECONDS
        by_queue, by_workload = defaultdict(list), defaultdict(list)
        for run in runs:
            by_queue[run.job.queue].append(run)
            by_workload[run.job.workload].append(run)
        return {
            "measures": _rounded(self._measures(runs, list(by_queue))),
            "queues": {
                name: _rounded(
                    {"gpuHours": self._totals["had", "gpus", name] * _HOURS_PER_STEP} | _times(own)
                )
                for name, own in sorted(by_queue.items())
            },
            "workloads": {name: _rounded(_times(own)) for name, own in sorted(by_workload.items())},
            "timeline": {
                name: np.reshape(values, (-1, steps)).mean(axis=1).round(2).tolist()
                for name, values in self._series.items()
            },
        }

    def _measures(self, runs: Sequence[JobRun], queues: Sequence[str]) -> dict[str, float | None]:
        totals, limit = self._totals, self._cluster.assumptions.realtime_wait_seconds
        of = {kind: [run for run in runs if run.job.kind is kind] for kind in JobKind}
        lost = sum(
            (np.multiply(self._sorts[r.job.name][2:], r.lost / 3600) for r in runs), np.zeros(2)
        )
        served = [
            totals["had", "size", name] / wanted
            for name in queues
            if (wanted := totals["wanted", "size", name])
        ]
        found = {
            "gpuPercent": fmean(self._series["gpuPercent"]) if self._gpus else None,
            "cpuPercent": fmean(self._series["cpuPercent"]),
            "realtimeLatePercent": _share([run.waited > limit for run in of[JobKind.REALTIME]]),
            "fairness": _jain(served),
            "quotaDeniedPercent": _percent(totals["denied"], totals["owed"]),
            "evictions": sum(run.evictions for run in runs),
            "lostGpuHours": lost[0],
            "lostCoreHours": lost[1],
            "linkedPercent": _share([each for run in runs for each in run.linked]),
            "localPercent": _share([each for run in runs for each in run.local]),
        }
        for kind in (JobKind.WEB, JobKind.INFERENCE):
            found[f"{kind}ViolationPercent"] = _percent(
                totals["violations", kind], totals["replicas", kind]
            )
        for kind in (JobKind.TRAINING, JobKind.BATCH):
            found |= {kind + key[0].upper() + key[1:]: n for key, n in _times(of[kind]).items()}
        return found


def _sort_of(job: SimulatedJob) -> tuple[JobKind, str, float, float]:
    """Return a job's kind, queue, GPUs and cores."""
    demands = [pod.shape for pod in job.pods]
    cpu = sum(int(expected_use(each)[0]) for each in demands)
    return job.kind, job.queue, sum(each.milli for each in demands) / MILLI, cpu / MILLI


def _times(runs: Sequence[JobRun]) -> dict[str, float | None]:
    """Return the waits and completion times of jobs, leaving out services.

    A job that still waits at the end counts with its wait so far.
    """
    jobs = [run for run in runs if not run.job.kind.is_service]
    waits = [run.waited / 60 for run in jobs]
    spans = [(run.ended_at - run.job.arrives) / 60 for run in jobs if run.ended_at is not None]
    return {
        "jobs": len(jobs) or None,
        "finished": len(spans) if jobs else None,
        "waitMinutes": fmean(waits) if waits else None,
        "waitP95Minutes": float(np.percentile(waits, 95)) if waits else None,
        "completionMinutes": fmean(spans) if spans else None,
    }


def _jain(values: Sequence[float]) -> float | None:
    if len(values) < 2 or not any(values):
        return None
    return sum(values) ** 2 / len(values) / sum(each**2 for each in values)


def _share(outcomes: Sequence[bool]) -> float | None:
    return _percent(sum(outcomes), len(outcomes))


def _percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None


def _rounded(figures: dict[str, float | None]) -> dict[str, float | None]:
    return {
        key: n if n is None or isinstance(n, int) else round(float(n), 3)
        for key, n in figures.items()
    }

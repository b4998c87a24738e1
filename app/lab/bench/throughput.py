"""Runs behind the real kube-scheduler, with Berth and with kube-scheduler alone."""

import time
from collections.abc import Callable

from app.lab.bench.schedulers import ALONE, BERTH, bound_times, scheduling
from app.lab.builders import pod_manifest
from app.lab.control_plane import Lab

_GPUS_IN_TURN = (1, 2, 1, 4)
_WARM_UP_SHARE = 0.1

Run = Callable[[Lab, str, int], float]


def take_turns(
    lab: Lab, run: Run, pods: int, repeats: int, announce: Callable[[str], None]
) -> dict[str, list[float]]:
    """Return the figure of each run, by scheduler."""
    figures: dict[str, list[float]] = {ALONE: [], BERTH: []}
    for repeat in range(1, repeats + 1):
        for scheduler, found in figures.items():
            announce(f"Binding {pods} pods with {scheduler}, run {repeat} of {repeats}")
            found.append(run(lab, scheduler, pods))
            lab.cluster.remove_all_pods()
    return figures


def backlog_rate(lab: Lab, scheduler: str, pods: int) -> float:
    """The pods exist before the scheduler starts, so that creating them is not what is timed."""
    lab.cluster.create_all(
        pod_manifest(f"pod-{number}", _GPUS_IN_TURN[number % 4], schedulerName=scheduler)
        for number in range(pods)
    )
    with scheduling(lab, scheduler, wait=False) as events:
        times = bound_times(events, pods)
    first = int(pods * _WARM_UP_SHARE)
    return (pods - 1 - first) / (times[-1] - times[first])


def gang_seconds(lab: Lab, scheduler: str, pods: int) -> float:
    """Time from the first pod's creation to the last one's Binding. Only Berth's are a gang."""
    gang = ("job", pods) if scheduler == BERTH else None
    members = [
        pod_manifest(f"job-{number}", 8, gang=gang, schedulerName=scheduler)
        for number in range(pods)
    ]
    with scheduling(lab, scheduler, wait=True) as events:
        # Once it has bound a pod, the scheduler has seen every node.
        lab.cluster.create(pod_manifest("first", schedulerName=scheduler))
        bound_times(events, 1)
        began = time.perf_counter()
        lab.cluster.create_all(members)
        return bound_times(events, pods)[-1] - began

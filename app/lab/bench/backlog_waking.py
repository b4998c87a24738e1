"""How soon a freed GPU is bound in a full cluster, with a small backlog and with a large one."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from app.lab.bench.full_cluster import FullCluster
from app.lab.bench.schedulers import SchedulerSetup, scheduling
from app.lab.bench.waking import BACK_OFF_SECONDS
from app.lab.bench.watching import bindings, watch_bound_pods
from app.lab.control_plane.processes import LabError, Process

_PATIENCE_SECONDS = 180
_BUDGET_SECONDS, _LEAST_HANDOVERS = 90, 3


class Handovers(NamedTuple):
    """The times from a running pod's deletion to a Binding on its node, with one backlog."""

    pending: int
    gated: int
    seconds: list[float]


def measure_backlog_waking(full: FullCluster, sizes: list[int], repeats: int) -> list[Handovers]:
    """Return the handovers as the backlog grows to each size. All of it passes the webhook."""
    results, pending = [], 0
    with scheduling(full.site, SchedulerSetup.BERTH, wait=True) as running:
        schedulers = list(running.processes.values())
        handovers = _handovers(full, schedulers)
        for size in sizes:
            full.submit([full.new_pod() for _ in range(size - pending)], schedulers)
            if not pending:
                next(handovers)  # The first only fills the caches.
            pending, seconds = size, _take(handovers, repeats)
            results.append(Handovers(size, full.count_gated(), seconds))
    return results


def _take(handovers: Iterator[float], repeats: int) -> list[float]:
    """Return so many times, or fewer if they are slow."""
    seconds, deadline = list[float](), time.monotonic() + _BUDGET_SECONDS
    while len(seconds) < (repeats if time.monotonic() < deadline else _LEAST_HANDOVERS):
        seconds.append(next(handovers))
    return seconds


def _handovers(full: FullCluster, schedulers: list[Process]) -> Iterator[float]:
    """End one running pod after another, and yield each time. Its team submits a new pod."""
    cluster = full.site.lab.cluster
    for node, ending, team in full.running_pods():
        time.sleep(BACK_OFF_SECONDS)
        with ExitStack() as stack:
            events = watch_bound_pods(cluster, stack, seconds=_PATIENCE_SECONDS)
            began = time.perf_counter()
            cluster.call("DELETE", ending, gracePeriodSeconds=0)
            if not any(f'"nodeName":"{node}"' in event for event in bindings(events)):
                raise LabError(f"no pod was bound to a freed GPU in {_PATIENCE_SECONDS} s")
            seconds = time.perf_counter() - began
        full.submit([full.new_pod(team)], schedulers)
        yield seconds
    raise LabError("no running pod is left to end; give more --nodes or fewer --repeats")

"""Pods bound per second behind the real kube-scheduler, beside kube-scheduler alone."""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from app.lab.bench.fleet import mixed_fleet
from app.lab.builders import pod_manifest
from app.lab.cluster import Json
from app.lab.control_plane import STOCK_SCHEDULER, Lab
from app.lab.processes import LOOPBACK, LabError, free_port
from app.registration import scheduler_config
from app.settings import Settings

ALONE, BERTH = "default-scheduler", "berth"

_GPUS_IN_TURN = (1, 2, 1, 4)
_WARM_UP_SHARE = 0.1


def measure_throughput(
    lab: Lab, nodes: int, pods: int, repeats: int, announce: Callable[[str], None]
) -> dict[str, list[float]]:
    """Return the rate of each run, by scheduler. The two take turns on the same cluster."""
    announce(f"Creating {nodes} nodes")
    lab.cluster.create_all(mixed_fleet(nodes))
    rates: dict[str, list[float]] = {ALONE: [], BERTH: []}
    for repeat in range(1, repeats + 1):
        for scheduler, found in rates.items():
            announce(f"Binding {pods} pods with {scheduler}, run {repeat} of {repeats}")
            found.append(_drain_backlog(lab, scheduler, pods))
            lab.cluster.remove_all_pods()
    return rates


def _drain_backlog(lab: Lab, scheduler: str, pods: int) -> float:
    """The pods exist before the scheduler starts, so that creating them is not what is timed."""
    lab.cluster.create_all(
        pod_manifest(f"pod-{number}", _GPUS_IN_TURN[number % 4], schedulerName=scheduler)
        for number in range(pods)
    )
    with ExitStack() as stack:
        config: Json = STOCK_SCHEDULER | {"percentageOfNodesToScore": 100}
        if scheduler == BERTH:
            port = free_port()
            stack.callback(lab.start_berth(port).kill)
            config = scheduler_config(f"http://{LOOPBACK}:{port}", Settings())
        # A watch on bound pods adds each pod once, as it is bound.
        query = {"watch": "true", "fieldSelector": "spec.nodeName!=", "timeoutSeconds": "1800"}
        listed = lab.cluster.call("GET", "/api/v1/pods", limit=1)
        query["resourceVersion"] = listed["metadata"]["resourceVersion"]
        watch = stack.enter_context(lab.cluster.http.stream("GET", "/api/v1/pods", params=query))
        stack.callback(lab.start_scheduler(config, wait=False).kill)
        times = _bound_times(watch.iter_lines(), pods)
    first = int(pods * _WARM_UP_SHARE)
    return (pods - 1 - first) / (times[-1] - times[first])


def _bound_times(events: Iterable[str], pods: int) -> list[float]:
    times = []
    for event in events:
        if event.startswith('{"type":"ADDED"'):
            times.append(time.perf_counter())
            if len(times) == pods:
                return times
    raise LabError(f"only {len(times)} of {pods} pods were bound")

"""Run either scheduler for one measurement, and see when it binds pods."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from app.lab.cluster import Json
from app.lab.control_plane import STOCK_SCHEDULER, Lab
from app.lab.processes import LOOPBACK, LabError, free_port
from app.registration import scheduler_config
from app.settings import Settings

ALONE, BERTH = "default-scheduler", "berth"


@contextmanager
def scheduling(lab: Lab, scheduler: str, *, wait: bool) -> Iterator[Iterator[str]]:
    """Give the events of a watch on bound pods, which adds each pod once, as it is bound."""
    with ExitStack() as stack:
        config: Json = STOCK_SCHEDULER | {"percentageOfNodesToScore": 100}
        if scheduler == BERTH:
            port = free_port()
            stack.callback(lab.start_berth(port).kill)
            config = scheduler_config(f"http://{LOOPBACK}:{port}", Settings())
        listed = lab.cluster.call("GET", "/api/v1/pods", limit=1)
        watch = _watch(lab, stack, listed["metadata"]["resourceVersion"])
        stack.callback(lab.start_scheduler(config, wait=wait).kill)
        yield _resuming(lab, stack, watch)


def _watch(lab: Lab, stack: ExitStack, version: str) -> Iterator[str]:
    query = {"watch": "true", "fieldSelector": "spec.nodeName!=", "timeoutSeconds": "1800"}
    stream = lab.cluster.http.stream(
        "GET", "/api/v1/pods", params=query | {"resourceVersion": version}
    )
    return stack.enter_context(stream).iter_lines()


def _resuming(lab: Lab, stack: ExitStack, watch: Iterator[str]) -> Iterator[str]:
    """The API server ends a watch that falls behind, as this one does while pods are created."""
    while True:
        last = ""
        for last in watch:
            yield last
        if not last.startswith('{"type":"ADDED"'):
            return
        watch = _watch(lab, stack, json.loads(last)["object"]["metadata"]["resourceVersion"])


def bound_times(events: Iterable[str], pods: int) -> list[float]:
    times = []
    for event in events:
        if event.startswith('{"type":"ADDED"'):
            times.append(time.perf_counter())
            if len(times) == pods:
                return times
    raise LabError(f"only {len(times)} of {pods} pods were bound")

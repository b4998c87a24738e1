"""Run either scheduler for one measurement, and see when it binds pods."""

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
        query = {"watch": "true", "fieldSelector": "spec.nodeName!=", "timeoutSeconds": "1800"}
        listed = lab.cluster.call("GET", "/api/v1/pods", limit=1)
        query["resourceVersion"] = listed["metadata"]["resourceVersion"]
        watch = stack.enter_context(lab.cluster.http.stream("GET", "/api/v1/pods", params=query))
        stack.callback(lab.start_scheduler(config, wait=wait).kill)
        yield watch.iter_lines()


def bound_times(events: Iterable[str], pods: int) -> list[float]:
    times = []
    for event in events:
        if event.startswith('{"type":"ADDED"'):
            times.append(time.perf_counter())
            if len(times) == pods:
                return times
    raise LabError(f"only {len(times)} of {pods} pods were bound")

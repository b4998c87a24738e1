"""See when the pods of the default namespace are bound or evicted. Holder pods are elsewhere."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import httpx

from app.lab.control_plane.api_client import Cluster
from app.lab.control_plane.processes import LabError

PODS = "/api/v1/namespaces/default/pods"

_ADDED, _ERROR = '{"type":"ADDED"', '{"type":"ERROR"'


def watch_bound_pods(
    cluster: Cluster, stack: ExitStack, labels: str = "", seconds: float = 1800
) -> Iterator[str]:
    """Return the events from now on, for so long. Each pod is added once, as it is bound."""
    deadline = time.monotonic() + seconds

    def watch(version: str) -> Iterator[str]:
        left = int(deadline - time.monotonic()) + 1
        query = {"watch": "true", "fieldSelector": "spec.nodeName!=", "labelSelector": labels}
        query |= {"resourceVersion": version, "timeoutSeconds": str(left)}
        stream = cluster.http.stream("GET", PODS, params=query, timeout=httpx.Timeout(left + 60))
        return stack.enter_context(stream).iter_lines()

    def resuming(events: Iterator[str]) -> Iterator[str]:
        """The API server ends a watch that falls behind, as one does while pods are created."""
        while True:
            last = ""
            for last in events:
                yield last
            if not last or last.startswith(_ERROR) or time.monotonic() >= deadline:
                return
            events = watch(json.loads(last)["object"]["metadata"]["resourceVersion"])

    return resuming(watch(cluster.call("GET", PODS, limit=1)["metadata"]["resourceVersion"]))


def bindings(events: Iterable[str]) -> Iterator[str]:
    return (event for event in events if event.startswith(_ADDED))


def bound_times(events: Iterable[str], pods: int) -> list[float]:
    times = []
    for _ in bindings(events):
        times.append(time.perf_counter())
        if len(times) == pods:
            return times
    raise LabError(f"only {len(times)} of {pods} pods were bound")

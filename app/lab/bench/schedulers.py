"""Run a scheduler for one measurement, and see when it binds pods."""

import json
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from typing import NamedTuple

from app.lab.bench.features import SETTINGS
from app.lab.control_plane.api_client import Json
from app.lab.control_plane.lab import DEFAULT_SCHEDULER_CONFIG, Lab
from app.lab.control_plane.processes import LOOPBACK, LabError, Process, reserve_port
from app.registration import scheduler_config
from app.settings import Settings
from extender.model.pod import DEFAULT_SCHEDULER


class SchedulerSetup(StrEnum):
    BERTH = "Berth"
    SCANNING = "Berth, not planning ahead"
    UNCHECKED = "Berth, and kube-scheduler's InterPodAffinity off"
    BESIDE = "The default scheduler, which brings Berth only pods with GPUs"
    THROUGH = "A stock profile in Berth's own scheduler"
    ALL_NODES = "kube-scheduler alone, scoring all nodes"
    SAMPLING = "kube-scheduler alone, with its default sampling"

    @property
    def scheduler_name(self) -> str:
        own = (SchedulerSetup.BERTH, SchedulerSetup.SCANNING, SchedulerSetup.UNCHECKED)
        return "berth" if self in own else DEFAULT_SCHEDULER


class BenchCluster(NamedTuple):
    lab: Lab
    nodes: list[str]
    prometheus: str


class Scheduling(NamedTuple):
    """A scheduler at work."""

    events: Iterator[str]
    """Of a watch on bound pods, which adds each pod once, as it is bound."""
    processes: dict[str, Process]

    def cpu_seconds(self) -> dict[str, float]:
        """Return the CPU time so far, by process. Only Linux tells."""
        processes = self.processes if sys.platform == "linux" else {}
        return {name: process.cpu_seconds() for name, process in processes.items()}


@contextmanager
def scheduling(site: BenchCluster, setup: SchedulerSetup, *, wait: bool) -> Iterator[Scheduling]:
    lab, processes = site.lab, {}
    with ExitStack() as stack:
        config: Json = DEFAULT_SCHEDULER_CONFIG
        if setup is SchedulerSetup.ALL_NODES:
            config = config | {"percentageOfNodesToScore": 100}
        elif setup is not SchedulerSetup.SAMPLING:
            port = reserve_port(stack)
            settings = SETTINGS | {"planAhead": setup is not SchedulerSetup.SCANNING}
            flags = [f"--prometheus-url={site.prometheus}"]
            processes["Berth"] = lab.start_berth(port, settings, flags=flags)
            stack.callback(processes["Berth"].kill)
            url, inside = f"http://{LOOPBACK}:{port}", setup is SchedulerSetup.BESIDE
            config = scheduler_config(url, Settings(), default_scheduler=inside)
            if setup is SchedulerSetup.THROUGH:
                config["profiles"] = [{"schedulerName": DEFAULT_SCHEDULER}]
            elif setup is SchedulerSetup.UNCHECKED:
                disabled = {"disabled": [{"name": "InterPodAffinity"}]}
                config["profiles"][0]["plugins"]["multiPoint"] = disabled
        listed = lab.cluster.call("GET", "/api/v1/pods", limit=1)
        watch = _watch(lab, stack, listed["metadata"]["resourceVersion"])
        processes["kube-scheduler"] = lab.start_scheduler(config, wait=wait)
        stack.callback(processes["kube-scheduler"].kill)
        yield Scheduling(_resuming(lab, stack, watch), processes)


def _watch(lab: Lab, stack: ExitStack, version: str) -> Iterator[str]:
    query = {"watch": "true", "fieldSelector": "spec.nodeName!=", "timeoutSeconds": "1800"}
    stream = lab.cluster.http.stream(
        "GET", "/api/v1/pods", params=query | {"resourceVersion": version}
    )
    return stack.enter_context(stream).iter_lines()


def _resuming(lab: Lab, stack: ExitStack, watch: Iterator[str]) -> Iterator[str]:
    """Yield a watch's events, and resume it when it ends.

    The API server ends a watch that falls behind, as this one does while pods are created.
    """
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

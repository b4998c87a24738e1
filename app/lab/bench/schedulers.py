"""Run a scheduler for one measurement, and see when it binds pods."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from typing import NamedTuple

from app.lab.bench.cpu_use import cpu_seconds
from app.lab.bench.serving import BenchCluster, running_berth
from app.lab.bench.watching import watch_bound_pods
from app.lab.control_plane.api_client import Json
from app.lab.control_plane.lab import DEFAULT_SCHEDULER_CONFIG
from app.lab.control_plane.processes import Process
from app.registration import scheduler_config
from app.settings import Settings
from extender.model.pod import DEFAULT_SCHEDULER

BERTH, KUBE_SCHEDULER = "Berth", "kube-scheduler"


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


class Scheduling(NamedTuple):
    """A scheduler at work."""

    events: Iterator[str]
    """Of a watch on bound pods, which adds each pod once, as it is bound."""
    processes: dict[str, Process]
    cpu_at_start: dict[str, float]
    """Berth's CPU seconds before the backlog was created, if Berth runs."""


@contextmanager
def scheduling(
    site: BenchCluster, setup: SchedulerSetup, *, wait: bool, backlog: Sequence[Json] = ()
) -> Iterator[Scheduling]:
    """Start Berth if the setup has it, create the backlog, and then start kube-scheduler."""
    lab, processes = site.lab, {}
    with ExitStack() as stack:
        url = ""
        if setup not in (SchedulerSetup.ALL_NODES, SchedulerSetup.SAMPLING):
            settings = {"planAhead": setup is not SchedulerSetup.SCANNING}
            berth = stack.enter_context(running_berth(site, settings))
            processes[BERTH], url = berth.process, berth.url
        cpu_at_start = cpu_seconds(processes)
        lab.cluster.create_all(backlog)
        events = watch_bound_pods(lab.cluster, stack)
        processes[KUBE_SCHEDULER] = lab.start_scheduler(_config(setup, url), wait=wait)
        stack.callback(processes[KUBE_SCHEDULER].kill)
        yield Scheduling(events, processes, cpu_at_start)


def _config(setup: SchedulerSetup, berth_url: str) -> Json:
    if setup is SchedulerSetup.SAMPLING:
        return DEFAULT_SCHEDULER_CONFIG
    if setup is SchedulerSetup.ALL_NODES:
        return DEFAULT_SCHEDULER_CONFIG | {"percentageOfNodesToScore": 100}
    inside = setup is SchedulerSetup.BESIDE
    config = scheduler_config(berth_url, Settings(), default_scheduler=inside)
    if setup is SchedulerSetup.THROUGH:
        config["profiles"] = [{"schedulerName": DEFAULT_SCHEDULER}]
    elif setup is SchedulerSetup.UNCHECKED:
        config["profiles"][0]["plugins"]["multiPoint"] = {
            "disabled": [{"name": "InterPodAffinity"}]
        }
    return config

"""Runs behind the real kube-scheduler, with Berth and with kube-scheduler alone."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from app.lab.bench import features, variety
from app.lab.bench.constraints import Constraint
from app.lab.bench.cpu_use import cpu_seconds, wait_until_calm
from app.lab.bench.fleet import add_agent_report, mixed_fleet
from app.lab.bench.schedulers import BERTH, SchedulerSetup, scheduling
from app.lab.bench.serving import BenchCluster
from app.lab.bench.watching import bound_times
from app.lab.control_plane.api_client import Json
from app.lab.control_plane.lab import Lab
from app.settings import Settings
from app.simulate.builders import pod_manifest
from extender.scheduler import MOST_AHEAD

BERTH_IN_ALL = "Berth in all"

_GPUS_IN_TURN = (1, 2, 1, 4)
_FRACTION = 0.25
_WARM_UP_SHARE = 0.1
_REPLICAS = 20
_CALM_SECONDS = 0.2


class ConstrainedSetup(NamedTuple):
    """What the pods of a backlog ask for, and who schedules them."""

    constraint: Constraint
    scheduler: SchedulerSetup = SchedulerSetup.BERTH

    def __str__(self) -> str:
        return f"{self.constraint} with {self.scheduler}"


Setup = TypeVar("Setup", SchedulerSetup, ConstrainedSetup)


class BindingRate(NamedTuple):
    """How fast a backlog was bound, and at what cost."""

    pods_per_second: float
    cpu_seconds: dict[str, float]
    """For each pod, by process. `BERTH_IN_ALL` adds its admission, and its first reading."""


Run = Callable[[BenchCluster, Setup, int], BindingRate]


@contextmanager
def bench_cluster(
    kubernetes: str, nodes: int, *, bare: bool, claims: Sequence[str] = ()
) -> Iterator[BenchCluster]:
    """Run an empty cluster. A bare one has no kubelets or agents, and no storage but `claims`."""
    fleet = mixed_fleet(nodes)
    node_names = [node["metadata"]["name"] for node in fleet]
    variety.put_in_zones(fleet)
    if not bare:
        for node in fleet:
            add_agent_report(node)
    with Lab.running(kubernetes) as lab:
        lab.cluster.create_all(fleet)
        if claims or not bare:
            lab.cluster.create_all(variety.storage(node_names, claims))
        kubelets = None if bare else lab.start_kubelets()
        with features.switched_on(lab, fleet) as prometheus:
            yield BenchCluster(lab, node_names, prometheus, kubelets)


def claims_of(pods: int, *, bare: bool, constrained: bool = False) -> list[str]:
    """Return the claims that a backlog of so many pods mounts. Each has its pod's name."""
    numbers = (n for n in range(pods) if constrained or (not bare and variety.has_volume(n)))
    return list(map(_pod_name, numbers))


def take_turns(
    site: BenchCluster, run: Run[Setup], setups: Sequence[Setup], pods: int, repeats: int
) -> dict[Setup, list[BindingRate]]:
    """Return the figure of each run."""
    figures: dict[Setup, list[BindingRate]] = {setup: [] for setup in setups}
    for _ in range(repeats):
        for setup, found in figures.items():
            found.append(run(site, setup, pods))
            for namespace in ("default", Settings().holder_namespace):
                site.lab.cluster.remove_all_pods(namespace)
            wait_until_calm(list(site.processes.values()), _CALM_SECONDS)
    return figures


def backlog_rate(
    site: BenchCluster, setup: SchedulerSetup, pods: int, sizes: Sequence[int] = _GPUS_IN_TURN
) -> BindingRate:
    return _binding_rate(site, setup, _backlog(site, setup, pods, sizes))


def constrained_rate(site: BenchCluster, setup: ConstrainedSetup, pods: int) -> BindingRate:
    """Bind the usual backlog, as the replicas of many services."""
    constraint, scheduler = setup
    backlog = _backlog(site, scheduler, pods, _GPUS_IN_TURN)
    for number, pod in enumerate(backlog):
        app = pod["metadata"]["labels"]["app"] = (
            f"service-{number // min(_REPLICAS, len(site.nodes) // 2)}"
        )
        pod["spec"] |= constraint.pod_fields(app, claim=pod["metadata"]["name"])
    return _binding_rate(site, scheduler, backlog)


def _backlog(
    site: BenchCluster, setup: SchedulerSetup, pods: int, sizes: Sequence[int]
) -> list[Json]:
    """Return pods with these GPUs in turn. Unless it is bare, some have a share or a volume."""
    backlog = []
    for number in range(pods):
        name, gpus, scheduler = _pod_name(number), sizes[number % len(sizes)], setup.scheduler_name
        labels = _labels(setup, features.TEAMS[number % len(features.TEAMS)])
        pod = pod_manifest(name, gpus, labels=labels, schedulerName=scheduler)
        if not site.is_bare and gpus and variety.has_share(number):
            pod = variety.sharing_pod(name, _FRACTION, labels, scheduler)
        if not site.is_bare and variety.has_volume(number):
            variety.mount(pod, name)
        backlog.append(pod)
    return backlog


def _binding_rate(site: BenchCluster, setup: SchedulerSetup, backlog: list[Json]) -> BindingRate:
    """Time the Bindings. The pods exist before the scheduler starts, so that only it is timed."""
    # Nominations run ahead of Bindings. The last are left out, so that each Binding pays for one.
    first, last = int(len(backlog) * _WARM_UP_SHARE) + 1, min(MOST_AHEAD, len(backlog) // 2)
    timed = len(backlog) - first - last
    with scheduling(site, setup, wait=False, backlog=backlog) as running:
        processes = running.processes | site.processes
        began, before = bound_times(running.events, first)[-1], cpu_seconds(processes)
        ended, after = bound_times(running.events, timed)[-1], cpu_seconds(processes)
        bound_times(running.events, last)
        used = _cpu_for_each(timed, before, after)
        if running.cpu_at_start:
            in_all = _cpu_for_each(len(backlog), running.cpu_at_start, cpu_seconds(processes))
            used[BERTH_IN_ALL] = in_all[BERTH]
    return BindingRate(timed / (ended - began), used)


def arrival_rate(site: BenchCluster, setup: SchedulerSetup, pods: int) -> BindingRate:
    """Time pods that arrive one at a time: each is created once the one before is bound."""
    arrivals, first = _backlog(site, setup, pods, _GPUS_IN_TURN), int(pods * _WARM_UP_SHARE) + 1
    with scheduling(site, setup, wait=True) as running:

        def bind_in_turn(some: Sequence[Json]) -> float:
            for pod in some:
                site.lab.cluster.create(pod)
                bound_times(running.events, 1)
            return time.perf_counter()

        processes = running.processes | site.processes
        began, before = bind_in_turn(arrivals[:first]), cpu_seconds(processes)
        ended, after = bind_in_turn(arrivals[first:]), cpu_seconds(processes)
    return BindingRate((pods - first) / (ended - began), _cpu_for_each(pods - first, before, after))


def plain_rate(site: BenchCluster, setup: SchedulerSetup, pods: int) -> BindingRate:
    return backlog_rate(site, setup, pods, [0])


def gang_rate(site: BenchCluster, setup: SchedulerSetup, pods: int) -> BindingRate:
    """Time from the first pod's creation to the last one's Binding. Only Berth's are a gang.

    Unless the cluster is bare, the members mount one dataset, and a pod with a share runs.
    """
    cluster, scheduler = site.lab.cluster, setup.scheduler_name
    gang = ("job", pods) if setup is SchedulerSetup.BERTH else None
    labels = _labels(setup, features.CLAIMANT)
    first = pod_manifest("first", labels=labels, schedulerName=scheduler)
    members = [
        pod_manifest(f"job-{number}", 8, gang=gang, labels=labels, schedulerName=scheduler)
        for number in range(pods)
    ]
    if not site.is_bare:
        first = variety.sharing_pod("first", _FRACTION, labels, scheduler)
        for member in members:
            variety.mount(member, variety.DATASET)
    with scheduling(site, setup, wait=True) as running:
        # Once it has bound a pod, the scheduler has seen every node.
        cluster.create(first)
        bound_times(running.events, 1)
        processes = running.processes | site.processes
        before, began = cpu_seconds(processes), time.perf_counter()
        cluster.create_all(members)
        ended, after = bound_times(running.events, pods)[-1], cpu_seconds(processes)
    return BindingRate(pods / (ended - began), _cpu_for_each(pods, before, after))


def _cpu_for_each(pods: int, before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
    return {name: (after[name] - before[name]) / pods for name in before}


def _pod_name(number: int) -> str:
    return f"pod-{number}"


def _labels(setup: SchedulerSetup, queue: str) -> dict[str, str]:
    return features.labels(queue) if setup.scheduler_name == "berth" else {}

"""Runs behind the real kube-scheduler, with Berth and with kube-scheduler alone."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple, TypeVar

from app.dialects import names
from app.lab.bench import features
from app.lab.bench.constraints import Constraint, csi_nodes
from app.lab.bench.cpu_use import cpu_seconds
from app.lab.bench.fleet import mixed_fleet
from app.lab.bench.schedulers import SchedulerSetup, scheduling
from app.lab.bench.serving import BenchCluster
from app.lab.bench.watching import bound_times
from app.lab.builders import ZONE, bound_claim
from app.lab.control_plane.api_client import Json
from app.lab.control_plane.lab import Lab
from app.simulate.builders import pod_manifest
from extender.scheduler import MOST_AHEAD

_GPUS_IN_TURN = (1, 2, 1, 4)
_WARM_UP_SHARE = 0.1
_REPLICAS = 20
_ZONES = 3


class ConstrainedSetup(NamedTuple):
    """What the pods of a backlog ask for, and who schedules them."""

    constraint: Constraint
    scheduler: SchedulerSetup = SchedulerSetup.BERTH

    def __str__(self) -> str:
        return f"{self.constraint} with {self.scheduler}"


Setup = TypeVar("Setup", SchedulerSetup, ConstrainedSetup)
Figure = TypeVar("Figure")
Run = Callable[[BenchCluster, Setup, int], Figure]


class BindingRate(NamedTuple):
    """How fast a backlog was bound, and at what cost."""

    pods_per_second: float
    cpu_seconds: dict[str, float]
    """For each pod, by process."""


@contextmanager
def bench_cluster(kubernetes: str, nodes: int) -> Iterator[BenchCluster]:
    fleet = mixed_fleet(nodes)
    with Lab.running(kubernetes) as lab:
        lab.cluster.create_all(fleet)
        with features.switched_on(lab, fleet) as prometheus:
            yield BenchCluster(lab, [node["metadata"]["name"] for node in fleet], prometheus)


def take_turns(
    site: BenchCluster, run: Run[Setup, Figure], setups: Sequence[Setup], pods: int, repeats: int
) -> dict[Setup, list[Figure]]:
    """Return the figure of each run."""
    figures: dict[Setup, list[Figure]] = {setup: [] for setup in setups}
    for _ in range(repeats):
        for setup, found in figures.items():
            found.append(run(site, setup, pods))
            site.lab.cluster.remove_all_pods()
    return figures


def backlog_rate(
    site: BenchCluster, setup: SchedulerSetup, pods: int, sizes: Sequence[int] = _GPUS_IN_TURN
) -> BindingRate:
    return _binding_rate(site, setup, _backlog(setup, pods, sizes))


def add_volumes(site: BenchCluster, pods: int) -> None:
    """Put the nodes in zones, with attach limits, and give each pod a bound claim in one zone."""
    cluster = site.lab.cluster
    for number, node in enumerate(site.nodes):
        labels = {ZONE: f"zone-{number % _ZONES}"}
        cluster.call("PATCH", f"/api/v1/nodes/{node}", {"metadata": {"labels": labels}})
    claims = (bound_claim(f"pod-{n}", (ZONE, f"zone-{n % _ZONES}")) for n in range(pods))
    cluster.create_all(chain(csi_nodes(site.nodes), *claims))


def constrained_rate(site: BenchCluster, setup: ConstrainedSetup, pods: int) -> BindingRate:
    """Bind the usual backlog, as the replicas of many services, after `add_volumes`."""
    constraint, scheduler = setup
    backlog = _backlog(scheduler, pods, _GPUS_IN_TURN)
    for number, pod in enumerate(backlog):
        app = pod["metadata"]["labels"]["app"] = (
            f"service-{number // min(_REPLICAS, len(site.nodes) // 2)}"
        )
        pod["spec"] |= constraint.pod_fields(app, claim=pod["metadata"]["name"])
    return _binding_rate(site, scheduler, backlog)


def _backlog(setup: SchedulerSetup, pods: int, sizes: Sequence[int]) -> list[Json]:
    return [
        pod_manifest(
            f"pod-{number}",
            sizes[number % len(sizes)],
            labels=_labels(setup, features.TEAMS[number % len(features.TEAMS)]),
            schedulerName=setup.scheduler_name,
        )
        for number in range(pods)
    ]


def _binding_rate(site: BenchCluster, setup: SchedulerSetup, backlog: list[Json]) -> BindingRate:
    """Time the Bindings. The pods exist before the scheduler starts, so that only it is timed."""
    site.lab.cluster.create_all(backlog)
    # Nominations run ahead of Bindings. The last are left out, so that each Binding pays for one.
    first, last = int(len(backlog) * _WARM_UP_SHARE) + 1, min(MOST_AHEAD, len(backlog) // 2)
    timed = len(backlog) - first - last
    with scheduling(site, setup, wait=False) as running:
        began, before = bound_times(running.events, first)[-1], cpu_seconds(running.processes)
        ended, after = bound_times(running.events, timed)[-1], cpu_seconds(running.processes)
        bound_times(running.events, last)
    used = {name: (after[name] - before[name]) / timed for name in after}
    return BindingRate(timed / (ended - began), used)


def plain_rate(site: BenchCluster, setup: SchedulerSetup, pods: int) -> BindingRate:
    return backlog_rate(site, setup, pods, [0])


def gang_seconds(site: BenchCluster, setup: SchedulerSetup, pods: int) -> float:
    """Time from the first pod's creation to the last one's Binding. Only Berth's are a gang."""
    cluster, scheduler = site.lab.cluster, setup.scheduler_name
    gang, labels = (
        ("job", pods) if setup is SchedulerSetup.BERTH else None,
        _labels(setup, features.CLAIMANT),
    )
    members = [
        pod_manifest(f"job-{number}", 8, gang=gang, labels=labels, schedulerName=scheduler)
        for number in range(pods)
    ]
    with scheduling(site, setup, wait=True) as (events, _):
        # Once it has bound a pod, the scheduler has seen every node.
        cluster.create(pod_manifest("first", labels=labels, schedulerName=scheduler))
        bound_times(events, 1)
        began = time.perf_counter()
        cluster.create_all(members)
        return bound_times(events, pods)[-1] - began


def _labels(setup: SchedulerSetup, queue: str) -> dict[str, str]:
    labels = {names.QUEUE: queue, names.TAS_POLICY: features.POLICY_NAME}
    return labels if setup.scheduler_name == "berth" else {}

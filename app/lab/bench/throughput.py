"""Runs behind the real kube-scheduler, with Berth and with kube-scheduler alone."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from app.dialects import names
from app.lab.bench import features
from app.lab.bench.fleet import mixed_fleet
from app.lab.bench.schedulers import BenchCluster, SchedulerSetup, bound_times, scheduling
from app.lab.control_plane.lab import Lab
from app.simulate.builders import pod_manifest
from extender.scheduler import MOST_AHEAD

_GPUS_IN_TURN = (1, 2, 1, 4)
_WARM_UP_SHARE = 0.1

Run = Callable[[BenchCluster, SchedulerSetup, int], float]


@contextmanager
def bench_cluster(kubernetes: str, nodes: int) -> Iterator[BenchCluster]:
    fleet = mixed_fleet(nodes)
    with Lab.running(kubernetes) as lab:
        lab.cluster.create_all(fleet)
        with features.switched_on(lab, fleet) as prometheus:
            yield BenchCluster(lab, [node["metadata"]["name"] for node in fleet], prometheus)


def take_turns(
    site: BenchCluster, run: Run, setups: Sequence[SchedulerSetup], pods: int, repeats: int
) -> dict[SchedulerSetup, list[float]]:
    """Return the figure of each run."""
    figures: dict[SchedulerSetup, list[float]] = {setup: [] for setup in setups}
    for _ in range(repeats):
        for setup, found in figures.items():
            found.append(run(site, setup, pods))
            site.lab.cluster.remove_all_pods()
    return figures


def backlog_rate(
    site: BenchCluster, setup: SchedulerSetup, pods: int, sizes: Sequence[int] = _GPUS_IN_TURN
) -> float:
    """Return the pods bound per second.

    The pods exist before the scheduler starts, so that creating them is not what is timed.
    """
    site.lab.cluster.create_all(
        pod_manifest(
            f"pod-{number}",
            sizes[number % len(sizes)],
            labels=_labels(setup, features.TEAMS[number % len(features.TEAMS)]),
            schedulerName=setup.scheduler_name,
        )
        for number in range(pods)
    )
    with scheduling(site, setup, wait=False) as events:
        times = bound_times(events, pods)
    # Nominations run ahead of Bindings. The last are left out, so that each Binding pays for one.
    first, last = int(pods * _WARM_UP_SHARE), pods - 1 - min(MOST_AHEAD, pods // 2)
    return (last - first) / (times[last] - times[first])


def plain_rate(site: BenchCluster, setup: SchedulerSetup, pods: int) -> float:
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
    with scheduling(site, setup, wait=True) as events:
        # Once it has bound a pod, the scheduler has seen every node.
        cluster.create(pod_manifest("first", labels=labels, schedulerName=scheduler))
        bound_times(events, 1)
        began = time.perf_counter()
        cluster.create_all(members)
        return bound_times(events, pods)[-1] - began


def _labels(setup: SchedulerSetup, queue: str) -> dict[str, str]:
    labels = {names.QUEUE: queue, names.TAS_POLICY: features.POLICY_NAME}
    return labels if setup.scheduler_name == "berth" else {}

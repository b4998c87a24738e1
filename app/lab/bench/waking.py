"""How soon a waiting pod gets freed GPUs, while other pods queue over their limit."""

import time
from collections.abc import Iterator
from itertools import count

from app.dialects import names
from app.lab.bench import features
from app.lab.bench.schedulers import SchedulerSetup, scheduling
from app.lab.bench.serving import BenchCluster
from app.lab.bench.watching import bound_times
from app.lab.control_plane.api_client import Json, why_unscheduled
from app.lab.control_plane.processes import wait_for
from app.simulate.builders import pod_manifest
from extender.model.node import HOSTNAME

BACK_OFF_SECONDS = 1.5
"""kube-scheduler does not retry a pod within a second of refusing it."""
_WARM_UP = 2

_numbers = count()


def measure_waking(
    site: BenchCluster, queued: int, repeats: int
) -> tuple[list[float], list[float]]:
    """Return the seconds with that many gated as by the webhook, and with none before and after."""
    cluster = site.lab.cluster
    with scheduling(site, SchedulerSetup.BERTH, wait=True) as (events, *_):
        cluster.create(running := _rival(site))
        bound_times(events, 1)
        running, before = _hand_over(site, events, running, repeats)
        cluster.create_all(
            pod_manifest(
                f"queued-{number}",
                labels={names.QUEUE: features.LIMITED},
                schedulingGates=[{"name": names.QUEUE_GATE}],
            )
            for number in range(queued)
        )
        told = "/api/v1/namespaces/default/events"
        query = f"reason=QueueGated,involvedObject.name=queued-{queued - 1}"
        wait_for(lambda: _has_items(site, told, query), "the queued pods' Events", 600)
        running, behind = _hand_over(site, events, running, repeats)
        selector, pods = f"{names.QUEUE}={features.LIMITED}", "/api/v1/namespaces/default/pods"
        cluster.call("DELETE", pods, labelSelector=selector, gracePeriodSeconds=0)
        _, after = _hand_over(site, events, running, repeats)
    return behind, before + after


def _hand_over(
    site: BenchCluster, events: Iterator[str], running: Json, repeats: int
) -> tuple[Json, list[float]]:
    cluster, seconds = site.lab.cluster, []
    for _ in range(_WARM_UP + repeats):
        cluster.create(waiting := _rival(site))
        _wait_until_refused(site, waiting)
        began = time.perf_counter()
        cluster.delete(running, gracePeriodSeconds=0)
        seconds.append(bound_times(events, 1)[0] - began)
        running = waiting
    return running, seconds[_WARM_UP:]


def _rival(site: BenchCluster) -> Json:
    """Return a pod that needs all of the first node, and for which nothing is evicted."""
    return pod_manifest(
        f"rival-{next(_numbers)}",
        8,
        labels={names.QUEUE: features.CLAIMANT, names.TAS_POLICY: features.POLICY_NAME},
        nodeSelector={HOSTNAME: site.nodes[0]},
    )


def _wait_until_refused(site: BenchCluster, pod: Json) -> None:
    path = f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}"
    wait_for(lambda: why_unscheduled(site.lab.cluster.call("GET", path)), "a refusal")
    time.sleep(BACK_OFF_SECONDS)


def _has_items(site: BenchCluster, path: str, selector: str) -> bool:
    time.sleep(BACK_OFF_SECONDS)
    return bool(site.lab.cluster.call("GET", path, fieldSelector=selector)["items"])

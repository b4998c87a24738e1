"""What a relist costs `/filter`, and how long work stops when a replica is lost."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import count
from typing import NamedTuple

from app.lab.bench.fleet import mixed_fleet
from app.lab.bench.probing import Probe, lists_of_pods
from app.lab.bench.verbs import connect
from app.lab.control_plane.lab import Lab
from app.lab.control_plane.processes import LabError, wait_for
from app.lab.control_plane.replicas import LabReplica
from app.simulate.builders import pod_manifest


class Outage(NamedTuple):
    resumed: float
    """Seconds until a pod that was created at the loss is bound."""
    elected: float
    """Seconds until the other kube-scheduler has the Lease."""


class FaultBench:
    def __init__(self, lab: Lab, nodes: int, pods: int, cleanup: ExitStack) -> None:
        fleet = mixed_fleet(nodes)
        self._lab, self._numbers = lab, count()
        self._names = [node["metadata"]["name"] for node in fleet]
        lab.cluster.create_all(fleet)
        lab.cluster.create_all(
            pod_manifest(f"web-{n}", 0, cpu="100m", nodeName=self._names[n % nodes])
            for n in range(pods)
        )
        self._leader, self._standby = (
            cleanup.enter_context(closing(LabReplica(lab, f"replica-{name}", {}))) for name in "ab"
        )
        for replica in (self._leader, self._standby):
            replica.start_berth()
            replica.start_scheduler()
            self._place_a_pod()

    def filter_p99(self, requests: int, *, relisting: bool) -> float:
        """Return the 99th percentile of `/filter`. Each list is followed at once by the next."""
        leader = self._leader

        def turns() -> Iterator[None]:
            lists = -1
            for _ in range(requests):
                done = lists_of_pods(leader.berth)
                if relisting and done > lists:
                    lists, leader.proxy.gone = done, "status"
                if leader.proxy.gone:
                    leader.proxy.cut_watches("/pods")
                yield

        with connect(leader.port) as connection:
            latency = Probe(connection, pod_manifest("asking", 2), self._names).latency(turns())
        if not leader.holds_the_lease():
            raise LabError("the Lease was lost")
        return latency.p99

    @property
    def relists(self) -> int:
        return self._leader.proxy.struck["410"]

    def outage(self, *, graceful: bool) -> Outage:
        lost, heir = self._leader, self._standby
        began = time.perf_counter()
        for process in (lost.scheduler, lost.berth):
            process.stop() if graceful else process.kill()

        def elected() -> float:
            wait_for(heir.holds_the_lease, "an election", 60)
            return time.perf_counter() - began

        seconds = self._place_a_pod(elected)
        outage = Outage(time.perf_counter() - began, seconds)
        lost.start_berth()
        lost.start_scheduler()
        self._leader, self._standby = heir, lost
        return outage

    def _place_a_pod(self, meanwhile: Callable[[], float] = float) -> float:
        cluster, name = self._lab.cluster, f"probe-{next(self._numbers)}"
        cluster.create(pod_manifest(name))
        result, path = meanwhile(), f"/api/v1/namespaces/default/pods/{name}"
        wait_for(lambda: "nodeName" in cluster.call("GET", path)["spec"], f"{name}'s Binding", 120)
        return result

"""What a relist costs `/filter`, and how long work stops when a replica is lost."""

import random
import socket
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import count
from typing import NamedTuple

import msgspec

from app.lab.bench.fleet import mixed_fleet
from app.lab.bench.verbs import post
from app.lab.builders import pod_manifest
from app.lab.control_plane import Lab
from app.lab.processes import LOOPBACK, LabError, wait_for
from app.lab.replicas import Replica

REQUESTS_PER_SECOND = 20


class Outage(NamedTuple):
    resumed: float
    """Seconds until a pod that was created at the loss is bound."""
    elected: float
    """Seconds until the other kube-scheduler has the Lease."""


class Trial:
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
            cleanup.enter_context(closing(Replica(lab, f"replica-{name}", {}))) for name in "ab"
        )
        for replica in (self._leader, self._standby):
            replica.start_berth()
            replica.start_scheduler()
            self._place_a_pod()

    def filter_p99(self, requests: int, *, relisting: bool) -> float:
        """Each list is followed at once by the next. Lateness counts from when a call was due."""
        leader, seconds, lists = self._leader, [], -1
        pod, rng = pod_manifest("asking", 2), random.Random(0)
        with socket.create_connection((LOOPBACK, leader.port)) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            began = time.perf_counter()
            for number in range(requests):
                done = leader.berth.log.read_text().count('"listed", "resource": "pods"')
                if relisting and done > lists:
                    lists, leader.proxy.gone = done, "status"
                if leader.proxy.gone:
                    leader.proxy.cut_watches("/pods")
                rng.shuffle(self._names)
                body = msgspec.json.encode({"Pod": pod, "NodeNames": self._names})
                due = began + (number + 1) / REQUESTS_PER_SECOND
                time.sleep(max(due - time.perf_counter(), 0))
                reply = post(connection, "filter", body)[1]
                seconds.append(time.perf_counter() - due)
                if not msgspec.json.decode(reply)["NodeNames"]:
                    raise LabError(f"/filter found no node: {reply[:300]!r}")
        if not leader.holds_the_lease():
            raise LabError("the Lease was lost")
        return statistics.quantiles(seconds, n=100, method="inclusive")[-1]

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

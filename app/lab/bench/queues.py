"""How long a decision takes with few queues and with many, on the same full cluster."""

import dataclasses
import random
import time
from collections.abc import Callable
from itertools import count

from msgspec.structs import replace

from app.dialects.core.nodes import read_node
from app.dialects.core.pods import PodReader
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import NodeObject, PodObject, StatusObject
from app.dialects.names import QUEUE
from app.dialects.queues import BERTH, read_queue
from app.lab.bench.fleet import mixed_fleet
from app.lab.control_plane.processes import LabError
from app.settings import Settings
from app.settings.core_config import core_config
from app.simulate.builders import pod_manifest, queue_manifest
from extender.index.allocations import AllocationState
from extender.model.pod import Pod, RefusedBy
from extender.scheduler import Bind, BindRequest, Evict, Scheduler

FEW, MANY = 10, 1000

_GUEST = "guest"
_SECONDS_PER_DECISION = 0.01
"""The clock runs as at 100 pods a second, so that the scheduler's periodic work is counted too."""
_SECONDS_PER_RECLAIM = 0.5
"""As at the default cap on evictions."""
_TURNS = 10


class _BusyCluster:
    """A cluster of sibling queues, which is the most work. Each wants more than it gets."""

    def __init__(self, queues: int, nodes: int) -> None:
        config = dataclasses.replace(
            core_config(Settings()), evictions_per_minute=10**6, topology_levels=(), rack_labels=()
        )
        self._scheduler = scheduler = Scheduler(config)
        self._now, self._numbers, self._rng = 0.0, count(), random.Random(0)
        self._running: dict[str, Pod] = {}
        self._template = PodReader().read(convert(pod_manifest("", labels={QUEUE: "q"}), PodObject))
        for manifest in mixed_fleet(nodes):
            scheduler.put_node(read_node(convert(manifest, NodeObject)))
        gpus = 8 * nodes
        manifests = [
            queue_manifest(f"q{n}", gpus / 2 // queues, weight=1 + n % 3) for n in range(queues)
        ]
        for manifest in (*manifests, queue_manifest(_GUEST, 1)):
            queue = read_queue(BERTH, convert(manifest, StatusObject))
            scheduler.put_queue(queue.name, queue)
        scheduler.mark_synced(self._now)
        for number in range(2 * gpus):
            self._submit(f"q{number % queues}", RefusedBy.BERTH)
        while self._play():
            pass

    def place(self) -> float:
        """Time a placement: a pod ends, its team submits another, and the next in turn is bound."""
        pod = self._running.pop(self._rng.choice(list(self._running)))
        began = time.perf_counter()
        self._scheduler.remove_pod(pod.uid, self._now)
        self._submit(pod.traits.queue, RefusedBy.BERTH)
        if not self._play():
            raise LabError("the freed GPU was given to no pod")
        return time.perf_counter() - began

    def reclaim(self) -> float:
        """Time a reclaim: a queue asks for its guarantee, a victim goes, and the pod is bound."""
        began = time.perf_counter()
        pod = self._submit(_GUEST, RefusedBy.SCHEDULER)
        self._play(_SECONDS_PER_RECLAIM)
        self._play()
        elapsed = time.perf_counter() - began
        if self._running.pop(pod.uid, None) is None:
            raise LabError("the guarantee was not reclaimed")
        self._scheduler.remove_pod(pod.uid, self._now)
        self._play()
        return elapsed

    def _submit(self, queue: str, refused_by: RefusedBy) -> Pod:
        name, traits = f"{next(self._numbers):08}", replace(self._template.traits, queue=queue)
        fields = {"uid": name, "name": name, "created": int(name), "refused_by": refused_by}
        pod = replace(self._template, traits=traits, **fields)
        self._scheduler.put_pod(pod, self._now)
        return pod

    def _play(self, seconds: float = _SECONDS_PER_DECISION) -> int:
        """Run a cycle, do kube-scheduler's part and the API server's, and count the pods bound."""
        scheduler, bound = self._scheduler, 0
        self._now += seconds
        scheduler.run_cycle(self._now)
        for hold in [
            each for each in scheduler.pods.holds.values() if each.state is AllocationState.PLANNED
        ]:
            pod, offer = hold.pod, scheduler.nodes.offer_all()
            [node, *_] = scheduler.filter(pod, offer, self._now).passed or [""]
            scheduler.bind(BindRequest(pod.uid, pod.namespace, pod.name, node), self._now)
        for action in scheduler.take_actions():
            for pod, node, gpus, *_ in action.bindings if isinstance(action, Bind) else ():
                self._running[pod.uid] = replace(pod, node=node, recorded_gpus=gpus)
                scheduler.put_pod(self._running[pod.uid], self._now)
                bound += 1
            for pod, _, _ in action.evictions if isinstance(action, Evict) else ():
                del self._running[pod.uid]
                scheduler.remove_pod(pod.uid, self._now)
                self._submit(pod.traits.queue, RefusedBy.BERTH)
        return bound


def measure_decisions(nodes: int, decisions: int) -> dict[str, dict[int, float]]:
    """Return mean seconds by kind of decision and number of queues. The two take turns."""
    clusters = {queues: _BusyCluster(queues, nodes) for queues in (FEW, MANY)}
    kinds: dict[str, Callable[[_BusyCluster], float]] = {
        "Placing": _BusyCluster.place,
        "Reclaim": _BusyCluster.reclaim,
    }
    found = {kind: dict.fromkeys(clusters, 0.0) for kind in kinds}
    each = max(decisions // _TURNS, 1)
    for kind, decide in kinds.items():
        for _ in range(_TURNS):
            for queues, cluster in clusters.items():
                found[kind][queues] += sum(decide(cluster) for _ in range(each)) / (each * _TURNS)
    return found

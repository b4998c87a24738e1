"""What a decision costs the engine with few queues and with many, on the same full cluster."""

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
from extender.engine import events
from extender.engine.cycle import run_cycle
from extender.engine.queue_events import put_queue
from extender.engine.verbs import bind as gate
from extender.engine.verbs.filter import filter_nodes
from extender.index.allocations import AllocationState
from extender.index.node_names import OfferedNodes
from extender.model.pod import Pod, RefusedBy
from extender.state.actions import Bind, Evict
from extender.state.state import SchedulerState

FEW, MANY = 10, 1000

_GUEST = "guest"
_SECONDS_PER_DECISION = 0.01
"""The engine's clock runs as at 100 pods a second, so that its periodic work is counted too."""
_SECONDS_PER_RECLAIM = 0.5
"""As at the default cap on evictions."""
_TURNS = 10


class _Scene:
    """A full cluster with sibling queues, which is the most work. Each wants more than it gets."""

    def __init__(self, queues: int, nodes: int) -> None:
        config = dataclasses.replace(
            core_config(Settings()), evictions_per_minute=10**6, topology_levels=(), rack_labels=()
        )
        self._engine = state = SchedulerState(config)
        self._now, self._numbers, self._rng = 0.0, count(), random.Random(0)
        self._running: dict[str, Pod] = {}
        self._template = PodReader().read(convert(pod_manifest("", labels={QUEUE: "q"}), PodObject))
        for manifest in mixed_fleet(nodes):
            events.put_node(state, read_node(convert(manifest, NodeObject)))
        gpus = 8 * nodes
        manifests = [
            queue_manifest(f"q{n}", gpus / 2 // queues, weight=1 + n % 3) for n in range(queues)
        ]
        for manifest in (*manifests, queue_manifest(_GUEST, 1)):
            queue = read_queue(BERTH, convert(manifest, StatusObject))
            put_queue(state, queue.name, queue)
        events.mark_synced(state, self._now)
        for number in range(2 * gpus):
            self._submit(f"q{number % queues}", RefusedBy.BERTH)
        while self._play():
            pass

    def place(self) -> float:
        """Time this: a pod ends, its team submits another, and the GPU goes to the next in turn."""
        pod = self._running.pop(self._rng.choice(list(self._running)))
        began = time.perf_counter()
        events.remove_pod(self._engine, pod.uid, self._now)
        self._submit(pod.traits.queue, RefusedBy.BERTH)
        if not self._play():
            raise LabError("the freed GPU was given to no pod")
        return time.perf_counter() - began

    def reclaim(self) -> float:
        """Time a reclaim: a queue asks for its quota, a victim goes, and the pod is bound."""
        began = time.perf_counter()
        pod = self._submit(_GUEST, RefusedBy.SCHEDULER)
        self._play(_SECONDS_PER_RECLAIM)
        self._play()
        elapsed = time.perf_counter() - began
        if self._running.pop(pod.uid, None) is None:
            raise LabError("the guarantee was not reclaimed")
        events.remove_pod(self._engine, pod.uid, self._now)
        self._play()
        return elapsed

    def _submit(self, queue: str, refused_by: RefusedBy) -> Pod:
        name, traits = f"{next(self._numbers):08}", replace(self._template.traits, queue=queue)
        fields = {"uid": name, "name": name, "created": name, "refused_by": refused_by}
        pod = replace(self._template, traits=traits, **fields)
        events.put_pod(self._engine, pod, self._now)
        return pod

    def _play(self, seconds: float = _SECONDS_PER_DECISION) -> int:
        """Run the pass, do kube-scheduler's part and the API server's, and count the pods bound."""
        state, bound = self._engine, 0
        self._now += seconds
        run_cycle(state, self._now)
        for hold in [
            each for each in state.index.holds.values() if each.state is AllocationState.PLANNED
        ]:
            pod, offer = hold.pod, OfferedNodes(state.index.node_names.all_rows)
            [node, *_] = filter_nodes(state, pod, offer, self._now).passed or [""]
            gate.bind(state, gate.BindRequest(pod.uid, pod.namespace, pod.name, node), self._now)
        for action in state.take_actions():
            for pod, node, gpus, *_ in action.bindings if isinstance(action, Bind) else ():
                self._running[pod.uid] = replace(pod, node=node, recorded_gpus=gpus)
                events.put_pod(state, self._running[pod.uid], self._now)
                bound += 1
            for pod, _, _ in action.evictions if isinstance(action, Evict) else ():
                del self._running[pod.uid]
                events.remove_pod(state, pod.uid, self._now)
                self._submit(pod.traits.queue, RefusedBy.BERTH)
        return bound


def measure_decisions(nodes: int, decisions: int) -> dict[str, dict[int, float]]:
    """Return mean seconds by kind of decision and number of queues. The two take turns."""
    scenes = {queues: _Scene(queues, nodes) for queues in (FEW, MANY)}
    kinds: dict[str, Callable[[_Scene], float]] = {
        "Placing": _Scene.place,
        "Reclaim": _Scene.reclaim,
    }
    found = {kind: dict.fromkeys(scenes, 0.0) for kind in kinds}
    each = max(decisions // _TURNS, 1)
    for kind, decide in kinds.items():
        for _ in range(_TURNS):
            for queues, scene in scenes.items():
                found[kind][queues] += sum(decide(scene) for _ in range(each)) / (each * _TURNS)
    return found

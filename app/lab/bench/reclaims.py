"""What the engine takes to place a Deployment, or to find a large job's victims."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

import msgspec

from app.dialects import names
from app.dialects.core.nodes import read_node
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import NodeObject, PodObject, StatusObject, WorkloadObject
from app.dialects.queues import BERTH, read_queue
from app.dialects.schedulers import tas
from app.dialects.workloads.catalog import GroupKind, Workload
from app.kube.informer import decode
from app.lab.bench import features
from app.lab.bench.fleet import mixed_fleet
from app.lab.bench.population import PODS_PER_NODE, Population, PopulationPod, gpu_workload
from app.lab.bench.realistic_objects import uid_of
from app.lab.control_plane.api_client import Json
from app.lab.control_plane.processes import LabError
from app.runtime.runtime import Runtime
from app.server.cycle import IDLE_SECONDS, REST_SECONDS
from app.server.wiring import freeze_once
from app.settings import Settings
from app.simulate.builders import pod_manifest
from extender.colocation.node_usage import UsagePoll
from extender.engine import events
from extender.engine.cycle import run_cycle
from extender.engine.evict.evictor import eviction_failed
from extender.engine.metric_events import put_policy, put_poll, put_usage
from extender.engine.queue_events import put_queue
from extender.engine.verbs.filter import filter_nodes
from extender.index.node_names import OfferedNodes
from extender.index.node_table import GPU_COLUMN
from extender.telemetry.readings import Poll

_MOST_PASSES = 200
_REFUSED = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "0/1 nodes are available: 1 Insufficient nvidia.com/gpu.",
}


class ReclaimCase(NamedTuple):
    fit: int
    reclaim: int


CASES = (ReclaimCase(3, 3), ReclaimCase(6, 0), ReclaimCase(19, 1), ReclaimCase(10, 10))


class _Rig:
    """A scheduler with a stopwatch, which leaves out the reading of the objects that it is fed."""

    def __init__(self, nodes: Sequence[Json], gpus: int) -> None:
        freeze_once()
        settings = Settings.model_validate(features.SETTINGS)
        self._runtime = runtime = Runtime(settings)
        self._engine = state = runtime.engine
        self._now = runtime.now()
        runtime.now = lambda: self._now
        self._seconds = 0.0
        for node in nodes:
            events.put_node(state, read_node(convert(node, NodeObject)))
        for manifest in features.queues(gpus):
            queue = read_queue(BERTH, convert(manifest, StatusObject))
            put_queue(state, queue.name, queue)
        policy = convert(features.POLICY, StatusObject)
        put_policy(state, tas.read_policy(policy, settings.telemetry, ""))

    def put_owners(self, owners: Iterable[Json]) -> None:
        catalog = self._runtime.reader.grouper.catalog
        for owner in owners:
            kind = GroupKind.of(owner["apiVersion"], owner["kind"])
            workload = Workload.read(kind, convert(owner, WorkloadObject))
            catalog.objects[kind][workload.ref] = workload
            catalog.listed.add(kind)

    def put(self, pod: bytes) -> None:
        self._runtime.grouping.put(*decode(msgspec.Raw(pod), PodObject))

    def remove(self, uid: str) -> None:
        self._runtime.grouping.forget(uid)
        events.remove_pod(self._engine, uid, self._now)

    def decide(self, pods: Sequence[Json]) -> tuple[float, int]:
        """Return the seconds until all hold a place, and how many of them needed no victims."""
        state, uids = self._engine, [pod["metadata"]["uid"] for pod in pods]
        self._rest()
        for pod in pods:
            self._show(pod)
        for pod in pods:
            self._play_scheduler(pod)
        for _ in range(_MOST_PASSES):
            if all(uid in state.index.holds for uid in uids):
                break
            self._now += REST_SECONDS if state.scheduling_queue.has_due else IDLE_SECONDS
            self._timed(run_cycle, state, self._now)
        else:
            raise LabError("a pod was given no place")
        fitting = sum(not state.plans.by_member[uid].victims for uid in uids)
        for uid in uids:
            self.remove(uid)
        for uid in list(state.protections.pending_evictions):
            eviction_failed(state, uid, self._now, refused=False)
        return self._seconds, fitting

    def _rest(self) -> None:
        """Let a quiet minute pass, with fresh readings at its end."""
        state, nodes = self._engine, list(self._engine.index.nodes)
        self._now += 61
        events.mark_synced(state, self._now)
        poll = Poll(nodes, [0.0] * len(nodes), [0.0] * len(nodes))
        for metric in state.telemetry.wanted:
            put_poll(state, metric, poll, self._now, self._now)
        put_usage(state, UsagePoll([poll, poll], [{}, {}]), self._now, self._now)
        for _ in range(3):
            self._now += 1
            run_cycle(state, self._now)
        state.take_actions()
        self._seconds = 0

    def _play_scheduler(self, pod: Json) -> None:
        """Offer the nodes that have the GPUs or, if there are none, say so on the pod."""
        state, index = self._engine, self._engine.index
        known, rows = state.store.pods[pod["metadata"]["uid"]], index.node_names.all_rows
        rows = rows[index.table.free[rows, GPU_COLUMN] >= known.shape.gpus]
        if held := index.holds.get(known.uid):
            rows = index.node_names.offer([*index.node_names.names_of(rows), held.node]).rows
        if len(rows):
            self._timed(filter_nodes, state, known, OfferedNodes(rows), self._now)
        else:
            self._show(pod | {"status": {"phase": "Pending", "conditions": [_REFUSED]}})

    def _show(self, pod: Json) -> None:
        read = self._runtime.grouping.read(convert(pod, PodObject), "")
        self._timed(events.put_pod, self._engine, read, self._now)

    def _timed(self, work: Callable[..., object], *arguments: object) -> None:
        began = time.perf_counter()
        work(*arguments)
        self._seconds += time.perf_counter() - began


class _LargeCluster:
    def __init__(self, nodes: int, pods: int) -> None:
        self._population = population = Population(nodes, pods)
        self._rig = _Rig(population.nodes, population.gpus)
        self._numbers = count()
        self._rig.put_owners(population.owners())
        for member in population.gpu_pods + population.services:
            self._rig.put(population.text_of(member))

    def seconds_for(self, case: ReclaimCase) -> float:
        population, rig = self._population, self._rig
        ended = [each for each in population.gpu_pods if each.workload.gpus == 4][: case.fit]
        workload = gpu_workload(features.CLAIMANT, f"new-{next(self._numbers)}", 4)
        replicas = [PopulationPod(workload, f"{workload.name}-{n}", "") for n in range(sum(case))]
        rig.put_owners(workload.owners())
        for member in ended:
            rig.remove(uid_of(member.name))
        seconds, fitting = rig.decide(
            [msgspec.json.decode(population.text_of(m)) for m in replicas]
        )
        if fitting != case.fit:
            raise LabError(f"{fitting} replicas needed no victims, and not {case.fit}")
        for member in ended:
            rig.put(population.text_of(member))
        return seconds


class _FullCluster:
    """A cluster in which each GPU has a pod, and a gang is guaranteed half of the nodes."""

    def __init__(self, nodes: int) -> None:
        fleet = mixed_fleet(nodes)
        self._rig, self._size, self._numbers = _Rig(fleet, 8 * nodes), nodes // 2, count()
        for number in range(8 * nodes):
            pod = pod_manifest(
                f"small-{number}",
                labels={names.QUEUE: features.TEAMS[number // 8 % len(features.TEAMS)]},
                annotations={names.GPUS: str(number % 8)},
                nodeName=fleet[number // 8]["metadata"]["name"],
            )
            self._rig.put(msgspec.json.encode(_with_uid(pod)))

    def seconds(self) -> float:
        gang, labels = (f"job-{next(self._numbers)}", self._size), {names.QUEUE: features.CLAIMANT}
        members = [
            _with_uid(pod_manifest(f"{gang[0]}-{number}", 8, gang=gang, labels=labels))
            for number in range(self._size)
        ]
        return self._rig.decide(members)[0]


def measure_cases(nodes: int, repeats: int) -> dict[ReclaimCase, list[float]]:
    """Return each case's median seconds with all the pods, and with a tenth of them."""
    pods = nodes * PODS_PER_NODE
    clusters = [_LargeCluster(nodes, pods), _LargeCluster(nodes, pods // 10)]
    return {
        case: _medians([partial(each.seconds_for, case) for each in clusters], repeats)
        for case in CASES
    }


def measure_large_reclaim(nodes: int, repeats: int) -> list[float]:
    """Return the median seconds on these nodes, and on a tenth of them."""
    return _medians([_FullCluster(each).seconds for each in (nodes, nodes // 10)], repeats)


def _medians(runs: Sequence[Callable[[], float]], repeats: int) -> list[float]:
    """Return each run's median. The runs take turns, after one round that fills the caches."""
    rounds = [[run() for run in runs] for _ in range(1 + repeats)]
    return [statistics.median(seconds) for seconds in zip(*rounds[1:], strict=True)]


def _with_uid(pod: Json) -> Json:
    pod["metadata"]["uid"] = uid_of(pod["metadata"]["name"])
    return pod

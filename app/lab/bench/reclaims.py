"""How long the scheduler takes to place a Deployment, or to find a large job's victims."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

import msgspec

from app.dialects import names
from app.dialects.core.nodes import read_node
from app.dialects.core.storage import STORAGE_KINDS
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import NodeObject, PodObject, StatusObject, WorkloadObject
from app.dialects.queues import BERTH, read_queue
from app.dialects.schedulers import tas
from app.dialects.workloads.catalog import GroupKind, Workload
from app.kube.informer import decode
from app.lab.bench import features
from app.lab.bench.fleet import mixed_fleet
from app.lab.bench.population import PODS_PER_NODE, Population, PopulationPod
from app.lab.bench.realistic_objects import uid_of
from app.lab.control_plane.api_client import Json
from app.lab.control_plane.processes import LabError
from app.runtime.runtime import Runtime
from app.server.cycle import IDLE_SECONDS, REST_SECONDS
from app.server.wiring import freeze_once
from app.settings import Settings
from app.simulate.builders import pod_manifest
from extender.colocation.node_usage import UsagePoll
from extender.telemetry.readings import Poll

_MOST_CYCLES = 200
_REFUSED = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "0/1 nodes are available: 1 Insufficient nvidia.com/gpu.",
}


class ReclaimCase(NamedTuple):
    """A Deployment: how many of its replicas fit, and how many need victims."""

    fit: int
    reclaim: int


CASES = (ReclaimCase(3, 3), ReclaimCase(6, 0), ReclaimCase(19, 1), ReclaimCase(10, 10))
TEN_RECLAIM, ONE_RECLAIMS = ReclaimCase(0, 10), ReclaimCase(0, 1)


class _TimedScheduler:
    """A scheduler whose own work is timed, but not the reading of the objects that it is fed."""

    def __init__(self, nodes: Sequence[Json], gpus: int) -> None:
        freeze_once()
        settings = Settings.model_validate(features.SETTINGS)
        self._runtime = runtime = Runtime(settings)
        self._scheduler = scheduler = runtime.scheduler
        self._now = runtime.now()
        runtime.now = lambda: self._now
        self._seconds = 0.0
        for node in nodes:
            scheduler.put_node(read_node(convert(node, NodeObject)))
        for manifest in features.queues(gpus):
            queue = read_queue(BERTH, convert(manifest, StatusObject))
            scheduler.put_queue(queue.name, queue)
        policy = convert(features.POLICY, StatusObject)
        scheduler.put_policy(tas.read_policy(policy, settings.telemetry, ""))

    def put_owners(self, owners: Iterable[Json]) -> None:
        catalog = self._runtime.reader.grouper.catalog
        for owner in owners:
            kind = GroupKind.of(owner["apiVersion"], owner["kind"])
            workload = Workload.read(kind, convert(owner, WorkloadObject))
            catalog.objects[kind][workload.ref] = workload
            catalog.listed.add(kind)

    def put_storage(self, items: Iterable[Json]) -> None:
        kinds = {kind.name: kind for kind in STORAGE_KINDS}
        for item in items:
            kind = kinds[item["kind"]]
            self._scheduler.put_storage(kind.read(convert(item, kind.decoded_as)))
        self._scheduler.set_storage_complete(True)

    def put(self, pod: bytes) -> None:
        self._runtime.grouping.put(*decode(msgspec.Raw(pod), PodObject))

    def remove(self, uid: str) -> None:
        self._runtime.grouping.forget(uid)
        self._scheduler.remove_pod(uid, self._now)

    def decide(self, pods: Sequence[Json]) -> tuple[float, int]:
        """Return the seconds until all hold a place, and how many of them needed no victims."""
        scheduler, uids = self._scheduler, [pod["metadata"]["uid"] for pod in pods]
        self._rest()
        for pod in pods:
            self._show(pod)
        for pod in pods:
            self._play_kube_scheduler(pod)
        for _ in range(_MOST_CYCLES):
            if all(uid in scheduler.pods.holds for uid in uids) and not scheduler.is_marking:
                break
            self._now += REST_SECONDS if scheduler.has_units_due else IDLE_SECONDS
            self._timed(scheduler.run_cycle, self._now)
        else:
            raise LabError("a pod was given no place")
        fitting = sum(1 for uid in uids if not scheduler.pods.waits_for_victims(uid))
        for uid in uids:
            self.remove(uid)
        for uid in list(scheduler.pods.being_evicted):
            scheduler.eviction_failed(uid, self._now, refused=False)
        return self._seconds, fitting

    def _rest(self) -> None:
        """Let a quiet minute pass, with fresh readings at its end."""
        scheduler, nodes = self._scheduler, list(self._scheduler.nodes.by_name)
        self._now += 61
        scheduler.mark_synced(self._now)
        poll = Poll(nodes, [0.0] * len(nodes), [0.0] * len(nodes))
        for metric in scheduler.telemetry.wanted_metrics():
            scheduler.put_poll(metric, poll, self._now, self._now)
        scheduler.put_usage(UsagePoll([poll, poll], [{}, {}]), self._now, self._now)
        for _ in range(3):
            self._now += 1
            scheduler.run_cycle(self._now)
        scheduler.take_actions()
        self._seconds = 0

    def _play_kube_scheduler(self, pod: Json) -> None:
        """Offer the nodes that have the GPUs or, if there are none, say so on the pod."""
        scheduler = self._scheduler
        known = scheduler.pods.by_uid[pod["metadata"]["uid"]]
        nodes = scheduler.nodes.with_free_gpus(known.shape.gpus)
        if held := scheduler.pods.holds.get(known.uid):
            nodes.append(held.node)
        if nodes:
            self._timed(scheduler.filter, known, scheduler.nodes.offer(nodes), self._now)
        else:
            self._show(pod | {"status": {"phase": "Pending", "conditions": [_REFUSED]}})

    def _show(self, pod: Json) -> None:
        read = self._runtime.grouping.read(convert(pod, PodObject), "")
        self._timed(self._scheduler.put_pod, read, self._now)

    def _timed(self, work: Callable[..., object], *arguments: object) -> None:
        began = time.perf_counter()
        work(*arguments)
        self._seconds += time.perf_counter() - began


class _LargeCluster:
    def __init__(self, population: Population) -> None:
        self._population = population
        self._timed_scheduler = _TimedScheduler(population.nodes, population.gpus)
        self._numbers = count()
        self._timed_scheduler.put_owners(population.owners())
        self._timed_scheduler.put_storage(population.storage())
        for member in population.gpu_pods + population.services:
            self._timed_scheduler.put(population.text_of(member))

    def seconds_for(self, case: ReclaimCase) -> float:
        population, timed = self._population, self._timed_scheduler
        ended = [each for each in population.gpu_pods if each.workload.gpus == 4][: case.fit]
        workload = population.new_workload(features.CLAIMANT, f"new-{next(self._numbers)}", 4)
        replicas = [PopulationPod(workload, f"{workload.name}-{n}", "") for n in range(sum(case))]
        timed.put_owners(workload.owners())
        for member in ended:
            timed.remove(uid_of(member.name))
        seconds, fitting = timed.decide(
            [msgspec.json.decode(population.text_of(m)) for m in replicas]
        )
        if fitting != case.fit:
            raise LabError(f"{fitting} replicas needed no victims, and not {case.fit}")
        for member in ended:
            timed.put(population.text_of(member))
        return seconds


class _FullCluster:
    """A cluster with one pod on each GPU, in which a gang is guaranteed half of the nodes."""

    def __init__(self, nodes: int) -> None:
        fleet = mixed_fleet(nodes)
        self._timed_scheduler, self._size, self._numbers = (
            _TimedScheduler(fleet, 8 * nodes),
            nodes // 2,
            count(),
        )
        for number in range(8 * nodes):
            pod = pod_manifest(
                f"small-{number}",
                labels={names.QUEUE: features.TEAMS[number // 8 % len(features.TEAMS)]},
                annotations={names.GPUS: str(number % 8)},
                nodeName=fleet[number // 8]["metadata"]["name"],
            )
            self._timed_scheduler.put(msgspec.json.encode(_with_uid(pod)))

    def seconds(self) -> float:
        gang, labels = (f"job-{next(self._numbers)}", self._size), {names.QUEUE: features.CLAIMANT}
        members = [
            _with_uid(pod_manifest(f"{gang[0]}-{number}", 8, gang=gang, labels=labels))
            for number in range(self._size)
        ]
        return self._timed_scheduler.decide(members)[0]


def measure_cases(nodes: int, repeats: int, *, constrained: bool) -> dict[ReclaimCase, list[float]]:
    """Return each case's median seconds with all the pods, and with a tenth of them."""
    pods = nodes * PODS_PER_NODE
    populations = (Population(nodes, each, constrained=constrained) for each in (pods, pods // 10))
    clusters = list(map(_LargeCluster, populations))
    return {
        case: _medians([partial(each.seconds_for, case) for each in clusters], repeats)
        for case in (*CASES, TEN_RECLAIM, ONE_RECLAIMS)
    }


def measure_large_reclaim(nodes: int, repeats: int) -> list[float]:
    """Return the median seconds on these nodes, and on a tenth of them."""
    return _medians([_FullCluster(each).seconds for each in (nodes, nodes // 10)], repeats)


def _medians(runs: Sequence[Callable[[], float]], repeats: int) -> list[float]:
    """Return each run's median. The runs take turns, and the first round only fills the caches."""
    rounds = [[run() for run in runs] for _ in range(1 + repeats)]
    return [statistics.median(seconds) for seconds in zip(*rounds[1:], strict=True)]


def _with_uid(pod: Json) -> Json:
    pod["metadata"]["uid"] = uid_of(pod["metadata"]["name"])
    return pod

"""The engine among fakes of kube-scheduler, kubelet and the workloads' controllers."""

from collections import Counter
from itertools import count

from msgspec.structs import replace

from extender.engine.verbs.filter_result import FilterResult
from extender.model.constraints import Requirement
from extender.model.gang import GroupSpec, Membership
from extender.model.node import Node
from extender.model.pod import LaterStage, Pod, RefusedBy
from extender.model.preemption import DisruptionBudget
from extender.placement.node_affinity import mismatch
from extender.state.actions import RecordMinimums
from tests.support.builders import LOST, a_pod
from tests.support.engine import EngineHarness

START = 1_000_000
_NUMBERS = count(1)


def job(queue, name, gpus=1, *, age=100, on="", traits=(), bare=False, labels=(), **details):
    """A pod that has run, or waited, for `age` seconds. Its controller replaces it."""
    labels = dict(labels) | ({"berth.dev/queue": queue} if queue else {})
    pod = a_pod(name, gpus, on=on, labels=labels, created=next(_NUMBERS), **details)
    owned = {"if_evicted": LOST} if bare else {"owner": name, "movable": True}
    return replace(pod, since=START - age, traits=replace(pod.traits, **owned | dict(traits)))


def jobs(queue, name, number, gpus=1, **details):
    return [job(queue, f"{name}-{each}", gpus, **details) for each in range(number)]


def gang(queue, name, nodes, gpus=1, *, size=None, **details):
    """A gang's members. `nodes` has the node of each, or is the number that wait."""
    nodes = [""] * nodes if isinstance(nodes, int) else nodes
    size = size or len(nodes)
    return [
        job(queue, f"{name}-{number}", gpus, on=node, gang=(name, size), **details)
        for number, node in enumerate(nodes)
    ]


def staged(name, queue="", workers=1):
    """Return a leader, and the workers that its controller creates once it runs."""
    root, key = GroupSpec(f"default/{name}", 1, 1), f"default/{name}"
    late = Membership(key, (root, GroupSpec("workers", workers, late=True)))
    later = [replace(each, gang=late) for each in jobs(queue, f"{name}-worker", workers, 8)]
    first = Membership(key, (root, GroupSpec("leader", 1)))
    stages = (LaterStage(replace(later[0], uid="example"), workers),)
    return replace(job(queue, f"{name}-leader", 8), gang=first, later_stages=stages), later


def budget(allowed, name="web", **labels):
    selector = tuple(Requirement(key, "In", (value,)) for key, value in labels.items())
    return DisruptionBudget(name, "default", name, selector, allowed)


class FakeCluster(EngineHarness):
    """An engine harness whose `run` also schedules, evicts and replaces pods.

    An evicted pod takes a second to go. The replacement of the pod `x` is named `x'`.
    """

    def __init__(self, *objects, **config):
        super().__init__(**config)
        self.state.epoch = START - self.now
        self.log = []
        """Every eviction so far."""
        self.ends = {}
        """When pods finish, by UID, in Unix time."""
        self.add(*sorted(objects, key=lambda each: (not isinstance(each, Node), type(each) is Pod)))

    @property
    def pods(self):
        return self.state.store.pods

    @property
    def unix_time(self):
        return int(self.state.unix_time(self.now))

    def running(self):
        return {
            uid: pod.node
            for uid, pod in self.pods.items()
            if pod.node and not (pod.terminating or pod.is_holder_pod)
        }

    def gpus(self):
        """Return the GPUs in use, by queue."""
        used = Counter()
        for uid in self.running():
            used[self.pods[uid].traits.queue] += self.pods[uid].shape.gpus
        return used

    def victims(self):
        """Return the reason for each eviction so far, by the pod's UID."""
        return {each.pod.uid: each.reason for each in self.log}

    def run(self, seconds=8, step=1):
        for _ in range(0, seconds, step):
            self._end_pods()
            self.tick(step)
            for pod in sorted((p for p in self.pods.values() if not p.node), key=lambda p: p.rank):
                self._schedule(pod)
            self.tick()
            self._evict()
            for (pod,) in self.take(RecordMinimums):
                self.add(replace(self.pods[pod.uid], recorded_minimums=pod.recorded_minimums))
            for uid in self.deleted_holder_pods():
                self.add(replace(self.pods[uid], terminating=True, gone_by=self.unix_time + 2))
        return self

    def offered_nodes(self, pod):
        """Return the nodes that pass kube-scheduler's own filters."""
        return [name for name in self.state.index.nodes if self._has_room(name, pod.shape)]

    def replace_pod(self, pod):
        """Create the pod that a controller would in place of this one."""
        name, created = f"{pod.uid}'", next(_NUMBERS)
        unbound = replace(pod, node="", recorded_gpus=0, holder_pod_names=(), not_started="")
        unbound = replace(unbound, terminating=False, recorded_minimums=())
        self.add(
            replace(unbound, uid=name, name=name, created=created, since=self.unix_time, gone_by=0)
        )

    def _end_pods(self):
        for uid, pod in list(self.pods.items()):
            if (pod.terminating and pod.gone_by <= self.unix_time + 1) or (
                pod.node and self.ends.get(uid, self.unix_time + 1) <= self.unix_time
            ):
                self.delete(uid)

    def _schedule(self, pod):
        if pod.has_queue_gate and self.state.store.pending.get(pod.uid) in self.state.timers.ungate:
            self.add(pod := replace(pod, has_queue_gate=False))
        if self.pods[pod.uid].node or pod.has_queue_gate:
            return
        offered = self.offered_nodes(pod)
        result = self.filter(pod, offered) if offered else FilterResult()
        if not result.any_passed:
            self.add(replace(pod, refused_by=RefusedBy.BERTH if offered else RefusedBy.SCHEDULER))
            return
        self.bind(pod, (result.passed or offered)[0])
        for uid in self.write_bindings():
            self.add(replace(self.pods[uid], since=self.unix_time, refused_by=RefusedBy.NOBODY))

    def _has_room(self, name, shape):
        node_info = self.state.index.node_infos[name]
        sizes, used = node_info.node.allocatable, node_info.used
        fits = all(used.get(key, 0) + need <= sizes.get(key, 0) for key, need in shape.requests)
        return fits and not mismatch(shape.constraints, node_info.node)

    def _evict(self):
        for uid, eviction in self.evictions().items():
            self.log.append(eviction)
            pod = self.pods[uid]
            self.add(replace(pod, terminating=True, gone_by=self.unix_time + 1))
            if pod.traits.owner:
                self.replace_pod(pod)

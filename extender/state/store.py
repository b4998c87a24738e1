"""Every pod that Berth knows, the pending ones among them, and the gangs that they form.

The engine's event handlers write it. A pod is in `pending` exactly while it has no node, and a gang
exists exactly while it has a member. A unit that is dropped is marked `removed`, and the caller
must then pass it to `lifecycle.finish`.
"""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain

from extender.model.pod import Pod, PodPhase
from extender.state.gangs import Gang, keys_of
from extender.state.pods import GateState, PendingPod
from extender.state.units import Unit

_TOMBSTONES = 8192


class PodStore:
    """Pods by UID, and gangs and subgroups by key."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.pending: dict[str, PendingPod] = {}
        self.gangs: dict[str, Gang] = {}
        self.unconfirmed: dict[str, float] = {}
        """When a verb first showed each pod that the watch has not."""
        self.invalid: set[str] = set()
        self.found_running: dict[Gang, None] = {}
        """The gangs that were first seen bound, until room is kept for what they lack."""
        self.stopped_workloads: OrderedDict[str, None] = OrderedDict()
        """The UIDs of the latest workloads that were deleted, or that want no pods for now."""
        self._by_name: dict[str, dict[str, Pod]] = {}
        """By namespace first."""
        self._deleted: OrderedDict[str, None] = OrderedDict()

    def put(self, pod: Pod) -> list[Gang]:
        """Add or update a pod, and return the groups that this left empty."""
        if old := self.pods.get(pod.uid):
            self._unlist(old)
        self.pods[pod.uid] = pod
        self._by_name.setdefault(pod.namespace, {})[pod.name] = pod
        if pod.error:
            self.invalid.add(pod.uid)
        if pod.node:
            self._remove_pending(pod.uid)
        elif pending := self.pending.get(pod.uid):
            pending.pod = pod
        else:
            gate = GateState.CLOSED if pod.has_queue_gate else GateState.OPEN
            self.pending[pod.uid] = PendingPod(pod, gate)
        self._join_gang(pod)
        return self._remove_empty_groups(old) if old else []

    def remove(self, uid: str) -> list[Gang]:
        """Remove a known pod, and return the groups that this left empty."""
        pod = self.pods.pop(uid)
        self._unlist(pod)
        self._remove_pending(uid)
        self.unconfirmed.pop(uid, None)
        return self._remove_empty_groups(pod)

    def mark_deleted(self, uid: str) -> None:
        """Remember a deleted pod, so that a verb already on its way does not bring it back."""
        _remember(self._deleted, uid)

    def mark_stopped(self, workload: str) -> None:
        _remember(self.stopped_workloads, workload)

    def is_deleted(self, uid: str) -> bool:
        return uid in self._deleted

    def named(self, namespace: str, name: str) -> Pod | None:
        return self._by_name.get(namespace, {}).get(name)

    def gang_of(self, pod: Pod) -> Gang | None:
        return self.gangs.get(pod.gang.key) if pod.gang else None

    def groups_of(self, pod: Pod) -> list[Gang]:
        """Return the pod's gang and its subgroups, outermost first."""
        keys = keys_of(pod.gang) if pod.gang else ()
        return [self.gangs[key] for key in keys if key in self.gangs]

    def unstarted_gang_of(self, pod: Pod) -> Gang | None:
        """Return the group that the pod must start with, or None if it starts alone."""
        if pod.gang is None:
            return None
        outermost = next((gang for gang in self.groups_of(pod) if gang.below_minimum), None)
        return outermost if outermost and outermost.starts_together else None

    def completes_a_gang(self, pod: Pod) -> bool:
        """Say whether a pod's gang runs, and may need this pod in order to go on."""
        gang = self.gang_of(pod)
        return bool(gang and gang.running and (gang.below_minimum or gang.is_staged))

    def unit_of(self, pending: PendingPod) -> Unit:
        """Return what the pod is scheduled as: its unstarted gang, or itself."""
        return self.unstarted_gang_of(pending.pod) or pending

    def key_of(self, pod: Pod) -> str:
        """Return the key of that unit, for a pod that need not be in the store."""
        gang = self.unstarted_gang_of(pod)
        return gang.key if gang else pod.uid

    def unit(self, key: str) -> Unit | None:
        return self.gangs.get(key) or self.pending.get(key)

    def units(self) -> Iterator[Unit]:
        return chain(self.pending.values(), self.gangs.values())

    def _join_gang(self, pod: Pod) -> None:
        if pod.gang is None or pod.phase is PodPhase.FAILED:
            return
        if pod.terminating or (not pod.node and (pod.has_other_gate or pod.error)):
            return
        parent = None
        for key, spec in zip(keys_of(pod.gang), pod.gang.groups, strict=True):
            gang = self.gangs.get(key)
            if gang is None:
                name = f"{parent.name}/{spec.name}" if parent else spec.name
                gang = self.gangs[key] = Gang(name, pod.rank[1:], parent, key=key)
                if pod.node and not parent:
                    self.found_running[gang] = None
                if parent:
                    parent.children[key] = gang
            gang.add(pod, pod.gang, spec, self.pending.get(pod.uid))
            parent = gang

    def _unlist(self, pod: Pod) -> None:
        self.invalid.discard(pod.uid)
        if (named := self.named(pod.namespace, pod.name)) and named.uid == pod.uid:
            del self._by_name[pod.namespace][pod.name]
            if not self._by_name[pod.namespace]:
                del self._by_name[pod.namespace]
        if pod.gang:
            # Innermost first: a subgroup asks the whole gang which members are of this run.
            for gang, spec in [*zip(self.groups_of(pod), pod.gang.groups, strict=False)][::-1]:
                gang.remove(pod, pod.gang, spec)

    def _remove_pending(self, uid: str) -> None:
        if pending := self.pending.pop(uid, None):
            pending.removed = True

    def _remove_empty_groups(self, pod: Pod) -> list[Gang]:
        empty = [g for g in self.groups_of(pod) if not (g.pending_specs or g.running_specs)]
        for gang in empty:
            gang.removed = True
            self.found_running.pop(gang, None)
            del self.gangs[gang.key]
            if gang.parent:
                del gang.parent.children[gang.key]
        return empty


def _remember(latest: OrderedDict[str, None], uid: str) -> None:
    latest[uid] = None
    if len(latest) > _TOMBSTONES:
        latest.popitem(last=False)

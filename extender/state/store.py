"""Every pod that Berth knows, which of them wait, and the gangs they form."""

from collections import OrderedDict

from extender.model.pod import Pod, PodPhase
from extender.state.gangs import Gang, keys_of
from extender.state.pods import GateState, QueuedPod

_TOMBSTONES = 8192


class PodStore:
    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.pending: dict[str, QueuedPod] = {}
        self.gangs: dict[str, Gang] = {}
        """Subgroups too."""
        self.unconfirmed: dict[str, float] = {}
        """When a verb first showed each pod that the watch has not."""
        self.invalid: set[str] = set()
        self._uid_by_name: dict[tuple[str, str], str] = {}
        self._deleted: OrderedDict[str, None] = OrderedDict()

    def put(self, pod: Pod) -> None:
        if old := self.pods.get(pod.uid):
            self._unlist(old)
        self.pods[pod.uid] = pod
        self._uid_by_name[pod.namespace, pod.name] = pod.uid
        if pod.error:
            self.invalid.add(pod.uid)
        if pod.node:
            self.pending.pop(pod.uid, None)
        else:
            door = GateState.CLOSED if pod.has_queue_gate else GateState.OPEN
            self.pending.setdefault(pod.uid, QueuedPod(pod, door)).pod = pod
        self._join_gang(pod)
        if old:
            self._disband(old)

    def remove(self, uid: str) -> None:
        if pod := self.pods.pop(uid, None):
            self._unlist(pod)
            self._disband(pod)
        self.pending.pop(uid, None)
        self.unconfirmed.pop(uid, None)

    def mark_deleted(self, uid: str) -> None:
        """Remember a deleted pod, so that a verb already on its way does not bring it back."""
        self._deleted[uid] = None
        if len(self._deleted) > _TOMBSTONES:
            self._deleted.popitem(last=False)

    def is_deleted(self, uid: str) -> bool:
        return uid in self._deleted

    def named(self, namespace: str, name: str) -> Pod | None:
        return self.pods.get(self._uid_by_name.get((namespace, name), ""))

    def gang_of(self, pod: Pod) -> Gang | None:
        return self.gangs.get(pod.gang.key) if pod.gang else None

    def groups_of(self, pod: Pod) -> list[Gang]:
        """Return the pod's gang and its subgroups, outermost first."""
        keys = keys_of(pod.gang) if pod.gang else ()
        return [self.gangs[key] for key in keys if key in self.gangs]

    def unstarted_gang_of(self, pod: Pod) -> Gang | None:
        """Return the group that the pod must start with. Members beyond that start alone."""
        if pod.gang is None:
            return None
        outermost = next((gang for gang in self.groups_of(pod) if gang.below_minimum), None)
        return outermost if outermost and outermost.starts_together else None

    def key_of(self, pod: Pod) -> str:
        """Name what the pod is planned as: its gang, or itself."""
        gang = self.unstarted_gang_of(pod)
        return gang.key if gang else pod.uid

    def _join_gang(self, pod: Pod) -> None:
        if pod.gang is None or pod.phase is PodPhase.FAILED:
            return
        if pod.terminating or (not pod.node and (pod.has_other_gate or pod.error)):
            return
        parent = None
        for key, terms in zip(keys_of(pod.gang), pod.gang.groups, strict=True):
            gang = self.gangs.get(key)
            if gang is None:
                name = f"{parent.name}/{terms.name}" if parent else terms.name
                gang = self.gangs[key] = Gang(key, name, pod.rank, parent)
                if parent:
                    parent.children[key] = gang
            gang.add(pod, pod.gang, terms, self.pending.get(pod.uid))
            parent = gang

    def _unlist(self, pod: Pod) -> None:
        self.invalid.discard(pod.uid)
        if self._uid_by_name.get((pod.namespace, pod.name)) == pod.uid:
            del self._uid_by_name[pod.namespace, pod.name]
        if pod.gang:
            # Innermost first: a subgroup asks the whole gang which members are of this run.
            for gang, terms in [*zip(self.groups_of(pod), pod.gang.groups, strict=False)][::-1]:
                gang.remove(pod.uid, pod.gang, terms)

    def _disband(self, pod: Pod) -> None:
        """Drop the groups that a pod has left empty."""
        for gang in self.groups_of(pod):
            if not (gang.pending_specs or gang.running_specs):
                del self.gangs[gang.key]
                if gang.parent:
                    del gang.parent.children[gang.key]

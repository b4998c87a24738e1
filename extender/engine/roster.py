"""Every pod that Berth knows, which of them wait, and the gangs they form."""

from collections import Counter, OrderedDict
from dataclasses import dataclass, field

from extender.model.pod import Phase, Pod, Rank
from extender.model.refusal import Obstacle, Refusal
from extender.placement.planner import Shape

_TOMBSTONES = 8192


@dataclass(slots=True)
class Pending:
    """A pod with no node yet, and what the verbs have shown about it."""

    pod: Pod
    ours: bool = False
    """Its scheduler calls Berth. A pod of another scheduler is never planned."""
    examined: bool = False
    """Berth has judged it once, so the refusal in its status is old news."""
    parked: bool = False
    """Berth refused it last, so kube-scheduler will not try again unless woken."""
    written: bool = False
    """Its Binding is written, and the watch has yet to show it."""
    reported: str = ""
    """The fault last shown on it."""
    avoided: bytes = b""
    avoided_at: float = 0

    @property
    def shape(self) -> Shape:
        return Shape(self.pod.demand, self.avoided)


@dataclass(slots=True)
class Gang:
    key: str
    rank: Rank
    ours: bool = False
    pending: dict[str, Pending] = field(default_factory=dict)
    """Members that could start: neither gated nor faulty."""
    sizes: Counter[int] = field(default_factory=Counter)
    """What the pending members say the size is."""
    running: dict[str, Pod] = field(default_factory=dict)
    succeeded: dict[str, Pod] = field(default_factory=dict)
    extras_released: bool = False
    """The gang has started, and its surplus members have been left to start alone."""
    _done: int | None = None

    @property
    def started(self) -> int:
        if self._done is None:
            self._done = self._count_done() if self.succeeded else 0
        return len(self.running) + self._done

    @property
    def size(self) -> int:
        return max(self.sizes, default=0)

    @property
    def missing(self) -> int:
        return max(self.size - self.started, 0)

    @property
    def forming(self) -> bool:
        return self.size > 1 and self.missing > 0

    def obstacle(self) -> Obstacle | None:
        """Say why there is no point in planning the gang, if that is so."""
        if len(self.sizes) > 1:
            return Obstacle(Refusal.GANG_DISAGREES, " or ".join(map(str, sorted(self.sizes))))
        if len(self.pending) < self.missing:
            present = len(self.pending) + self.started
            return Obstacle(Refusal.GANG_INCOMPLETE, figures=f"{present} of {self.size} are here")
        return None

    def members_changed(self) -> None:
        self._done = None

    def _count_done(self) -> int:
        """Count the succeeded members of this run. An earlier run may have had the same name."""
        live = [*self.running.values(), *(each.pod for each in self.pending.values())]
        controllers = {pod.controller for pod in live if pod.controller}
        since = min((pod.created for pod in self.running.values()), default=None)
        return sum(
            pod.controller in controllers or (since is not None and pod.finished > since)
            for pod in self.succeeded.values()
        )


class Roster:
    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.pending: dict[str, Pending] = {}
        self.gangs: dict[str, Gang] = {}
        self.unconfirmed: dict[str, float] = {}
        """When a verb first showed each pod that the watch has not."""
        self.faulty: set[str] = set()
        self._uid_by_name: dict[tuple[str, str], str] = {}
        self._deleted: OrderedDict[str, None] = OrderedDict()

    def put(self, pod: Pod) -> None:
        if old := self.pods.get(pod.uid):
            self._unlist(old)
        self.pods[pod.uid] = pod
        self._uid_by_name[pod.namespace, pod.name] = pod.uid
        if pod.fault:
            self.faulty.add(pod.uid)
        if pod.node:
            self.pending.pop(pod.uid, None)
        else:
            self.pending.setdefault(pod.uid, Pending(pod)).pod = pod
        self._join_gang(pod)

    def remove(self, uid: str) -> None:
        if pod := self.pods.pop(uid, None):
            self._unlist(pod)
        self.pending.pop(uid, None)
        self.unconfirmed.pop(uid, None)

    def bury(self, uid: str) -> None:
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

    def unstarted_gang_of(self, pod: Pod) -> Gang | None:
        """Return the gang that the pod must start with. Members beyond the size start alone."""
        gang = self.gang_of(pod)
        return gang if gang and gang.forming else None

    def key_of(self, pod: Pod) -> str:
        """Name what the pod is planned as: its gang, or itself."""
        gang = self.unstarted_gang_of(pod)
        return gang.key if gang else pod.uid

    def _join_gang(self, pod: Pod) -> None:
        if pod.gang is None or pod.phase is Phase.FAILED:
            return
        if pod.terminating or (not pod.node and (pod.gated or pod.fault)):
            return
        gang = self.gangs.setdefault(pod.gang.key, Gang(pod.gang.key, pod.rank))
        gang.members_changed()
        if pod.phase is Phase.SUCCEEDED:
            gang.succeeded[pod.uid] = pod
        elif pod.node:
            gang.running[pod.uid] = pod
        else:
            gang.rank = min(gang.rank, pod.rank) if gang.pending else pod.rank
            gang.pending[pod.uid] = self.pending[pod.uid]
            gang.sizes[pod.gang.size] += 1

    def _unlist(self, pod: Pod) -> None:
        self.faulty.discard(pod.uid)
        if self._uid_by_name.get((pod.namespace, pod.name)) == pod.uid:
            del self._uid_by_name[pod.namespace, pod.name]
        if pod.gang is None or (gang := self.gang_of(pod)) is None:
            return
        if gang.pending.pop(pod.uid, None):
            gang.sizes -= Counter([pod.gang.size])
        gang.running.pop(pod.uid, None)
        gang.succeeded.pop(pod.uid, None)
        gang.members_changed()
        if not (gang.pending or gang.running or gang.succeeded):
            del self.gangs[gang.key]

"""A gang as a tree of subgroups, put together from what its members say.

The outermost group that lacks members is *forming*: it is planned, held and bound as one. So a job
starts at its minimum, a further subgroup starts whole, and any other member starts alone.
"""

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from extender.model.gang import Group, Locality, Membership
from extender.model.pod import Phase, Pod, Rank, RefusedBy
from extender.model.refusal import Obstacle, Refusal
from extender.placement.cohorts import Shape

_Key = TypeVar("_Key")

_MAX_ABSENCES = 4


class Door(Enum):
    """Where a pod stands with Berth's scheduling gate. It only ever moves down this list."""

    SHUT = auto()
    OPENING = auto()
    OPEN = auto()


class Hearsay(NamedTuple):
    """What the status and the gates of a waiting pod say. Only explanations read it."""

    message: str = ""
    """kube-scheduler's last word."""
    cause: str = ""
    """The part of that which is not about any rule that Berth has too."""
    advice: str = ""
    everywhere: bool = False
    """The cause holds whatever the node."""
    gates: tuple[str, ...] = ()


_NOTHING_SAID = Hearsay()


@dataclass(slots=True)
class Pending:
    """A pod with no node yet, and what the verbs have shown about it."""

    pod: Pod
    door: Door = Door.OPEN
    ours: bool = False
    """Its scheduler calls Berth. A pod of another scheduler is never planned."""
    examined: bool = False
    """Berth has judged it once, so the refusal in its status is old news."""
    parked: bool = False
    """Berth refused it last, so kube-scheduler will not try again unless woken."""
    written: bool = False
    """Its Binding is written, and the watch has yet to show it."""
    reported: tuple[str, str, str] = ("", "", "")
    """The fault, the caveat and the word on its wiring that were last shown on it."""
    barred: str = ""
    """What it was last told about its queue."""
    absences: int = 0
    """How many holds it has left unused since `/filter` last saw it."""
    avoided: bytes = b""
    avoided_at: float = 0
    hearsay: Hearsay = _NOTHING_SAID

    @property
    def shape(self) -> Shape:
        return Shape(self.pod.demand, self.avoided)

    @property
    def was_tried(self) -> bool:
        """kube-scheduler has refused it, or cannot try it until Berth opens the gate."""
        refused = self.parked or self.pod.refused_by is not RefusedBy.NOBODY
        return refused and self.door is not Door.OPENING

    @property
    def is_stranded(self) -> bool:
        """kube-scheduler finds no room for it, and so does not bring it to Berth."""
        pod = self.pod
        refused = pod.refused_by is RefusedBy.SCHEDULER and not pod.lacks_more_than_room
        return refused and self.examined and self.absences < _MAX_ABSENCES


class Needs(NamedTuple):
    pods: int
    groups: int


@dataclass(eq=False, slots=True)
class Gang:
    """A whole gang, or a subgroup of one. Its members include those of its subgroups."""

    key: str
    name: str
    rank: Rank
    parent: "Gang | None" = None
    children: "dict[str, Gang]" = field(default_factory=dict)
    pending: dict[str, Pending] = field(default_factory=dict)
    """Members that could start: neither gated nor faulty."""
    running: dict[str, Pod] = field(default_factory=dict)
    succeeded: dict[str, Pod] = field(default_factory=dict)
    asked: Counter[Group] = field(default_factory=Counter)
    """What the pending members say the minimums are."""
    agreed: Counter[Group] = field(default_factory=Counter)
    """What the others say."""
    localities: Counter[Locality] = field(default_factory=Counter)
    """Of the pending members."""
    awaits: Obstacle | None = None
    adopted: bool = False
    extras_released: bool = False
    """It has started, and its surplus members have been left to start without it."""
    has_had_batch: bool = False
    first_asked: tuple[float, int] | None = None
    """When `/filter` first had a member, and how many were yet to be created then."""
    _finishing: bool = False
    _done: Set[str] | None = None
    _needs: Needs | None = None

    @property
    def root(self) -> "Gang":
        return self.parent.root if self.parent else self

    @property
    def ours(self) -> bool:
        return self.root.adopted

    @property
    def terms(self) -> Group:
        return max(self.asked or self.agreed, key=lambda group: (group.pods, group.groups))

    @property
    def needs(self) -> Needs:
        if self._needs is None:
            terms, late = self.terms, [each for each in self.children.values() if each.terms.late]
            pods = terms.pods + sum(each.terms.pods for each in late)
            self._needs = Needs(pods, terms.groups + len(late))
        return self._needs

    @property
    def started(self) -> int:
        return len(self.running) + len(self.done)

    @property
    def done(self) -> Set[str]:
        """The succeeded members of this run. An earlier run may have had the same name."""
        if not self.succeeded:
            return self.succeeded.keys()
        if self.parent:
            return self.succeeded.keys() & self.root.done
        if self._done is None:
            live = [*self.running.values(), *(each.pod for each in self.pending.values())]
            controllers = {pod.controller for pod in live if pod.controller}
            since = min((pod.created for pod in self.running.values()), default=None)
            self._done = {
                pod.uid
                for pod in self.succeeded.values()
                if pod.controller in controllers or (since is not None and pod.finished > since)
            }
        return self._done

    @property
    def finishing(self) -> bool:
        """A member has succeeded while others run, even if it has since been deleted.

        The stages of a gang that has no minimum of its own finish each by itself.
        """
        if self.parent and any(self.parent.needs):
            return self.parent.finishing
        return self._finishing or bool(self.done)

    @property
    def missing_groups(self) -> int:
        if not self.needs.groups:
            return 0
        standing = sum(any(each.needs) and not each.lacking for each in self.children.values())
        return max(self.needs.groups - standing, 0)

    @property
    def lacking(self) -> bool:
        return self.started < self.needs.pods or self.missing_groups > 0 or bool(self.awaits)

    @property
    def forming(self) -> bool:
        """One pod that may go anywhere needs no plan: it is left to start alone."""
        if not self.lacking or any(each.lacking for each in self._ancestors()):
            return False
        return self.needs.pods > 1 or bool(self.needs.groups or self.localities or self.awaits)

    def stands_without(self, lost: Set[str]) -> bool:
        """Say whether the running members would meet the minimums without these."""
        standing = (
            any(each.needs) and each.stands_without(lost) for each in self.children.values()
        )
        left = len(self.running) - sum(uid in self.running for uid in lost)
        return left >= self.needs.pods and sum(standing) >= self.needs.groups and not self.awaits

    def tree(self) -> Iterator["Gang"]:
        yield self
        for child in self.children.values():
            yield from child.tree()

    def discord(self) -> Obstacle | None:
        """Say what the pending members disagree on, if anything."""
        for group in self.tree():
            if len(group.asked) > 1:
                sizes = sorted({terms.pods for terms in group.asked})
                cause = (
                    " or ".join(map(str, sizes))
                    if len(sizes) > 1
                    else "not all have the same roles"
                )
                return Obstacle(Refusal.GANG_DISAGREES, cause)
        wishes: dict[str, set[str]] = {}
        for locality in self.localities:
            wishes.setdefault(locality.scope, set()).add(_wish(locality))
        for differing in wishes.values():
            if len(differing) > 1:
                return Obstacle(Refusal.LEVELS_DISAGREE, " or ".join(sorted(differing)))
        return None

    def add(self, pod: Pod, membership: Membership, terms: Group, pending: Pending | None) -> None:
        self._done = self._needs = None
        self.awaits = membership.awaits
        self.has_had_batch |= pod.demand.qos.batch
        if pending:
            self._finishing &= bool(self.running)
            self.rank = min(self.rank, pod.rank) if self.pending else pod.rank
            self.pending[pod.uid] = pending
            self.asked[terms] += 1
            self.localities.update(membership.localities)
        else:
            (self.succeeded if pod.phase is Phase.SUCCEEDED else self.running)[pod.uid] = pod
            self.agreed[terms] += 1

    def remove(self, uid: str, membership: Membership, terms: Group) -> None:
        if uid in self.succeeded:
            self._finishing = bool(self.running) and (self._finishing or uid in self.done)
        self._done = self._needs = None
        if self.pending.pop(uid, None):
            _discount(self.asked, terms)
            for locality in membership.localities:
                _discount(self.localities, locality)
        elif self.running.pop(uid, None) or self.succeeded.pop(uid, None):
            _discount(self.agreed, terms)

    def _ancestors(self) -> Iterator["Gang"]:
        if self.parent:
            yield self.parent
            yield from self.parent._ancestors()


def keys_of(membership: Membership) -> list[str]:
    """Name the gang and each subgroup that a pod is in. No gang's own key starts with a slash."""
    keys = [membership.key]
    for group in membership.groups[1:]:
        keys.append(f"/{len(keys[-1])}:{keys[-1]}/{group.name}")
    return keys


def _wish(locality: Locality) -> str:
    wishes = (("required", locality.required), ("preferred", locality.preferred))
    return " and ".join(f"{level} {how}" for how, level in wishes if level)


def _discount(counter: Counter[_Key], key: _Key) -> None:
    counter[key] -= 1
    if not counter[key]:
        del counter[key]

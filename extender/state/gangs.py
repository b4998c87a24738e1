"""A gang as a tree of subgroups, put together from what its members say.

The outermost group that lacks members is *forming*: it is planned, held and bound as one. So a job
starts at its minimum, a further subgroup starts whole, and any other member starts alone.
"""

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from extender.model.gang import GroupSpec, Membership, TopologyRequest
from extender.model.pod import Pod, PodPhase, Rank
from extender.model.refusal import PodRefusal, Refusal
from extender.state.pods import (
    QueuedPod,
)

_Key = TypeVar("_Key")


class MinAvailable(NamedTuple):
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
    pending: dict[str, QueuedPod] = field(default_factory=dict)
    """Members that could start: neither gated nor faulty."""
    running: dict[str, Pod] = field(default_factory=dict)
    succeeded: dict[str, Pod] = field(default_factory=dict)
    pending_specs: Counter[GroupSpec] = field(default_factory=Counter)
    """What the pending members say the minimums are."""
    running_specs: Counter[GroupSpec] = field(default_factory=Counter)
    """What the others say."""
    topology_requests: Counter[TopologyRequest] = field(default_factory=Counter)
    """Of the pending members."""
    awaits: PodRefusal | None = None
    adopted: bool = False
    extras_released: bool = False
    """It has started, and its surplus members have been left to start without it."""
    has_had_batch: bool = False
    first_asked: tuple[float, int] | None = None
    """When `/filter` first had a member, and how many were yet to be created then."""
    _finishing: bool = False
    _done: Set[str] | None = None
    _needs: MinAvailable | None = None

    @property
    def root(self) -> "Gang":
        return self.parent.root if self.parent else self

    @property
    def is_adopted(self) -> bool:
        return self.root.adopted

    @property
    def spec(self) -> GroupSpec:
        return max(
            self.pending_specs or self.running_specs,
            key=lambda group: (group.min_pods, group.min_subgroups),
        )

    @property
    def min_available(self) -> MinAvailable:
        if self._needs is None:
            terms, late = self.spec, [each for each in self.children.values() if each.spec.late]
            pods = terms.min_pods + sum(each.spec.min_pods for each in late)
            self._needs = MinAvailable(pods, terms.min_subgroups + len(late))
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
        if self.parent and any(self.parent.min_available):
            return self.parent.finishing
        return self._finishing or bool(self.done)

    @property
    def missing_groups(self) -> int:
        if not self.min_available.groups:
            return 0
        standing = sum(
            any(each.min_available) and not each.below_minimum for each in self.children.values()
        )
        return max(self.min_available.groups - standing, 0)

    @property
    def below_minimum(self) -> bool:
        return (
            self.started < self.min_available.pods or self.missing_groups > 0 or bool(self.awaits)
        )

    @property
    def starts_together(self) -> bool:
        """One pod that may go anywhere needs no plan: it is left to start alone."""
        if not self.below_minimum or any(each.below_minimum for each in self._ancestors()):
            return False
        return self.min_available.pods > 1 or bool(
            self.min_available.groups or self.topology_requests or self.awaits
        )

    def meets_minimum_without(self, lost: Set[str]) -> bool:
        """Say whether the running members would meet the minimums without these."""
        standing = (
            any(each.min_available) and each.meets_minimum_without(lost)
            for each in self.children.values()
        )
        left = len(self.running) - sum(uid in self.running for uid in lost)
        return (
            left >= self.min_available.pods
            and sum(standing) >= self.min_available.groups
            and not self.awaits
        )

    def tree(self) -> Iterator["Gang"]:
        yield self
        for child in self.children.values():
            yield from child.tree()

    def conflict(self) -> PodRefusal | None:
        """Say what the pending members disagree on, if anything."""
        for group in self.tree():
            if len(group.pending_specs) > 1:
                sizes = sorted({terms.min_pods for terms in group.pending_specs})
                cause = (
                    " or ".join(map(str, sizes))
                    if len(sizes) > 1
                    else "not all have the same roles"
                )
                return PodRefusal(Refusal.GANG_DISAGREES, cause)
        wishes: dict[str, set[str]] = {}
        for topology_request in self.topology_requests:
            wishes.setdefault(topology_request.scope, set()).add(_wish(topology_request))
        for differing in wishes.values():
            if len(differing) > 1:
                return PodRefusal(Refusal.LEVELS_DISAGREE, " or ".join(sorted(differing)))
        return None

    def add(
        self, pod: Pod, membership: Membership, terms: GroupSpec, pending: QueuedPod | None
    ) -> None:
        self._done = self._needs = None
        self.awaits = membership.blocked_by
        self.has_had_batch |= pod.shape.qos.batch
        if pending:
            self._finishing &= bool(self.running)
            self.rank = min(self.rank, pod.rank) if self.pending else pod.rank
            self.pending[pod.uid] = pending
            self.pending_specs[terms] += 1
            self.topology_requests.update(membership.topology_requests)
        else:
            (self.succeeded if pod.phase is PodPhase.SUCCEEDED else self.running)[pod.uid] = pod
            self.running_specs[terms] += 1

    def remove(self, uid: str, membership: Membership, terms: GroupSpec) -> None:
        if uid in self.succeeded:
            self._finishing = bool(self.running) and (self._finishing or uid in self.done)
        self._done = self._needs = None
        if self.pending.pop(uid, None):
            _discount(self.pending_specs, terms)
            for topology_request in membership.topology_requests:
                _discount(self.topology_requests, topology_request)
        elif self.running.pop(uid, None) or self.succeeded.pop(uid, None):
            _discount(self.running_specs, terms)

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


def _wish(topology_request: TopologyRequest) -> str:
    wishes = (("required", topology_request.required), ("preferred", topology_request.preferred))
    return " and ".join(f"{level} {how}" for how, level in wishes if level)


def _discount(counter: Counter[_Key], key: _Key) -> None:
    counter[key] -= 1
    if not counter[key]:
        del counter[key]

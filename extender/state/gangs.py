"""A gang as a tree of subgroups, put together from what its members say.

The store adds and removes the members. The outermost group that is below its minimum *starts
together*: it is planned, held and bound as one unit. So a job starts at its minimum, a further
subgroup starts whole, and any other member starts alone.
"""

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import TypeVar

from extender.model.gang import GroupSpec, Membership, MinAvailable, TopologyRequest
from extender.model.pod import Pod, PodPhase, Rank
from extender.model.refusal import PodRefusal, Refusal
from extender.model.scale_up import ProvisioningRequest
from extender.state.pods import PendingPod
from extender.state.units import Unit

_Key = TypeVar("_Key")


@dataclass(slots=True)
class Staleness:
    """The timers of a gang that is below its minimum."""

    since: float | None = None
    """Since when it has run like that, or None if it does not count as running short."""
    leaving: dict[str, int] = field(default_factory=dict)
    """The grace periods of terminating members, whose replacements may come only afterwards."""
    evict_at: float = 0
    """When to ask again, once its eviction has been asked for."""
    protector: str = ""
    """What was last reported to keep it from being evicted."""
    event_at: float | None = None
    """The earliest time for its next GangWaiting Event."""
    last_event: str = ""
    last_event_at: float = 0


@dataclass(slots=True)
class ScaleUpState:
    """What is remembered of asking an autoscaler for a waiting gang's nodes."""

    due_at: float
    """When to see whether it needs a request, if it has none."""
    attempt: int = 0
    request: ProvisioningRequest | None = None
    note: str = ""
    """How the request stands, for explanations."""


@dataclass(eq=False, slots=True)
class Gang(Unit):
    """A whole gang, or a subgroup of one. Its members include those of its subgroups."""

    name: str
    oldest: tuple[int, str]
    """When its first pending member was queued, and that one's name."""
    parent: "Gang | None" = None
    children: "dict[str, Gang]" = field(default_factory=dict)
    pending: dict[str, PendingPod] = field(default_factory=dict)
    """The members that could start: they are valid, and have no gate but Berth's."""
    running: dict[str, Pod] = field(default_factory=dict)
    succeeded: dict[str, Pod] = field(default_factory=dict)
    pending_specs: Counter[GroupSpec] = field(default_factory=Counter)
    """The minimums that the pending members state."""
    running_specs: Counter[GroupSpec] = field(default_factory=Counter)
    """The minimums that the other members state."""
    records: Counter[MinAvailable] = field(default_factory=Counter)
    """The minimums that the running members have recorded as last met."""
    topology_requests: Counter[TopologyRequest] = field(default_factory=Counter)
    """Of the pending members."""
    priorities: Counter[int] = field(default_factory=Counter)
    """Of the pending members."""
    blocked_by: PodRefusal | None = None
    """Set while an object that defines the gang has not been seen."""
    adopted: bool = False
    extras_released: bool = False
    """It has started, and its surplus members have been left to start without it."""
    has_had_batch: bool = False
    has_arrived: bool = False
    """It is counted among the recent arrivals."""
    first_filtered: tuple[float, int] | None = None
    """When /filter first had a member, and how many were yet to be created then."""
    staleness: Staleness | None = None
    scale_up: ScaleUpState | None = None
    _finishing: bool = False
    _done: Set[str] | None = None
    _minimums: tuple[MinAvailable, MinAvailable] | None = None

    @property
    def rank(self) -> Rank:
        """That of its best pending member. Without any, the running ones give the priority."""
        priorities = self.priorities or (pod.priority for pod in self.running.values())
        queued_at, name = self.oldest
        return -max(priorities, default=0), queued_at + self.deferral_seconds, name

    @property
    def root(self) -> "Gang":
        return self.parent.root if self.parent else self

    @property
    def is_adopted(self) -> bool:
        return self.root.adopted

    @property
    def spec(self) -> GroupSpec:
        specs = self.pending_specs or self.running_specs
        return max(specs, key=lambda spec: (spec.min_pods, spec.min_subgroups))

    @property
    def min_available(self) -> MinAvailable:
        """Its minimum. A gang that has grown and then lost members first gets those back."""
        stated, recorded = self._minimums or self._work_out_minimums()
        return recorded if recorded != stated and self.root.has_lost_members else stated

    @property
    def recorded_minimum(self) -> MinAvailable:
        """The minimum that it last met, less what its workload has given up since."""
        spec, early = self.spec, [each for each in self.children.values() if not each.spec.late]
        stated = MinAvailable(spec.min_pods, spec.min_subgroups)
        pods, groups = map(min, zip(stated, *self.records, strict=True))
        if early and sum(each.spec.min_pods for each in early) == spec.min_pods:
            pods = min(pods, sum(each.recorded_minimum.pods for each in early))
        return MinAvailable(pods, groups)

    @property
    def has_minimum(self) -> bool:
        return any(self.min_available)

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
        """Whether a member has succeeded while others run, even if it has since been deleted.

        The stages of a gang that has no minimum of its own each finish by themselves.
        """
        if self.parent and self.parent.has_minimum:
            return self.parent.finishing
        return self._finishing or bool(self.done)

    @property
    def missing_groups(self) -> int:
        if not self.min_available.groups:
            return 0
        whole = sum(each.has_minimum and not each.below_minimum for each in self.children.values())
        return max(self.min_available.groups - whole, 0)

    @property
    def below_minimum(self) -> bool:
        lacks_pods = self.started < self.min_available.pods
        return lacks_pods or self.missing_groups > 0 or bool(self.blocked_by)

    @property
    def has_only_grown(self) -> bool:
        """Whether it still meets the minimums that its members have recorded."""
        return bool(self.records) and self._meets_record()

    @property
    def has_lost_members(self) -> bool:
        """Whether it is below the minimums that its members have recorded."""
        return bool(self.records) and not self._meets_record()

    @property
    def is_staged(self) -> bool:
        """Whether its controller creates some of its subgroups only once others run."""
        return any(each.spec.late for each in self.tree())

    @property
    def starts_together(self) -> bool:
        """Whether it is a unit now. A gang of one pod that may go anywhere starts as that pod."""
        if not self.below_minimum or any(each.below_minimum for each in self._ancestors()):
            return False
        pods, groups = self.min_available
        return pods > 1 or bool(groups or self.topology_requests or self.blocked_by)

    def meets_minimum_without(self, lost: Set[str]) -> bool:
        """Say whether the running members would meet the minimums without these UIDs."""
        (pods, groups), children = self.min_available, self.children.values()
        whole = (each.has_minimum and each.meets_minimum_without(lost) for each in children)
        left = len(self.running) - sum(uid in self.running for uid in lost)
        return left >= pods and sum(whole) >= groups and not self.blocked_by

    def next_surplus(self, held: Set[str]) -> int:
        """Say how far beyond its minimum one more member would take the gang. `held` are UIDs."""
        if not self.has_minimum or self.missing_groups:
            return 0
        return max(self.started + len(self.pending.keys() & held) + 1 - self.min_available.pods, 0)

    def tree(self) -> Iterator["Gang"]:
        yield self
        for child in self.children.values():
            yield from child.tree()

    def conflict(self) -> PodRefusal | None:
        """Return what the pending members disagree on, if anything."""
        for group in self.tree():
            if len(group.pending_specs) > 1:
                sizes = sorted({spec.min_pods for spec in group.pending_specs})
                if len(sizes) == 1:
                    return PodRefusal(Refusal.GANG_DISAGREES, "not all have the same roles")
                return PodRefusal(Refusal.GANG_DISAGREES, " or ".join(map(str, sizes)))
        by_scope: dict[str, set[str]] = {}
        for request in self.topology_requests:
            by_scope.setdefault(request.scope, set()).add(_describe(request))
        for requests in by_scope.values():
            if len(requests) > 1:
                return PodRefusal(Refusal.LEVELS_DISAGREE, " or ".join(sorted(requests)))
        return None

    def add(
        self, pod: Pod, member: Membership, spec: GroupSpec, pending: PendingPod | None
    ) -> None:
        self._done = self._minimums = None
        self.blocked_by = member.blocked_by
        self.has_had_batch |= pod.shape.qos.batch
        if pending:
            self._finishing &= bool(self.running)
            self.oldest = min(self.oldest, pod.rank[1:]) if self.pending else pod.rank[1:]
            self.priorities[pod.priority] += 1
            self.pending[pod.uid] = pending
            self.pending_specs[spec] += 1
            self.topology_requests.update(member.topology_requests)
        else:
            (self.succeeded if pod.phase is PodPhase.SUCCEEDED else self.running)[pod.uid] = pod
            self.running_specs[spec] += 1
            if pod.uid in self.running:
                self.records.update(self._record_of(pod))

    def remove(self, pod: Pod, member: Membership, spec: GroupSpec) -> None:
        uid = pod.uid
        if uid in self.succeeded:
            self._finishing = bool(self.running) and (self._finishing or uid in self.done)
        self._done = self._minimums = None
        if self.pending.pop(uid, None):
            _decrement(self.pending_specs, spec)
            _decrement(self.priorities, pod.priority)
            for request in member.topology_requests:
                _decrement(self.topology_requests, request)
        elif self.running.pop(uid, None):
            _decrement(self.running_specs, spec)
            for record in self._record_of(pod):
                _decrement(self.records, record)
        elif self.succeeded.pop(uid, None):
            _decrement(self.running_specs, spec)

    def _work_out_minimums(self) -> tuple[MinAvailable, MinAvailable]:
        """Return the stated minimum and the recorded one, each with its late subgroups."""
        spec, late = self.spec, [each for each in self.children.values() if each.spec.late]
        stated = MinAvailable(
            spec.min_pods + sum(each.spec.min_pods for each in late), spec.min_subgroups + len(late)
        )
        recorded = stated
        if self.records:
            pods, groups = self.recorded_minimum
            pods += sum(each.recorded_minimum.pods for each in late)
            recorded = MinAvailable(pods, groups + len(late))
        self._minimums = (stated, recorded)
        return self._minimums

    def _meets_record(self) -> bool:
        pods, groups = (self._minimums or self._work_out_minimums())[1]
        counting = (each for each in self.children.values() if any(each.recorded_minimum))
        return self.started >= pods and sum(each._meets_record() for each in counting) >= groups

    def _record_of(self, pod: Pod) -> tuple[MinAvailable, ...]:
        """Return the part of a member's record that is about this group, if it has one."""
        depth = sum(1 for _ in self._ancestors())
        return pod.recorded_minimums[depth : depth + 1]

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


def _describe(request: TopologyRequest) -> str:
    levels = (("required", request.required), ("preferred", request.preferred))
    return " and ".join(f"{level} {how}" for how, level in levels if level)


def _decrement(counter: Counter[_Key], key: _Key) -> None:
    counter[key] -= 1
    if not counter[key]:
        del counter[key]

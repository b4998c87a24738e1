"""What a pod says about its gang: how many must start together, and how close they must be.

A gang is a PodGroup: its minimum number of pods start together or not at all. It may have nested
subgroups with minimums of their own. No member describes the whole gang. Each names the groups that
it is in, and the scheduler puts the gang together from the members that exist.
"""

from typing import NamedTuple

from msgspec import Struct

from extender.model.refusal import PodRefusal


class MinAvailable(NamedTuple):
    """How many pods, and how many whole subgroups, a group needs in order to run."""

    pods: int
    groups: int


class GroupSpec(Struct, frozen=True, cache_hash=True):
    """A gang or one of its subgroups. It counts as started once both minimums are met."""

    name: str
    min_pods: int = 0
    """Counted over all of its subgroups."""
    min_subgroups: int = 0
    """How many direct subgroups must have started. One with no minimum does not count."""
    late: bool = False
    """The group's pods are created once the others run, and then add to its parent's minimums."""
    roles: tuple[str, ...] = ()
    """The names of the subgroups that count, so that a message can say which has no pods."""


class TopologyRequest(Struct, frozen=True, cache_hash=True):
    """A request that some members run in one domain of the network, such as a rack."""

    scope: str
    """Members that name the same scope are kept together."""
    required: str = ""
    """The node label whose value they must share, or ""."""
    preferred: str = ""
    """The node label whose value they should share, or ""."""
    levels: tuple[str, ...] = ()
    """The network's labels, widest first. If empty, Berth goes by the labels that it knows."""
    expected: int = 0
    """How many pods the scope may grow to, where the workload says."""
    for_gpus: bool = False
    """Some of the workload's pods have GPUs, though they may not exist yet."""

    @property
    def named_levels(self) -> tuple[str, ...]:
        return tuple(level for level in (self.required, self.preferred) if level)


class Membership(Struct, frozen=True):
    """One pod's place in its gang."""

    key: str
    """Identifies the gang. Contains a slash, so it never equals a pod's UID."""
    groups: tuple[GroupSpec, ...]
    """The gang, then each subgroup down to the pod's own."""
    topology_requests: tuple[TopologyRequest, ...] = ()
    """Widest scope first."""
    anywhere: bool = False
    """The pod gains nothing from being near the other members."""
    start_order: tuple[int, int] = (0, 0)
    """Where not all members are needed to start, the lowest go first."""
    grace_seconds: float | None = None
    """How long the gang may run below its minimum, if it has its own limit."""
    may_be_too_large: bool = False
    """The workload has shrunk, and the minimum may count pods that will never come."""
    restart_seconds: float = 20
    """The longest that its controller may take to create the gang's pods again."""
    blocked_by: PodRefusal | None = None
    """Set while an object has yet to be seen that decides the pod's real gang, or its GPUs."""

    @property
    def name(self) -> str:
        return self.groups[0].name

    @property
    def size(self) -> int:
        """The least number of pods with which the gang starts."""
        return self.groups[0].min_pods

    @property
    def minimums(self) -> tuple[MinAvailable, ...]:
        """The minimums of each of `groups`."""
        return tuple(MinAvailable(each.min_pods, each.min_subgroups) for each in self.groups)

    @property
    def is_trivial(self) -> bool:
        """Whether this is a gang of one, with no topology request and nothing to wait for."""
        alone = self.size <= 1 and len(self.groups) == 1 and not self.groups[0].min_subgroups
        return alone and not (self.topology_requests or self.blocked_by)

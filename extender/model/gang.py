"""What a pod says about its gang: how many must start together, and how close they must be.

No member describes the whole gang. Each names the groups that it is in, and the gang is put
together from those that are here.
"""

from msgspec import Struct

from extender.model.refusal import PodRefusal


class GroupSpec(Struct, frozen=True, cache_hash=True):
    """A gang or one of its subgroups. It has started once both minimums are met."""

    name: str
    min_pods: int = 0
    """Counted over all of its subgroups."""
    min_subgroups: int = 0
    """Direct subgroups that must have started. One with no minimum does not count."""
    late: bool = False
    """Its pods are created once the others run. From then on it adds to its parent's minimums."""
    roles: tuple[str, ...] = ()
    """Names of subgroups that count, so that a message can say which has no pods."""


class TopologyRequest(Struct, frozen=True, cache_hash=True):
    """Members that name the same scope go to nodes that share the value of a label."""

    scope: str
    required: str = ""
    preferred: str = ""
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
    key: str
    """Has a slash, which no UID has."""
    groups: tuple[GroupSpec, ...]
    """The gang, then each subgroup down to the pod's own."""
    topology_requests: tuple[TopologyRequest, ...] = ()
    """Widest scope first."""
    anywhere: bool = False
    """It gains nothing from being near the others."""
    start_order: tuple[int, int] = (0, 0)
    """Where not all members are needed to start, the lowest go first."""
    grace_seconds: float | None = None
    """How long the gang may run below its minimum, if it has its own limit."""
    blocked_by: PodRefusal | None = None
    """What has to be seen before the pod's real gang, or its GPUs, are known."""

    @property
    def name(self) -> str:
        return self.groups[0].name

    @property
    def size(self) -> int:
        return self.groups[0].min_pods

    @property
    def is_trivial(self) -> bool:
        """A gang of one that may go anywhere."""
        alone = self.size <= 1 and len(self.groups) == 1 and not self.groups[0].min_subgroups
        return alone and not (self.topology_requests or self.blocked_by)

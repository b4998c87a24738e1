"""A pod, reduced to what placement reads, so that most status updates change nothing."""

from enum import Enum, StrEnum, auto

from msgspec import Struct

from extender.model.conflicts import Aversion, HostPort
from extender.model.constraints import Constraints
from extender.model.gang import Membership
from extender.model.resources import Amounts
from extender.model.tenure import FIRM_PRIORITY, Tenure

DEFAULT_SCHEDULER = "default-scheduler"

Rank = tuple[int, str, str]
"""Who goes first; lower is better: minus the priority, the creation time, then the name."""


class LinkNeed(StrEnum):
    REQUIRED = "required"
    PREFERRED = "preferred"
    IGNORE = "ignore"


class Placement(StrEnum):
    PACK = "pack"
    SPREAD = "spread"


class Phase(Enum):
    ACTIVE = auto()
    SUCCEEDED = auto()
    FAILED = auto()


class RefusedBy(Enum):
    """Who found no node at the last attempt, going by the pod's own status."""

    NOBODY = auto()
    SCHEDULER = auto()
    BERTH = auto()


class Demand(Struct, frozen=True, cache_hash=True):
    """A pod's shape. Pods with equal demands fit, and rank, every node alike."""

    requests: Amounts
    gpu_steps: tuple[int, ...] = ()
    """How many more GPUs kubelet picks for each container in turn. They sum to the request."""
    nvlink: LinkNeed = LinkNeed.PREFERRED
    placement: Placement = Placement.PACK
    constraints: Constraints = Constraints()
    ports: tuple[HostPort, ...] = ()

    @property
    def gpus(self) -> int:
        return sum(self.gpu_steps)

    @property
    def needs_links(self) -> bool:
        """One GPU has nothing to be linked to, so `required` asks nothing more of it."""
        return self.nvlink is LinkNeed.REQUIRED and self.gpus > 1


class Pod(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    demand: Demand
    managed: bool = False
    """Whether it asks for anything of Berth's. Other pods only keep off held capacity."""
    scheduler: str = ""
    priority: int = 0
    created: str = ""
    """RFC 3339 in UTC, which sorts by time."""
    gang: Membership | None = None
    tenure: Tenure = Tenure()
    labels: dict[str, str] = {}
    """Kept only for pods that may be Berth's."""
    aversions: tuple[Aversion, ...] = ()
    """Kept for gang members, and for pods that wait."""
    controller: str = ""
    """UID of a gang member's workload. With `finished`, it tells one run from the next."""
    finished: str = ""
    """When the last container of a succeeded pod ended."""
    node: str = ""
    since: int = 0
    """In Unix time: when it started if it is bound, else when it was created. 0 if not known."""
    recorded_gpus: int = 0
    """Mask of the devices written on its Binding, or 0."""
    phase: Phase = Phase.ACTIVE
    terminating: bool = False
    grace_seconds: int = 0
    gone_by: int = 0
    """In Unix time: the end of a terminating pod's grace."""
    gated: bool = False
    has_soft_preferences: bool = False
    volume_claims: tuple[str, ...] = ()
    """Of a pending pod. They may tie it to nodes in ways that only kube-scheduler sees."""
    refused_by: RefusedBy = RefusedBy.NOBODY
    lacks_more_than_room: bool = False
    """kube-scheduler refuses it for something, such as a missing volume, that no eviction cures."""
    fault: str = ""
    """What was wrong with the object. Berth does not place such a pod, but still counts it."""
    caveat: str = ""
    """Something that its owner should know, but that does not stop it."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def passes_by(self) -> bool:
        """The default scheduler brings Berth only the pods that ask for it, if any."""
        return not self.managed and self.scheduler == DEFAULT_SCHEDULER

    @property
    def is_firm(self) -> bool:
        """In a queue, it is never evicted for another pod, and so must stay within the quota."""
        preemptible = self.tenure.preemptible
        return self.priority >= FIRM_PRIORITY if preemptible is None else not preemptible

    def shuns(self, other: "Pod") -> bool:
        """Say whether its anti-affinity matches the other."""
        return any(term.matches(other.namespace, other.labels) for term in self.aversions)

    @property
    def rank(self) -> Rank:
        return (-self.priority, self.created, self.key)

"""A pod, reduced to what placement reads, so that most status updates change nothing."""

from collections.abc import Iterable
from enum import Enum, StrEnum, auto

from msgspec import Struct

from extender.model.caches import bounded_cache
from extender.model.colocation import BATCH_DEMOTION, Dataset, Qos
from extender.model.conflicts import Aversion, HostPort
from extender.model.constraints import Constraints
from extender.model.gang import Membership
from extender.model.gpus import USUAL_MEBIBYTES, Devices, GpuKind, Share
from extender.model.numa import Step
from extender.model.resources import GPU, MILLI, PODS, Amounts
from extender.model.tenure import FIRM_PRIORITY, Tenure

DEFAULT_SCHEDULER = "default-scheduler"

Rank = tuple[int, str, str]
"""Who goes first; lower is better: minus the priority, when it joined the line, then the name."""


class Need(StrEnum):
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
    share: Share | None = None
    devices: tuple[Devices, ...] = ()
    """They are among the requests too."""
    steps: tuple[Step, ...] = ()
    gang_gpus: int = 0
    """About how many its gang has in all, which tells whether that spans nodes."""
    nvlink: Need = Need.PREFERRED
    numa: Need = Need.IGNORE
    placement: Placement = Placement.PACK
    constraints: Constraints = Constraints()
    ports: tuple[HostPort, ...] = ()
    policy: str = ""
    """The `namespace/name` of the telemetry policy that it names."""
    qos: Qos = Qos()
    data: tuple[Dataset, ...] = ()

    @property
    def gpus(self) -> int:
        """Those whose devices kubelet picks and Berth predicts."""
        return sum(self.gpu_steps)

    @property
    def has_gpus(self) -> bool:
        """In any form."""
        return bool(self.gpu_steps or self.share or self.devices)

    @property
    def milli(self) -> int:
        """Its size in thousandths of a usual card."""
        return self.milli_on(_USUAL)

    def milli_on(self, kind: GpuKind) -> int:
        return _milli_on(self, kind)

    def fits_cards_of(self, kind: GpuKind) -> bool:
        share = self.share
        return share is None or (kind.has_whole_cards and share.mebibytes <= kind.memory_mib)

    def can_use(self, kind: GpuKind) -> bool:
        named = [GPU] * bool(self.gpu_steps) + [each.resource for each in self.devices]
        return dict(kind.worth).keys() >= set(named) and self.fits_cards_of(kind)

    @property
    def pinnable(self) -> dict[str, int]:
        """The most that its steps have at any one time."""
        running: dict[str, int] = {}
        peak: dict[str, int] = {}
        for requests, stays in self.steps:
            together = {name: running.get(name, 0) + amount for name, amount in requests}
            peak |= {name: max(amount, peak.get(name, 0)) for name, amount in together.items()}
            running |= together if stays else {}
        return peak

    @property
    def needs_links(self) -> bool:
        """One GPU has nothing to be linked to, so `required` asks nothing more of it."""
        return self.nvlink is Need.REQUIRED and self.gpus > 1

    @property
    def needs_mesh(self) -> bool:
        """It requires links between GPUs that cannot be predicted, so any set must have them."""
        if self.nvlink is not Need.REQUIRED or not (self.share or self.devices):
            return False
        cards = self.share.cards if self.share else self.gpus
        return cards + sum(each.number for each in self.devices) > 1


@bounded_cache(4096)
def _milli_on(demand: Demand, kind: GpuKind) -> int:
    worth, share = dict(kind.worth), demand.share
    milli = sum(demand.gpu_steps) * worth.get(GPU, MILLI)
    for resource, number, usual in demand.devices:
        milli += number * worth.get(resource, usual)
    return milli + (share.cards * share.milli(kind.memory_mib) if share else 0)


_USUAL = GpuKind(memory_mib=USUAL_MEBIBYTES)
HOLDER = Demand(((GPU, 1), (PODS, 1)), (1,), steps=(Step(((GPU, 1),)),))
"""What it takes to keep a shared card out of kubelet's pool."""


class Pod(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    demand: Demand
    managed: bool = False
    """Whether it asks for anything of Berth's. Other pods only keep off held capacity."""
    scheduler: str = ""
    priority: int = 0
    """As Berth ranks it: see `BATCH_DEMOTION`."""
    created: str = ""
    """RFC 3339 in UTC, which sorts by time."""
    queued: str = ""
    """If it replaces an evicted pod: when that one joined the line, in the same form."""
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
    nominated_node: str = ""
    """Of another scheduler's pending pod: the node on which that scheduler has made room for it."""
    since: int = 0
    """In Unix time: when it started if it is bound, else when it was created. 0 if not known."""
    recorded_gpus: int = 0
    """Mask of the devices written on its Binding, or 0."""
    holders: tuple[str, ...] = ()
    """Of a bound sharer: the names of its cards' holders, in the order of their devices."""
    gpu_uuids: tuple[str, ...] = ()
    """The cards that it was told to use, in the same order."""
    is_holder: bool = False
    forged: bool = False
    """It is not bound, and yet carries what only a Binding should write."""
    phase: Phase = Phase.ACTIVE
    starting: bool = False
    """Of a bound batch pod: its containers do not run yet."""
    ready: bool = False
    """Known only for the replicas of a service."""
    detached: bool = False
    """It was detached from its owner in order to be evicted."""
    terminating: bool = False
    grace_seconds: int = 0
    gone_by: int = 0
    """In Unix time: the end of a terminating pod's grace."""
    gated: bool = False
    """By a scheduling gate that is not Berth's."""
    at_gate: bool = False
    """It has Berth's gate, and so waits for its queue to admit it."""
    has_soft_preferences: bool = False
    has_unseen_ties: bool = False
    """Volumes, claims or other pods limit its nodes in ways that only kube-scheduler judges."""
    volume_claims: tuple[str, ...] = ()
    """Of a pending pod. They may tie it to nodes in ways that only kube-scheduler sees."""
    refused_by: RefusedBy = RefusedBy.NOBODY
    lacks_more_than_room: bool = False
    """kube-scheduler refuses it for something, such as a missing volume, that no eviction cures."""
    fault: str = ""
    """What was wrong with the object. Berth does not place such a pod, but still counts it."""
    caveat: str = ""
    """Something that its owner should know, but that does not stop it."""
    miswired: str = ""
    """Why a sharer's container will not find its GPU."""
    mistakes: str = ""
    """Its labels and annotations that were probably meant otherwise."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def stated_priority(self) -> int:
        return self.priority + BATCH_DEMOTION * self.demand.qos.batch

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
        return (-self.priority, self.queued or self.created, self.key)


def has_batch(pods: Iterable[Pod]) -> bool:
    return any(pod.demand.qos.batch for pod in pods)


def all_batch(pods: Iterable[Pod]) -> bool:
    return all(pod.demand.qos.batch for pod in pods)

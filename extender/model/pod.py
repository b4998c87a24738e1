"""A pod, reduced to what placement reads, so that most status updates change nothing."""

from collections.abc import Iterable
from enum import Enum, StrEnum, auto

from msgspec import Struct

from extender.model.caches import bounded_cache
from extender.model.colocation import BATCH_PRIORITY_OFFSET, PodDataset, Qos
from extender.model.conflicts import AntiAffinityTerm, HostPort
from extender.model.constraints import NodeConstraints
from extender.model.gang import Membership
from extender.model.gpus import DEFAULT_GPU_MEBIBYTES, CountedGpus, GpuKind, GpuShare
from extender.model.numa import ContainerRequest
from extender.model.preemption import NON_PREEMPTIBLE_PRIORITY, PreemptionTraits
from extender.model.resources import GPU, MILLI, PODS, Amounts

DEFAULT_SCHEDULER = "default-scheduler"

Rank = tuple[int, str, str]
"""Who goes first; lower is better: minus the priority, when it joined the line, then the name."""


class Strictness(StrEnum):
    REQUIRED = "required"
    PREFERRED = "preferred"
    IGNORE = "ignore"


class PlacementStrategy(StrEnum):
    PACK = "pack"
    SPREAD = "spread"


class PodPhase(Enum):
    ACTIVE = auto()
    SUCCEEDED = auto()
    FAILED = auto()


class RefusedBy(Enum):
    """Who found no node at the last attempt, going by the pod's own status."""

    NOBODY = auto()
    SCHEDULER = auto()
    BERTH = auto()


class PodShape(Struct, frozen=True, cache_hash=True):
    """A pod's shape. Pods with equal demands fit, and rank, every node alike."""

    requests: Amounts
    gpus_per_container: tuple[int, ...] = ()
    """How many more GPUs kubelet picks for each container in turn. They sum to the request."""
    share: GpuShare | None = None
    counted_gpus: tuple[CountedGpus, ...] = ()
    """They are among the requests too."""
    containers: tuple[ContainerRequest, ...] = ()
    gang_gpus: int = 0
    """About how many its gang has in all, which tells whether that spans nodes."""
    nvlink: Strictness = Strictness.PREFERRED
    numa: Strictness = Strictness.IGNORE
    placement: PlacementStrategy = PlacementStrategy.PACK
    constraints: NodeConstraints = NodeConstraints()
    ports: tuple[HostPort, ...] = ()
    policy: str = ""
    """The `namespace/name` of the telemetry policy that it names."""
    qos: Qos = Qos()
    data: tuple[PodDataset, ...] = ()

    @property
    def gpus(self) -> int:
        """Those whose devices kubelet picks and Berth predicts."""
        return sum(self.gpus_per_container)

    @property
    def has_gpus(self) -> bool:
        """In any form."""
        return bool(self.gpus_per_container or self.share or self.counted_gpus)

    @property
    def milli(self) -> int:
        """Its size in thousandths of a usual card."""
        return self.milli_on(_DEFAULT_KIND)

    def milli_on(self, kind: GpuKind) -> int:
        return _milli_on(self, kind)

    def share_fits(self, kind: GpuKind) -> bool:
        share = self.share
        return share is None or (kind.has_whole_gpus and share.mebibytes <= kind.memory_mib)

    def can_use(self, kind: GpuKind) -> bool:
        named = [GPU] * bool(self.gpus_per_container) + [
            each.resource for each in self.counted_gpus
        ]
        return dict(kind.milli_by_resource).keys() >= set(named) and self.share_fits(kind)

    @property
    def pinnable(self) -> dict[str, int]:
        """The most that its steps have at any one time."""
        running: dict[str, int] = {}
        peak: dict[str, int] = {}
        for requests, keeps_running in self.containers:
            together = {name: running.get(name, 0) + amount for name, amount in requests}
            peak |= {name: max(amount, peak.get(name, 0)) for name, amount in together.items()}
            running |= together if keeps_running else {}
        return peak

    @property
    def needs_links(self) -> bool:
        """One GPU has nothing to be linked to, so `required` asks nothing more of it."""
        return self.nvlink is Strictness.REQUIRED and self.gpus > 1

    @property
    def needs_all_to_all(self) -> bool:
        """It requires links between GPUs that cannot be predicted, so any set must have them."""
        if self.nvlink is not Strictness.REQUIRED or not (self.share or self.counted_gpus):
            return False
        cards = self.share.gpu_count if self.share else self.gpus
        return cards + sum(each.number for each in self.counted_gpus) > 1


@bounded_cache(4096)
def _milli_on(shape: PodShape, kind: GpuKind) -> int:
    worth, share = dict(kind.milli_by_resource), shape.share
    milli = sum(shape.gpus_per_container) * worth.get(GPU, MILLI)
    for resource, number, usual in shape.counted_gpus:
        milli += number * worth.get(resource, usual)
    return milli + (share.gpu_count * share.milli(kind.memory_mib) if share else 0)


_DEFAULT_KIND = GpuKind(memory_mib=DEFAULT_GPU_MEBIBYTES)
HOLDER_POD_SHAPE = PodShape(
    ((GPU, 1), (PODS, 1)), (1,), containers=(ContainerRequest(((GPU, 1),)),)
)
"""What it takes to keep a shared card out of kubelet's pool."""


class Pod(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    shape: PodShape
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
    traits: PreemptionTraits = PreemptionTraits()
    labels: dict[str, str] = {}
    """Kept only for pods that may be Berth's."""
    anti_affinity: tuple[AntiAffinityTerm, ...] = ()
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
    holder_pod_names: tuple[str, ...] = ()
    """Of a bound sharer: the names of its cards' holders, in the order of their devices."""
    gpu_uuids: tuple[str, ...] = ()
    """The cards that it was told to use, in the same order."""
    is_holder_pod: bool = False
    has_binding_annotations: bool = False
    """It is not bound, and yet carries what only a Binding should write."""
    phase: PodPhase = PodPhase.ACTIVE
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
    has_other_gate: bool = False
    """By a scheduling gate that is not Berth's."""
    has_queue_gate: bool = False
    """It has Berth's gate, and so waits for its queue to admit it."""
    has_soft_preferences: bool = False
    has_external_constraints: bool = False
    """Volumes, claims or other pods limit its nodes in ways that only kube-scheduler judges."""
    volume_claims: tuple[str, ...] = ()
    """Of a pending pod. They may tie it to nodes in ways that only kube-scheduler sees."""
    refused_by: RefusedBy = RefusedBy.NOBODY
    unresolvable: bool = False
    """kube-scheduler refuses it for something, such as a missing volume, that no eviction cures."""
    error: str = ""
    """What was wrong with the object. Berth does not place such a pod, but still counts it."""
    warning: str = ""
    """Something that its owner should know, but that does not stop it."""
    gpu_env_error: str = ""
    """Why a sharer's container will not find its GPU."""
    mistakes: str = ""
    """Its labels and annotations that were probably meant otherwise."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def stated_priority(self) -> int:
        return self.priority + BATCH_PRIORITY_OFFSET * self.shape.qos.batch

    @property
    def bypasses_berth(self) -> bool:
        """The default scheduler brings Berth only the pods that ask for it, if any."""
        return not self.managed and self.scheduler == DEFAULT_SCHEDULER

    @property
    def non_preemptible(self) -> bool:
        """In a queue, it is never evicted for another pod, and so must stay within the quota."""
        preemptible = self.traits.preemptible
        return self.priority >= NON_PREEMPTIBLE_PRIORITY if preemptible is None else not preemptible

    def conflicts_with(self, other: "Pod") -> bool:
        """Say whether its anti-affinity matches the other."""
        return any(term.matches(other.namespace, other.labels) for term in self.anti_affinity)

    @property
    def rank(self) -> Rank:
        return (-self.priority, self.queued or self.created, self.key)


def has_batch(pods: Iterable[Pod]) -> bool:
    return any(pod.shape.qos.batch for pod in pods)


def all_batch(pods: Iterable[Pod]) -> bool:
    return all(pod.shape.qos.batch for pod in pods)

"""A pod, reduced to what scheduling reads, so that most status updates change nothing.

`app.dialects` makes a `Pod` from each watch event and each verb's request. A `Pod` is immutable and
says only what the object does: where Berth means to put it is an `Allocation` in the index.

`PodShape` is the part that decides which nodes, each taken alone, a pod fits. Verdicts and scores
are cached by shape, so anything that a node rule or score reads of a pod must be a field of it.
"""

import math
from collections.abc import Iterable
from enum import Enum, StrEnum, auto

from msgspec import Struct
from msgspec.structs import replace

from extender.model.caches import bounded_cache
from extender.model.colocation import BATCH_PRIORITY_OFFSET, PodDataset, Qos
from extender.model.constraints import NodeConstraints
from extender.model.dra import PodClaims
from extender.model.gang import Membership, MinAvailable
from extender.model.gpus import (
    DEFAULT_GPU_MEBIBYTES,
    CountedGpus,
    GpuKind,
    GpuShare,
    MemoryLimiter,
    exact_milli,
)
from extender.model.inter_pod import HardSpread, InterPodConstraints, InterPodPreferences
from extender.model.numa import ContainerRequest
from extender.model.ports import HostPort
from extender.model.preemption import NON_PREEMPTIBLE_PRIORITY, Admission, PreemptionTraits
from extender.model.resource_quota import QuotaScopes
from extender.model.resources import GPU, MILLI, PODS, Amounts
from extender.model.volumes import ClaimRef

DEFAULT_SCHEDULER = "default-scheduler"

Rank = tuple[int, int, str]
"""A sort key, lowest first: minus the priority, a Unix time, then the name."""


class Strictness(StrEnum):
    """How much a pod insists on NVLink, or on a single NUMA zone."""

    REQUIRED = "required"
    PREFERRED = "preferred"
    IGNORE = "ignore"


class PlacementStrategy(StrEnum):
    """Whether a pod prefers full nodes or empty ones."""

    PACK = "pack"
    SPREAD = "spread"


class PodPhase(Enum):
    """A pod's `status.phase`. ACTIVE stands for any in which it has not ended."""

    ACTIVE = auto()
    SUCCEEDED = auto()
    FAILED = auto()


class RefusedBy(Enum):
    """Who found no node at the last attempt, going by the pod's own status."""

    NOBODY = auto()
    SCHEDULER = auto()
    BERTH = auto()


class PodShape(Struct, frozen=True, cache_hash=True):
    """What a pod asks of a node. Volumes and other pods aside, equal shapes fit and rank alike."""

    requests: Amounts
    gpus_per_container: tuple[int, ...] = ()
    """How many more GPUs kubelet picks for each container in turn. They sum to the request."""
    share: GpuShare | None = None
    share_namespace: str = ""
    """A sharer's namespace, which decides with whom it may share a GPU."""
    can_be_limited: bool = False
    """The sharer is wired for the driver's memory limit, which it gets on a node that has one."""
    counted_gpus: tuple[CountedGpus, ...] = ()
    """GPUs in the forms that are only counted, which are in `requests` too."""
    claims: PodClaims | None = None
    containers: tuple[ContainerRequest, ...] = ()
    """What each container asks for that kubelet could pin to a NUMA zone."""
    gang_gpus: int = 0
    """About how many GPUs its gang has in all, which tells whether that spans nodes."""
    nvlink: Strictness = Strictness.PREFERRED
    numa: Strictness = Strictness.IGNORE
    placement: PlacementStrategy = PlacementStrategy.PACK
    constraints: NodeConstraints = NodeConstraints()
    ports: tuple[HostPort, ...] = ()
    policy: str = ""
    """The `namespace/name` of the telemetry policy that it names."""
    qos: Qos = Qos()
    data: tuple[PodDataset, ...] = ()
    preferences: InterPodPreferences | None = None

    @property
    def gpus(self) -> int:
        """The number of whole GPUs, whose devices kubelet picks and Berth predicts."""
        return sum(self.gpus_per_container)

    @property
    def requested_gpus(self) -> int:
        """The number of whole GPUs that it asks for as `nvidia.com/gpu`, and not by a claim."""
        return max(self.gpus - self.claims.whole_gpus, 0) if self.claims else self.gpus

    @property
    def gpu_count(self) -> int:
        """The number of GPUs that it has whole, or has a share of."""
        return self.share.gpu_count if self.share else self.gpus

    @property
    def has_gpus(self) -> bool:
        """Whether it asks for GPUs in any form."""
        others = self.counted_gpus or (self.claims and self.claims.other_milli)
        return bool(self.gpus_per_container or self.share or others)

    @property
    def milli(self) -> int:
        """The pod's GPUs in thousandths, on a node of no particular kind."""
        return self.milli_on(_DEFAULT_KIND)

    def milli_on(self, kind: GpuKind) -> int:
        """Return its GPUs of all forms in thousandths, on a node of this kind."""
        return _milli_on(self, kind)

    def exact_gpus(self, kind: GpuKind | None = None) -> float:
        """Return its GPUs for people to read. Seven sevenths are 1 here, and 994 thousandths."""
        kind = kind or _DEFAULT_KIND
        sizes = dict(kind.milli_by_resource)
        units = [(self.gpus, sizes.get(GPU, MILLI))]
        units += ((number, sizes.get(name, usual)) for name, number, usual in self.counted_gpus)
        cut_off = sum(number * (exact_milli(milli) - milli) for number, milli in units)
        return (self.milli_on(kind) + cut_off) / MILLI

    def share_fits(self, kind: GpuKind) -> bool:
        """Say whether its share, if it has one, would fit on an empty GPU of this kind."""
        share = self.share
        return share is None or (kind.has_whole_gpus and share.mebibytes <= kind.memory_mib)

    def can_use(self, kind: GpuKind) -> bool:
        """Say whether a node of this kind offers every form of GPU that it asks for."""
        resources = {each.resource for each in self.counted_gpus}
        if self.gpus_per_container:
            resources.add(GPU)
        return dict(kind.milli_by_resource).keys() >= resources and self.share_fits(kind)

    @property
    def pinnable(self) -> dict[str, int]:
        """The most of each resource that its `containers` have at any one time."""
        running: dict[str, int] = {}
        peak: dict[str, int] = {}
        for requests, keeps_running in self.containers:
            together = {name: running.get(name, 0) + amount for name, amount in requests}
            peak |= {name: max(amount, peak.get(name, 0)) for name, amount in together.items()}
            if keeps_running:
                running |= together
        return peak

    @property
    def needs_links(self) -> bool:
        """Whether it requires NVLink between whole GPUs. A single GPU needs none."""
        return self.nvlink is Strictness.REQUIRED and self.gpus > 1

    @property
    def needs_all_to_all(self) -> bool:
        """Whether it requires NVLink between GPUs that cannot be predicted, so all must have it."""
        if self.nvlink is not Strictness.REQUIRED:
            return False
        others = sum(each.number for each in self.counted_gpus)
        others += self.claims.other_devices if self.claims else 0
        return bool(self.share or others) and self.gpu_count + others > 1


@bounded_cache(4096)
def _milli_on(shape: PodShape, kind: GpuKind) -> int:
    milli_by_resource, share = dict(kind.milli_by_resource), shape.share
    milli = sum(shape.gpus_per_container) * milli_by_resource.get(GPU, MILLI)
    for resource, number, default in shape.counted_gpus:
        milli += number * milli_by_resource.get(resource, default)
    if shape.claims:
        milli += shape.claims.other_milli_on(kind.model)
    return milli + (share.gpu_count * share.milli(kind.memory_mib) if share else 0)


_DEFAULT_KIND = GpuKind(memory_mib=DEFAULT_GPU_MEBIBYTES)
HOLDER_POD_SHAPE = PodShape(
    ((GPU, 1), (PODS, 1)), (1,), containers=(ContainerRequest(((GPU, 1),)),)
)
"""The shape of a holder pod, which keeps one shared GPU out of kubelet's pool."""


class LaterStage(Struct, frozen=True):
    """Members of a gang that its controller creates only once others run, to run beside those."""

    example: "Pod"
    """One of them, read from the workload's template. Its `gang` names their subgroup."""
    number: int
    """How many of them the workload needs."""


class Pod(Struct, frozen=True, gc=False):
    """One pod of any scheduler, pending, bound or ended."""

    uid: str
    namespace: str
    name: str
    shape: PodShape
    managed: bool = False
    """The pod asks for something of Berth's. Other pods are only kept off held capacity."""
    scheduler: str = ""
    priority: int = 0
    """The priority that Berth goes by: see `BATCH_PRIORITY_OFFSET`."""
    created: int = 0
    """In Unix time, as are the other times. 0 if not known."""
    queued: int = 0
    """If it replaces an evicted pod: since when it counts as queued."""
    replaces_idle: bool = False
    """It replaces a pod that was evicted as idle, so it takes room from no other."""
    gang: Membership | None = None
    recorded_minimums: tuple[MinAvailable, ...] = ()
    """For a bound member: `gang.minimums` as they were when its gang last met them."""
    later_stages: tuple[LaterStage, ...] = ()
    """The stages of its gang that come after its own. It starts only if they have room too."""
    traits: PreemptionTraits = PreemptionTraits()
    quota_scopes: QuotaScopes = ()
    """Known only for a pod with whole GPUs or a share."""
    labels: dict[str, str] = {}
    """Pods with equal labels may share one dict."""
    inter_pod: InterPodConstraints | None = None
    volume_claims: tuple[ClaimRef, ...] = ()
    claim_keys: tuple[str, ...] = ()
    """The `namespace/name` of each of `shape.claims.claims`, or "" until it has been made."""
    extended_claim: str = ""
    """The key of the claim that kube-scheduler made for its `nvidia.com/gpu`, on a DRA node."""
    controller: str = ""
    """The UID of a gang member's workload. With `finished`, it tells one run from the next."""
    finished: int = 0
    """When the last container of an ended pod did."""
    node: str = ""
    nominated_node: str = ""
    """For another scheduler's pending pod: the node on which that scheduler made room for it."""
    since: int = 0
    """When it started if it is bound, else when it was created."""
    recorded_gpus: int = 0
    """The mask of the devices written on its Binding, or 0."""
    holder_pod_names: tuple[str, ...] = ()
    """For a bound sharer: the holder pods of its GPUs, in the order of their devices."""
    gpu_uuids: tuple[str, ...] = ()
    """The GPUs that it was told to use, in the same order."""
    wired_containers: tuple[str, ...] = ()
    """For a sharer: the containers that are to get its GPUs."""
    memory_limiter: MemoryLimiter = MemoryLimiter.NONE
    """What limits a sharer's memory. Until it has a node: HAMi-core, if it is wired for that."""
    limit_config_map: str = ""
    """The ConfigMap from which a sharer's container takes the driver's limit, if that exists."""
    is_holder_pod: bool = False
    has_binding_annotations: bool = False
    """The pod is not bound, and yet has annotations that only a Binding should write."""
    phase: PodPhase = PodPhase.ACTIVE
    starting: bool = False
    """For a bound batch pod: its containers do not run yet."""
    not_started: str = ""
    """For a bound pod that may be Berth's: kubelet's reason why it does not run yet."""
    ready: bool = False
    """Known only for the replicas of a service."""
    detached: bool = False
    """The pod was detached from its owner in order to be evicted."""
    disrupted: bool = False
    """Its status says that it is evicted or preempted, by Berth or by anything else."""
    terminating: bool = False
    grace_seconds: int = 0
    gone_by: int = 0
    """The end of a terminating pod's grace period."""
    has_other_gate: bool = False
    """The pod has a scheduling gate that is not Berth's."""
    has_queue_gate: bool = False
    """The pod has Berth's scheduling gate, and so waits for its queue to admit it."""
    unevaluated: str = ""
    """Something of the pod's that limits its nodes, and that only kube-scheduler evaluates."""
    refused_by: RefusedBy = RefusedBy.NOBODY
    unresolvable: bool = False
    """kube-scheduler refuses it for something, such as a missing volume, that no eviction cures."""
    error: str = ""
    """What was wrong with the object. Berth does not place such a pod, but still counts it."""
    warning: str = ""
    """Something that its owner should know, but that does not stop it."""
    gpu_env_error: str = ""
    """What is wrong with a sharer's wiring, and what to do. Berth does not place such a pod."""
    mistakes: str = ""
    """A message on labels and annotations that were probably meant otherwise."""

    @property
    def hard_spread(self) -> HardSpread | None:
        constraints = self.inter_pod.spread if self.inter_pod else ()
        return HardSpread(constraints, self.shape.constraints) if constraints else None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def stated_priority(self) -> int:
        """The priority in the pod's spec."""
        return self.priority + BATCH_PRIORITY_OFFSET if self.shape.qos.batch else self.priority

    @property
    def queue_priority(self) -> int:
        """Its priority in the order of its Queue: that of its label, or else its own."""
        value = self.traits.queue_priority
        return self.priority if value is None else value + self.priority - self.stated_priority

    @property
    def preemptor_priority(self) -> int:
        """The priority with which it takes room in its Queue. A label can only lower this."""
        return min(self.priority, self.queue_priority)

    @property
    def victim_priority(self) -> int:
        """The priority with which it keeps room in its Queue, against the jobs that it passed."""
        return max(self.priority, self.queue_priority)

    @property
    def bypasses_berth(self) -> bool:
        """Whether the pod never reaches Berth: the default scheduler's, and not `managed`."""
        return not self.managed and self.scheduler == DEFAULT_SCHEDULER

    @property
    def declines_preemption(self) -> bool:
        """Whether its label, or else its priority, now says not to evict it for another."""
        preemptible = self.traits.preemptible
        return self.priority >= NON_PREEMPTIBLE_PRIORITY if preemptible is None else not preemptible

    @property
    def wants_protection(self) -> bool:
        """Whether it declines preemption, or has a do-not-disrupt annotation."""
        return self.declines_preemption or self.traits.do_not_disrupt_seconds > 0

    @property
    def non_preemptible(self) -> bool:
        """Whether it counts against its queue's quota, which such pods together must fit within."""
        if admission := self.traits.admission:
            return admission is Admission.NON_PREEMPTIBLE
        return self.declines_preemption if self.node else self.wants_protection

    @property
    def admission_to_record(self) -> Admission:
        """What the engine has decided for a waiting pod, or else what its own word comes to."""
        own_word = Admission.NON_PREEMPTIBLE if self.non_preemptible else Admission.PREEMPTIBLE
        return self.traits.admission or own_word

    @property
    def is_reclaimable(self) -> bool:
        """Whether it was admitted as one that may borrow, so no later edit prevents a reclaim."""
        return self.traits.admission not in (None, Admission.NON_PREEMPTIBLE)

    @property
    def resists_reclaim(self) -> bool:
        """Whether it was admitted as non-preemptible or, with no record, wants protection."""
        return self.non_preemptible if self.traits.admission else self.wants_protection

    @property
    def overruns_at(self) -> float:
        """For a bound pod: the Unix time from which it is past its stated run time."""
        runtime = self.traits.runtime_seconds
        return self.since + runtime if runtime and self.since else math.inf

    @property
    def has_lost_place(self) -> bool:
        """Whether it replaces a pod that was evicted as idle, or past its time."""
        return 0 < self.created <= self.queued

    @property
    def has_soft_preferences(self) -> bool:
        """Whether the pod has preferences that kube-scheduler scores too."""
        return bool(self.shape.preferences or self.shape.constraints.preferred)

    @property
    def rank(self) -> Rank:
        """By priority and age. The rank of its unit also goes by size and run time."""
        return (-self.priority, self.queued or self.created, self.key)


def admitted_as(pod: Pod, admission: Admission | None, peer_key: str = "") -> Pod:
    """Return the pod with this admission, and this `peer_do_not_disrupt_key`."""
    if (pod.traits.admission, pod.traits.peer_do_not_disrupt_key) == (admission, peer_key):
        return pod
    return replace(pod, traits=_traits_admitted_as(pod.traits, admission, peer_key))


def with_traits(pod: Pod, **fields: object) -> Pod:
    """Return the pod with these of its traits changed, or the same object if none differs."""
    if all(getattr(pod.traits, name) == value for name, value in fields.items()):
        return pod
    return replace(pod, traits=replace(pod.traits, **fields))


def with_minimums_recorded(pod: Pod) -> Pod:
    minimums = pod.gang.minimums if pod.gang else ()
    return pod if pod.recorded_minimums == minimums else replace(pod, recorded_minimums=minimums)


@bounded_cache(4096)
def _traits_admitted_as(
    traits: PreemptionTraits, admission: Admission | None, peer_key: str
) -> PreemptionTraits:
    return replace(traits, admission=admission, peer_do_not_disrupt_key=peer_key)


def has_batch(pods: Iterable[Pod]) -> bool:
    return any(pod.shape.qos.batch for pod in pods)


def all_batch(pods: Iterable[Pod]) -> bool:
    return all(pod.shape.qos.batch for pod in pods)

"""The few fields of API objects that Berth reads. msgspec skips the rest undecoded.

Each struct mirrors a type of the Kubernetes API, so field names must stay as the API has them.
Those whose names end in `Object` are whole objects.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

Quantities = dict[str, str | int | float]
Int32 = Annotated[int, Meta(ge=-(1 << 31), le=(1 << 31) - 1)]
Int64 = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
"""The ranges that the API server allows. A larger number would overflow an array or a float."""


class ApiStruct(Struct, rename="camel", gc=False, omit_defaults=True):
    """The base of all structs here: camelCase in JSON, with defaults left out."""


class OwnerReference(ApiStruct):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Metadata(ApiStruct):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: Int64 = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: Int64 | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()


class ApiObject(ApiStruct):
    """Any object that has metadata."""

    metadata: Metadata = field(default_factory=Metadata)


class WorkloadObject(ApiObject):
    """An object of any kind that says something about gangs."""

    spec: dict[str, Any] = {}
    value: Any = None
    """A PriorityClass's field, as are the next two."""
    global_default: Any = None
    preemption_policy: Any = None


class PriorityClassObject(ApiObject):
    value: Int32 = 0
    preemption_policy: str = "PreemptLowerPriority"


class ResourceClaimObject(WorkloadObject):
    status: dict[str, Any] = {}


class NodeResourceTopologyObject(ApiObject):
    attributes: tuple[dict[str, Any], ...] = ()
    topology_policies: tuple[str, ...] = ()
    zones: tuple[dict[str, Any], ...] = ()


class StatusObject(ApiObject):
    """A Queue or a TASPolicy, whose status Berth writes."""

    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


class ResourceRequirements(ApiStruct):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(ApiStruct):
    container_port: Int32 = 0
    host_port: Int32 = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class VolumeMount(ApiStruct):
    mount_path: str = ""


class Container(ApiStruct):
    name: str = ""
    ports: tuple[Port, ...] = ()
    resources: ResourceRequirements | None = None
    restart_policy: str = ""
    env: Any = None
    volume_mounts: tuple[VolumeMount, ...] = ()


class SelectorRequirement(ApiStruct):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class SelectorTerm(ApiStruct):
    match_expressions: tuple[SelectorRequirement, ...] = ()
    match_fields: tuple[SelectorRequirement, ...] = ()


class NodeSelector(ApiStruct):
    node_selector_terms: tuple[SelectorTerm, ...] | None = None


class PreferredTerm(ApiStruct):
    weight: Int32 = 0
    preference: SelectorTerm = field(default_factory=SelectorTerm)


REQUIRED_TERMS = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(ApiStruct):
    required: NodeSelector | None = field(default=None, name=REQUIRED_TERMS)
    preferred: tuple[PreferredTerm, ...] = field(default=(), name=_PREFERRED)


class LabelSelector(ApiStruct):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[SelectorRequirement, ...] = ()


class ProfileSpec(ApiStruct):
    namespace_selector: LabelSelector | None = None
    selector: LabelSelector | None = None
    probability: Int32 | str = 100
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    label_keys_mapping: dict[str, str] = {}
    annotation_keys_mapping: dict[str, str] = {}
    label_suffixes: dict[str, str] = {}
    qos_class: str = ""
    priority_class_name: str = ""
    koordinator_priority: Int32 | None = None
    scheduler_name: str = ""
    patch: dict[str, Any] = {}


class ProfileObject(ApiObject):
    """A ClusterColocationProfile."""

    spec: ProfileSpec | None = None


class ContainerUsage(ApiStruct):
    usage: Quantities = {}


class UsageObject(ApiObject):
    """A NodeMetrics or a PodMetrics."""

    timestamp: str | None = None
    usage: Quantities = {}
    containers: tuple[ContainerUsage, ...] = ()


class BudgetSpec(ApiStruct):
    selector: LabelSelector | None = None


class BudgetStatus(ApiStruct):
    observed_generation: Int64 = 0
    disruptions_allowed: Int32 = 0


class BudgetObject(ApiObject):
    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)


class ResourceQuotaSpec(ApiStruct):
    scopes: tuple[str, ...] = ()
    scope_selector: dict[str, Any] | None = None


class ResourceQuotaStatus(ApiStruct):
    hard: Quantities = {}
    used: Quantities = {}


class ResourceQuotaObject(ApiObject):
    spec: ResourceQuotaSpec = field(default_factory=ResourceQuotaSpec)
    status: ResourceQuotaStatus = field(default_factory=ResourceQuotaStatus)


class EventObject(ApiObject):
    reason: str = ""
    last_timestamp: str | None = None


class PodAffinityTerm(ApiStruct):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedPodAffinityTerm(ApiStruct):
    weight: Int32 = 0
    pod_affinity_term: PodAffinityTerm = field(default_factory=PodAffinityTerm)


class PodAffinity(ApiStruct):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=REQUIRED_TERMS)
    preferred: tuple[WeightedPodAffinityTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(ApiStruct):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class TopologySpread(ApiStruct):
    topology_key: str = ""
    max_skew: Int32 = 1
    min_domains: Int32 | None = None
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class TolerationSpec(ApiStruct):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class VolumeClaimReference(ApiStruct):
    claim_name: str = ""


class EmptyDir(ApiStruct):
    medium: str = ""


class ClaimSpec(ApiStruct):
    access_modes: tuple[str, ...] = ()
    resources: ResourceRequirements | None = None
    selector: LabelSelector | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_mode: str | None = None
    volume_name: str = ""


class Volume(ApiStruct):
    name: str = ""
    persistent_volume_claim: VolumeClaimReference | None = None
    empty_dir: EmptyDir | None = None
    host_path: ApiStruct | None = None
    ephemeral: ApiStruct | None = None
    aws_elastic_block_store: ApiStruct | None = None
    azure_disk: ApiStruct | None = None
    cinder: ApiStruct | None = None
    gce_persistent_disk: ApiStruct | None = None
    iscsi: ApiStruct | None = None
    portworx_volume: ApiStruct | None = None
    rbd: ApiStruct | None = None


class SchedulingGate(ApiStruct):
    name: str = ""


class SchedulingGroup(ApiStruct):
    pod_group_name: str = ""


class WorkloadReference(ApiStruct):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodResourceClaim(ApiStruct):
    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class PodSpec(ApiStruct):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: str | None = None
    active_deadline_seconds: Int32 | None = None
    resource_claims: tuple[PodResourceClaim, ...] = ()
    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements | None = None
    overhead: Quantities = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[TolerationSpec, ...] = ()
    topology_spread_constraints: tuple[TopologySpread, ...] = ()
    volumes: tuple[Volume, ...] = ()
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    host_network: bool = False
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None


class PodCondition(ApiStruct):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class Termination(ApiStruct):
    finished_at: str | None = None


class Waiting(ApiStruct):
    reason: str = ""


class ContainerState(ApiStruct):
    waiting: Waiting | None = None
    running: ApiStruct | None = None
    terminated: Termination | None = None


class ContainerStatus(ApiStruct):
    name: str = ""
    state: ContainerState | None = None
    allocated_resources: Quantities = {}
    resources: ResourceRequirements | None = None


class PodObjectStatus(ApiStruct):
    phase: str = ""
    nominated_node_name: str = ""
    start_time: str | None = None
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()
    extended_resource_claim_status: PodResourceClaim | None = None
    allocated_resources: Quantities = {}
    resources: ResourceRequirements | None = None


class PodObject(ApiObject):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodObjectStatus = field(default_factory=PodObjectStatus)


class TaintSpec(ApiStruct):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(ApiStruct):
    unschedulable: bool = False
    taints: tuple[TaintSpec, ...] = ()


class NodeAddress(ApiStruct):
    address: str = ""


class NodeSystemInfo(ApiStruct):
    boot_id: str = field(default="", name="bootID")


class NodeStatus(ApiStruct):
    addresses: tuple[NodeAddress, ...] = ()
    capacity: Quantities = {}
    allocatable: Quantities = {}
    node_info: NodeSystemInfo = field(default_factory=NodeSystemInfo)


class NodeObject(ApiObject):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

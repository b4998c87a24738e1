"""The few fields of API objects that Berth reads. msgspec skips the rest undecoded."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

Quantities = dict[str, str | int | float]
Int32 = Annotated[int, Meta(ge=-(1 << 31), le=(1 << 31) - 1)]
Int64 = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
"""The ranges that the API server allows. A larger number would overflow an array or a float."""


class Slim(Struct, rename="camel", gc=False, omit_defaults=True):
    pass


class OwnerReference(Slim):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Metadata(Slim):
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


class Named(Slim):
    metadata: Metadata = field(default_factory=Metadata)


class WorkloadObject(Named):
    """An object of any kind that says something about gangs."""

    spec: dict[str, Any] = {}
    value: Any = None
    """Of a PriorityClass, as are the next two."""
    global_default: Any = None
    preemption_policy: Any = None


class ClassObject(Named):
    """A PriorityClass."""

    value: Int32 = 0
    preemption_policy: str = "PreemptLowerPriority"


class ClaimObject(WorkloadObject):
    status: dict[str, Any] = {}


class JobStatus(Slim):
    succeeded: Int32 = 0


class JobObject(WorkloadObject):
    status: JobStatus = field(default_factory=JobStatus)


class ZonesObject(Named):
    """A NodeResourceTopology."""

    attributes: tuple[dict[str, Any], ...] = ()
    topology_policies: tuple[str, ...] = ()
    zones: tuple[dict[str, Any], ...] = ()


class StatusObject(Named):
    """A Queue or a TASPolicy, whose status Berth writes."""

    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


class Resources(Slim):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(Slim):
    container_port: Int32 = 0
    host_port: Int32 = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class Container(Slim):
    name: str = ""
    ports: tuple[Port, ...] = ()
    resources: Resources | None = None
    restart_policy: str = ""
    env: Any = None


class Expression(Slim):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class SelectorTerm(Slim):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Slim):
    node_selector_terms: tuple[SelectorTerm, ...] | None = None


class Preference(Slim):
    weight: Int32 = 0
    preference: SelectorTerm = field(default_factory=SelectorTerm)


REQUIRED_TERMS = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Slim):
    required: NodeSelector | None = field(default=None, name=REQUIRED_TERMS)
    preferred: tuple[Preference, ...] = field(default=(), name=_PREFERRED)


class LabelSelector(Slim):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class ProfileSpec(Slim):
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


class ProfileObject(Named):
    """A ClusterColocationProfile."""

    spec: ProfileSpec | None = None


class ContainerUsage(Slim):
    usage: Quantities = {}


class UsageObject(Named):
    """A NodeMetrics or a PodMetrics."""

    timestamp: str | None = None
    usage: Quantities = {}
    containers: tuple[ContainerUsage, ...] = ()


class BudgetSpec(Slim):
    selector: LabelSelector | None = None


class BudgetStatus(Slim):
    observed_generation: Int64 = 0
    disruptions_allowed: Int32 = 0


class BudgetObject(Named):
    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)


class PodAffinityTerm(Slim):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PodAffinity(Slim):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=REQUIRED_TERMS)
    preferred: tuple[Slim, ...] = field(default=(), name=_PREFERRED)


class Affinity(Slim):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Slim):
    when_unsatisfiable: str = ""


class Toleration(Slim):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class ClaimReference(Slim):
    claim_name: str = ""


class EmptyDir(Slim):
    medium: str = ""


class Volume(Slim):
    persistent_volume_claim: ClaimReference | None = None
    empty_dir: EmptyDir | None = None
    host_path: Slim | None = None
    ephemeral: Slim | None = None


class Gate(Slim):
    name: str = ""


class SchedulingGroup(Slim):
    pod_group_name: str = ""


class WorkloadReference(Slim):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodClaim(Slim):
    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class PodSpec(Slim):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: str | None = None
    active_deadline_seconds: Int32 | None = None
    resource_claims: tuple[PodClaim, ...] = ()
    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: Quantities = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    scheduling_gates: tuple[Gate, ...] = ()
    host_network: bool = False
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None


class Condition(Slim):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class Termination(Slim):
    finished_at: str | None = None


class ContainerState(Slim):
    terminated: Termination | None = None


class ContainerStatus(Slim):
    name: str = ""
    state: ContainerState | None = None
    allocated_resources: Quantities = {}
    resources: Resources | None = None


class PodStatus(Slim):
    phase: str = ""
    nominated_node_name: str = ""
    start_time: str | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()


class PodObject(Named):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class Taint(Slim):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Slim):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeAddress(Slim):
    address: str = ""


class NodeStatus(Slim):
    addresses: tuple[NodeAddress, ...] = ()
    capacity: Quantities = {}
    allocatable: Quantities = {}


class NodeObject(Named):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

"""Read a core/v1 Pod, with Berth's annotations, into a `Pod`.

The pod watch, the verbs, the webhook, snapshots and the simulator all read pods with a `PodReader`,
so they agree on what a pod asks for. Every pod of the cluster passes through here, so equal parts
are cached and interned. Reading never raises: a bound pod with a bad field still occupies its node,
and a pending one is told what is wrong.
"""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import TypeVar

from msgspec.structs import replace

from app.dialects import names
from app.dialects.core.conditions import CURABLE, unschedulable_message
from app.dialects.core.inter_pod import NOTHING, InterPod, read_inter_pod
from app.dialects.core.limits import constraints_within_limit, exceeded_limits, has_too_many_terms
from app.dialects.core.pod_start import why_not_started
from app.dialects.core.ports import host_ports
from app.dialects.core.preemption import read_preemption_traits, since_of
from app.dialects.core.requests import pod_requests, uncounted_resources
from app.dialects.core.resource_quotas import quota_scopes_of
from app.dialects.core.selectors import node_selector_term
from app.dialects.core.storage import claims_of, has_inline_disk
from app.dialects.datasets import datasets_of
from app.dialects.decoding.interning import Memo, intern
from app.dialects.decoding.objects import (
    Affinity,
    Metadata,
    NodeAffinity,
    PodObject,
    PodSpec,
)
from app.dialects.decoding.times import unix_time
from app.dialects.gpus.fractions import read_share, recorded_share
from app.dialects.gpus.holder_pods import is_holder_pod
from app.dialects.gpus.mig import devices_in, is_partial_gpu
from app.dialects.gpus.wiring import Wiring, read_wiring, recorded_limiter
from app.dialects.mistakes import PodTemplate, mistakes_in_pod
from app.dialects.schedulers.koordinator import read_qos, sub_priority_of
from app.dialects.workloads.grouper import Grouper
from app.dialects.workloads.pod_facts import pod_facts
from app.dialects.workloads.recorded_minimums import read_minimums
from app.settings import Settings
from extender.model.colocation import BATCH_PRIORITY_OFFSET, Qos
from extender.model.constraints import NodeConstraints, Toleration
from extender.model.gang import MinAvailable
from extender.model.gpu_links import mask_of
from extender.model.pod import (
    DEFAULT_SCHEDULER,
    PlacementStrategy,
    Pod,
    PodPhase,
    PodShape,
    RefusedBy,
    Strictness,
)
from extender.model.refusal import REASON_PREFIX
from extender.model.resources import amounts
from extender.model.text import shortened

_Choice = TypeVar("_Choice", bound=StrEnum)

_ASKS_FOR_BERTH = frozenset(
    {names.NVLINK, names.NUMA, names.PLACEMENT, names.GANG, names.GANG_SIZE, names.RUNTIME}
)
_PHASES = {"Succeeded": PodPhase.SUCCEEDED, "Failed": PodPhase.FAILED}
_DEVICE_LIST = re.compile(r"[0-9]{1,4}(,[0-9]{1,4})*")
_NO_AFFINITY = Affinity()
_ORDINARY = Qos()
_NO_WIRING = Wiring()
_LABELS: Memo[dict[str, str]] = Memo()
_CONSTRAINTS: Memo[NodeConstraints] = Memo()


class PodReader:
    """A reader of pods under one set of settings."""

    def __init__(self, settings: Settings | None = None) -> None:
        settings = settings or Settings()
        self.grouper = Grouper(
            settings.workload_kinds, settings.gpu_drivers, self.read_alone, settings.scheduler_names
        )
        self.holder_namespace: str | None = settings.holder_namespace
        """The namespace of holder pods, or None to accept them from any."""
        self._default_placement = PlacementStrategy(settings.default_placement)
        self._uncounted = uncounted_resources(settings.ignored_resources)
        self._gpu_resources, self._sharing = frozenset(settings.gpu_resources), settings.sharing
        self._colocation = settings.colocation if settings.colocation.enabled else None
        self._scheduler_names = settings.scheduler_names
        own_names = set(settings.scheduler_names) - {DEFAULT_SCHEDULER}
        self._colocating_names = own_names if self._colocation else set()

    def read(self, source: PodObject, error: str = "") -> Pod:
        """Read a pod with its gang. What is wrong goes in `Pod.error`, and the rest is read."""
        pod = self.read_alone(source, error)
        facts = pod_facts(source, pod)
        return self.grouper.group(pod, facts)[0] if facts else pod

    def read_alone(self, source: PodObject, error: str = "") -> Pod:
        """Read a pod without its gang, which depends on other objects."""
        metadata, spec = source.metadata, source.spec
        annotations = metadata.annotations
        namespace = intern(metadata.namespace or "default")
        errors = [error] if error else []
        inter_pod = NOTHING if has_too_many_terms(spec) else read_inter_pod(source, namespace)
        shape, holder_pod_names, has_marker = self._shape(source, inter_pod, errors)
        wiring = _NO_WIRING
        if shape.share:
            wiring = read_wiring(source)
            if spec.node_name:
                wiring = wiring._replace(limiter=recorded_limiter(annotations))
            can_be_limited = bool(wiring.config_map)
            shape = replace(shape, share_namespace=namespace, can_be_limited=can_be_limited)
        phase = _PHASES.get(source.status.phase, PodPhase.ACTIVE)
        if "/" in metadata.uid:
            # The scheduler files pods by UID and gangs by `namespace/name`, in the same tables.
            errors.append("metadata.uid must not contain a slash")
        traits, qos = (
            read_preemption_traits(source, shape.constraints, errors, marked=has_marker),
            shape.qos,
        )
        if qos.batch:
            traits = replace(traits, eviction_priority=sub_priority_of(metadata.labels))
        asks = (
            has_marker
            or traits.queue
            or traits.paused
            or shape.policy
            or not _ASKS_FOR_BERTH.isdisjoint(annotations)
        )
        # With co-location, any service of Berth's may have to have batch work evicted for it.
        colocated = qos.batch or qos.critical or spec.scheduler_name in self._colocating_names
        managed = bool(shape.has_gpus or asks or errors or shape.data or colocated)
        may_be_ours = managed or spec.scheduler_name != DEFAULT_SCHEDULER
        refusal, gates = (
            unschedulable_message(source),
            {gate.name for gate in spec.scheduling_gates},
        )
        extended = source.status.extended_resource_claim_status
        mistakes = mistakes_in_pod(
            PodTemplate(metadata, spec.scheduler_name), self._scheduler_names
        )
        return Pod(
            uid=metadata.uid,
            namespace=namespace,
            name=metadata.name,
            shape=intern(shape),
            managed=managed,
            traits=intern(traits),
            quota_scopes=quota_scopes_of(spec, dict(shape.requests)) if shape.gpu_count else (),
            labels=_LABELS.get(metadata.labels, metadata.labels.copy),
            inter_pod=inter_pod.constraints,
            volume_claims=claims_of(source, namespace),
            extended_claim=f"{namespace}/{extended.resource_claim_name}" if extended else "",
            since=since_of(source),
            gone_by=unix_time(metadata.deletion_timestamp),
            scheduler=intern(spec.scheduler_name),
            priority=(spec.priority or 0) - (BATCH_PRIORITY_OFFSET if qos.batch else 0),
            created=unix_time(metadata.creation_timestamp),
            queued=_queued(annotations) if traits.owner else 0,
            replaces_idle=names.REPLACES_IDLE in annotations,
            finished=0 if phase is PodPhase.ACTIVE else _finished(source),
            node=intern(spec.node_name),
            nominated_node=self._nominated_node(source),
            recorded_gpus=_recorded_gpus(annotations) if spec.node_name else 0,
            recorded_minimums=_recorded_minimums(annotations) if spec.node_name else (),
            holder_pod_names=holder_pod_names,
            gpu_uuids=_recorded_uuids(annotations, len(holder_pod_names))
            if holder_pod_names
            else (),
            wired_containers=wiring.containers,
            memory_limiter=wiring.limiter,
            limit_config_map=wiring.config_map,
            is_holder_pod=shape.gpus == 1 and is_holder_pod(metadata, self.holder_namespace),
            has_binding_annotations=not spec.node_name
            and any(map(annotations.get, names.BINDING_ANNOTATIONS)),
            # A manifest has no UID, and has yet to pass the webhook.
            gpu_env_error=wiring.error if metadata.uid else "",
            mistakes=shortened("; ".join(mistakes)),
            phase=phase,
            starting=qos.batch and bool(spec.node_name) and source.status.phase == "Pending",
            not_started=intern(why_not_started(source)) if may_be_ours else "",
            ready=may_be_ours and traits.long_running and _has_condition(source, "Ready"),
            detached=names.DETACHED in annotations,
            disrupted=shape.has_gpus and _has_condition(source, "DisruptionTarget"),
            terminating=metadata.deletion_timestamp is not None,
            grace_seconds=metadata.deletion_grace_period_seconds or 0,
            has_other_gate=bool(gates - {names.QUEUE_GATE}),
            has_queue_gate=names.QUEUE_GATE in gates,
            unevaluated="a disk that it names without a claim" if has_inline_disk(source) else "",
            refused_by=_refused_by(refusal),
            unresolvable=bool(refusal and not CURABLE.search(refusal)),
            error=shortened("; ".join(list(dict.fromkeys(errors))[:3])) if errors else "",
        )

    def _is_ready_agent(self, source: PodObject, namespace: str | None) -> bool:
        """Say whether a pod is the cgroup agent at work. Only one namespace is believed."""
        metadata = source.metadata
        return (
            metadata.labels.get(names.THROTTLES) == "true"
            and (namespace or self.holder_namespace) in (None, metadata.namespace)
            and metadata.deletion_timestamp is None
            and _has_condition(source, "Ready")
        )

    def _nominated_node(self, source: PodObject) -> str:
        if source.spec.node_name or source.spec.scheduler_name in self._scheduler_names:
            return ""
        return source.status.nominated_node_name

    def _shape(
        self, source: PodObject, inter_pod: InterPod, errors: list[str]
    ) -> tuple[PodShape, tuple[str, ...], bool]:
        """Return the pod's shape, its holder pods, and whether it has the marker resource."""
        annotations, spec = source.metadata.annotations, source.spec
        totals, gpu_steps, steps = pod_requests(source, errors)
        has_marker = names.MARKER_RESOURCE in totals
        for name in self._uncounted:
            totals.pop(name, None)
        devices = devices_in(totals, self._gpu_resources)
        share, holder_pod_names = None, tuple[str, ...]()
        if not spec.node_name:
            share = read_share(source, errors, has_gpus=bool(gpu_steps or devices))
            if share and not self._sharing:
                errors.append("the setting sharing is off here, so request a whole nvidia.com/gpu")
        elif not (gpu_steps or devices):
            share, holder_pod_names = recorded_share(annotations, self.holder_namespace)
        constraints, qos = _constraints(spec), _ORDINARY
        if self._colocation:
            qos = read_qos(source, totals, self._colocation, errors)
            if self._is_ready_agent(source, self._colocation.agent_namespace):
                qos = replace(qos, throttles=True)
        shape = PodShape(
            requests=amounts(totals),
            gpus_per_container=gpu_steps,
            share=share,
            counted_gpus=devices,
            containers=steps,
            nvlink=_choice(annotations, names.NVLINK, Strictness.PREFERRED, errors),
            numa=_choice(annotations, names.NUMA, Strictness.IGNORE, errors),
            placement=_choice(annotations, names.PLACEMENT, self._default_placement, errors),
            constraints=constraints,
            ports=host_ports(spec),
            policy=_policy(source.metadata),
            qos=qos,
            data=datasets_of(source.metadata, constraints, [] if spec.node_name else errors),
            preferences=inter_pod.preferences,
        )
        if not spec.node_name:
            errors += exceeded_limits(spec, shape)
            if share or devices:
                errors += _contradictions(shape)
        return shape, holder_pod_names, has_marker


def _policy(metadata: Metadata) -> str:
    name = metadata.labels.get(names.TAS_POLICY, "").strip()
    return name and f"{metadata.namespace or 'default'}/{name}"


def _contradictions(shape: PodShape) -> Iterator[str]:
    if shape.needs_all_to_all and any(is_partial_gpu(each.resource) for each in shape.counted_gpus):
        yield f"annotation {names.NVLINK} is required, but MIG slices and replicas have no links"
    if shape.share and shape.numa is Strictness.REQUIRED:
        yield f"annotation {names.NUMA} is required, but kubelet cannot align a shared GPU"


def _choice(annotations: dict[str, str], key: str, default: _Choice, errors: list[str]) -> _Choice:
    if key not in annotations:
        return default
    try:
        return type(default)(annotations[key].strip().lower())
    except ValueError:
        allowed = ", ".join(type(default))
        errors.append(f"annotation {key} is {annotations[key][:40]!r}; use one of {allowed}")
        return default


def _queued(annotations: dict[str, str]) -> int:
    seconds = unix_time(annotations.get(names.QUEUED_AT))
    return seconds if 0 < seconds < 1 << 32 else 0


def _has_condition(source: PodObject, kind: str) -> bool:
    return any(each.type == kind and each.status == "True" for each in source.status.conditions)


def _finished(source: PodObject) -> int:
    ends = (each.state.terminated for each in source.status.container_statuses if each.state)
    return max((unix_time(end.finished_at) for end in ends if end), default=0)


def _recorded_gpus(annotations: dict[str, str]) -> int:
    """Return the mask of GPUs that a Binding recorded, or 0 to have them predicted."""
    text = annotations.get(names.GPUS, "").replace(" ", "")
    return mask_of(map(int, text.split(","))) if _DEVICE_LIST.fullmatch(text) else 0


def _recorded_minimums(annotations: dict[str, str]) -> tuple[MinAvailable, ...]:
    record = annotations.get(names.GANG_MINIMUM)
    return read_minimums(record) if record else ()


def _recorded_uuids(annotations: dict[str, str], gpus: int) -> tuple[str, ...]:
    uuids = tuple(filter(None, annotations.get(names.UUIDS, "").split(",")))
    return uuids if len(uuids) == gpus else ()


def _constraints(spec: PodSpec) -> NodeConstraints:
    affinity = (spec.affinity or _NO_AFFINITY).node_affinity
    parts = (affinity, spec.node_selector, spec.tolerations)
    constraints = _CONSTRAINTS.get(parts, lambda: _read_constraints(spec, affinity))
    return constraints_within_limit(spec, constraints)


def _read_constraints(spec: PodSpec, affinity: NodeAffinity | None) -> NodeConstraints:
    required = affinity.required if affinity else None
    return NodeConstraints(
        selector=tuple(sorted(spec.node_selector.items())),
        required=tuple(map(node_selector_term, required.node_selector_terms or ()))
        if required
        else None,
        preferred=tuple(
            (each.weight, node_selector_term(each.preference))
            for each in (affinity.preferred if affinity else ())
        ),
        tolerations=tuple(
            Toleration(each.key, each.operator, each.value, each.effect)
            for each in spec.tolerations
        ),
    )


def _refused_by(refusal: str | None) -> RefusedBy:
    if refusal is None:
        return RefusedBy.NOBODY
    return RefusedBy.BERTH if REASON_PREFIX in refusal else RefusedBy.SCHEDULER

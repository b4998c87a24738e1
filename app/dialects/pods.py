"""A core/v1 Pod, with Berth's annotations, to a `Pod`."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import TypeVar

from msgspec.structs import replace

from app.dialects import names
from app.dialects.conditions import LACK_OF_ROOM, refusal_in
from app.dialects.conflicts import aversions, has_unseen_ties, host_ports
from app.dialects.datasets import datasets_of
from app.dialects.fractions import miswiring, read_share, recorded_share
from app.dialects.gangs.clues import clues_of
from app.dialects.gangs.grouper import Grouper
from app.dialects.holders import is_holder
from app.dialects.interning import Memo, shared
from app.dialects.koordinator import read_qos, seniority_of
from app.dialects.limits import constraints_within_limit, excesses
from app.dialects.mistakes import Template, mistakes_in_pod
from app.dialects.objects import Affinity, Metadata, NodeAffinity, PodObject, PodSpec, SelectorTerm
from app.dialects.requests import pod_requests, uncounted_resources
from app.dialects.slices import devices_in, is_slice
from app.dialects.tenure import read_tenure, since_of
from app.dialects.times import timestamp, unix_time
from app.settings import Settings
from extender.model.colocation import BATCH_DEMOTION, Qos
from extender.model.constraints import Constraints, Requirement, Term, Toleration
from extender.model.pod import DEFAULT_SCHEDULER, Demand, Need, Phase, Placement, Pod, RefusedBy
from extender.model.refusal import REASON_PREFIX
from extender.model.resources import amounts
from extender.model.text import shortened
from extender.model.topology import mask_of

_Choice = TypeVar("_Choice", bound=StrEnum)

_ASKS_FOR_BERTH = frozenset(
    {names.NVLINK, names.NUMA, names.PLACEMENT, names.GANG, names.GANG_SIZE}
)
_PHASES = {"Succeeded": Phase.SUCCEEDED, "Failed": Phase.FAILED}
_DEVICE_LIST = re.compile(r"[0-9]{1,4}(,[0-9]{1,4})*")
_NO_AFFINITY = Affinity()
_ORDINARY = Qos()
_NO_LABELS: dict[str, str] = {}
_CONSTRAINTS: Memo[Constraints] = Memo()


class PodReader:
    def __init__(self, settings: Settings | None = None) -> None:
        settings = settings or Settings()
        self.grouper = Grouper(settings.workload_kinds, settings.gpu_drivers)
        self.holder_namespace: str | None = settings.holder_namespace
        """None takes holders from any."""
        self._default_placement = Placement(settings.default_placement)
        self._uncounted = uncounted_resources(settings.ignored_resources)
        self._gpu_resources, self._sharing = frozenset(settings.gpu_resources), settings.sharing
        self._colocation = settings.colocation if settings.colocation.enabled else None
        self._scheduler_names = settings.scheduler_names
        own_names = set(settings.scheduler_names) - {DEFAULT_SCHEDULER}
        self._colocating_names = own_names if self._colocation else set()

    def read(self, source: PodObject, fault: str = "") -> Pod:
        """Never raises: what is wrong goes in `Pod.fault`, and the rest is still read."""
        pod = self.read_alone(source, fault)
        clues = clues_of(source, pod)
        return self.grouper.group(pod, clues)[0] if clues else pod

    def read_alone(self, source: PodObject, fault: str = "") -> Pod:
        """Read all but its gang, which other objects have a say in."""
        metadata, spec = source.metadata, source.spec
        annotations = metadata.annotations
        namespace = shared(metadata.namespace or "default")
        faults = [fault] if fault else []
        demand, holders, marked = self._demand(source, faults)
        phase = _PHASES.get(source.status.phase, Phase.ACTIVE)
        if "/" in metadata.uid:
            # The engine files pods by UID and gangs by `namespace/name`, in the same tables.
            faults.append("metadata.uid must not contain a slash")
        tenure, qos = read_tenure(source, demand.constraints, faults, marked=marked), demand.qos
        if qos.batch:
            tenure = replace(tenure, seniority=seniority_of(metadata.labels))
        asks = (
            marked or tenure.queue or demand.policy or not _ASKS_FOR_BERTH.isdisjoint(annotations)
        )
        # With co-location, any service of Berth's may have to have batch work evicted for it.
        colocated = qos.batch or qos.critical or spec.scheduler_name in self._colocating_names
        managed = bool(demand.has_gpus or asks or faults or demand.data or colocated)
        may_be_ours = managed or spec.scheduler_name != DEFAULT_SCHEDULER
        refusal, gates = refusal_in(source), {gate.name for gate in spec.scheduling_gates}
        mistakes = mistakes_in_pod(Template(metadata, spec.scheduler_name), self._scheduler_names)
        return Pod(
            uid=metadata.uid,
            namespace=namespace,
            name=metadata.name,
            demand=shared(demand),
            managed=managed,
            tenure=shared(tenure),
            labels=metadata.labels if may_be_ours else _NO_LABELS,
            aversions=aversions(spec, namespace) if spec.affinity and not spec.node_name else (),
            since=since_of(source),
            gone_by=unix_time(metadata.deletion_timestamp),
            scheduler=shared(spec.scheduler_name),
            priority=(spec.priority or 0) - BATCH_DEMOTION * qos.batch,
            created=metadata.creation_timestamp or "",
            queued=_queued(annotations) if tenure.owner else "",
            finished=_finished(source) if phase is Phase.SUCCEEDED else "",
            node=shared(spec.node_name),
            nominated_node=self._nominated_node(source),
            recorded_gpus=_recorded_gpus(annotations) if spec.node_name else 0,
            holders=holders,
            gpu_uuids=_recorded_uuids(annotations, len(holders)) if holders else (),
            is_holder=demand.gpus == 1 and is_holder(metadata, self.holder_namespace),
            forged=not spec.node_name and any(map(annotations.get, names.RECORDS)),
            miswired=miswiring(source) if demand.share else "",
            mistakes=shortened("; ".join(mistakes)),
            phase=phase,
            starting=qos.batch and bool(spec.node_name) and source.status.phase == "Pending",
            ready=may_be_ours and tenure.endless and _is_ready(source),
            detached=names.DETACHED in annotations,
            terminating=metadata.deletion_timestamp is not None,
            grace_seconds=metadata.deletion_grace_period_seconds or 0,
            gated=bool(gates - {names.GATE}),
            at_gate=names.GATE in gates,
            has_soft_preferences=_has_soft_preferences(spec),
            has_unseen_ties=not spec.node_name and has_unseen_ties(spec),
            volume_claims=() if spec.node_name else _volume_claims(spec),
            refused_by=_refused_by(refusal),
            lacks_more_than_room=bool(refusal and not LACK_OF_ROOM.search(refusal)),
            fault=shortened("; ".join(list(dict.fromkeys(faults))[:3])) if faults else "",
        )

    def _nominated_node(self, source: PodObject) -> str:
        if source.spec.node_name or source.spec.scheduler_name in self._scheduler_names:
            return ""
        return source.status.nominated_node_name

    def _demand(self, source: PodObject, faults: list[str]) -> tuple[Demand, tuple[str, ...], bool]:
        """Also return a bound sharer's holders, and whether the pod has the marker resource."""
        annotations, spec = source.metadata.annotations, source.spec
        totals, gpu_steps, steps = pod_requests(source, faults)
        marked = names.MARKER_RESOURCE in totals
        for name in self._uncounted:
            totals.pop(name, None)
        devices = devices_in(totals, self._gpu_resources)
        share, holders = None, tuple[str, ...]()
        if not spec.node_name:
            share = read_share(source, faults, has_gpus=bool(gpu_steps or devices))
            if share and not self._sharing:
                faults.append("the setting sharing is off here, so request a whole nvidia.com/gpu")
        elif not (gpu_steps or devices):
            share, holders = recorded_share(annotations, self.holder_namespace)
        constraints, qos = _constraints(spec), _ORDINARY
        if self._colocation:
            qos = read_qos(source, totals, self._colocation, faults)
        demand = Demand(
            requests=amounts(totals),
            gpu_steps=gpu_steps,
            share=share,
            devices=devices,
            steps=steps,
            nvlink=_choice(annotations, names.NVLINK, Need.PREFERRED, faults),
            numa=_choice(annotations, names.NUMA, Need.IGNORE, faults),
            placement=_choice(annotations, names.PLACEMENT, self._default_placement, faults),
            constraints=constraints,
            ports=host_ports(spec),
            policy=_policy(source.metadata),
            qos=qos,
            data=datasets_of(source.metadata, constraints, [] if spec.node_name else faults),
        )
        if not spec.node_name:
            faults += excesses(spec, demand)
            if share or devices:
                faults += _impossible_wishes(demand)
        return demand, holders, marked


def _policy(metadata: Metadata) -> str:
    name = metadata.labels.get(names.TAS_POLICY, "").strip()
    return name and f"{metadata.namespace or 'default'}/{name}"


def _impossible_wishes(demand: Demand) -> Iterator[str]:
    if demand.needs_mesh and any(is_slice(each.resource) for each in demand.devices):
        yield f"annotation {names.NVLINK} is required, but MIG slices and replicas have no links"
    if demand.share and demand.numa is Need.REQUIRED:
        yield f"annotation {names.NUMA} is required, but kubelet cannot align a shared GPU"


def _choice(annotations: dict[str, str], key: str, default: _Choice, faults: list[str]) -> _Choice:
    if key not in annotations:
        return default
    try:
        return type(default)(annotations[key].strip().lower())
    except ValueError:
        allowed = ", ".join(type(default))
        faults.append(f"annotation {key} is {annotations[key][:40]!r}; use one of {allowed}")
        return default


def _queued(annotations: dict[str, str]) -> str:
    seconds = unix_time(annotations.get(names.QUEUED_AT))
    return timestamp(seconds) if 0 < seconds < 1 << 32 else ""


def _is_ready(source: PodObject) -> bool:
    return any(each.type == "Ready" and each.status == "True" for each in source.status.conditions)


def _finished(source: PodObject) -> str:
    ends = (each.state.terminated for each in source.status.container_statuses if each.state)
    return max((end.finished_at or "" for end in ends if end), default="")


def _recorded_gpus(annotations: dict[str, str]) -> int:
    """An unreadable record is no fault of the pod: its devices are predicted instead."""
    text = annotations.get(names.GPUS, "").replace(" ", "")
    return mask_of(map(int, text.split(","))) if _DEVICE_LIST.fullmatch(text) else 0


def _recorded_uuids(annotations: dict[str, str], cards: int) -> tuple[str, ...]:
    uuids = tuple(filter(None, annotations.get(names.UUIDS, "").split(",")))
    return uuids if len(uuids) == cards else ()


def _constraints(spec: PodSpec) -> Constraints:
    affinity = (spec.affinity or _NO_AFFINITY).node_affinity
    parts = (affinity, spec.node_selector, spec.tolerations)
    constraints = _CONSTRAINTS.get(parts, lambda: _read_constraints(spec, affinity))
    return constraints_within_limit(spec, constraints)


def _read_constraints(spec: PodSpec, affinity: NodeAffinity | None) -> Constraints:
    required = affinity.required if affinity else None
    return Constraints(
        selector=tuple(sorted(spec.node_selector.items())),
        required=tuple(map(_term, required.node_selector_terms or ())) if required else None,
        preferred=tuple(
            (each.weight, _term(each.preference))
            for each in (affinity.preferred if affinity else ())
        ),
        tolerations=tuple(
            Toleration(each.key, each.operator, each.value, each.effect)
            for each in spec.tolerations
        ),
    )


def _term(term: SelectorTerm) -> Term:
    kinds = ((term.match_expressions, False), (term.match_fields, True))
    return Term(
        tuple(
            Requirement(each.key, each.operator, frozenset(each.values), on_name)
            for expressions, on_name in kinds
            for each in expressions
        )
    )


def _has_soft_preferences(spec: PodSpec) -> bool:
    if not (spec.affinity or spec.topology_spread_constraints):
        return False
    affinity = spec.affinity or _NO_AFFINITY
    kinds = (affinity.node_affinity, affinity.pod_affinity, affinity.pod_anti_affinity)
    return any(kind and kind.preferred for kind in kinds) or any(
        each.when_unsatisfiable == "ScheduleAnyway" for each in spec.topology_spread_constraints
    )


def _volume_claims(spec: PodSpec) -> tuple[str, ...]:
    claims = (volume.persistent_volume_claim for volume in spec.volumes)
    return tuple(claim.claim_name for claim in claims if claim)


def _refused_by(refusal: str | None) -> RefusedBy:
    if refusal is None:
        return RefusedBy.NOBODY
    return RefusedBy.BERTH if REASON_PREFIX in refusal else RefusedBy.SCHEDULER

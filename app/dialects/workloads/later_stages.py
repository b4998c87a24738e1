"""Read the pods that a workload's controller will create only once its first ones run.

A kind's reader says which pods those are. Here one of each subgroup is read from its template and
grouped, as the real pod will be. Where it is unknown what admission will add to a pod, the example
errs towards fitting more nodes: one that fitted none would keep its gang from ever starting.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from app.dialects.decoding.interning import intern
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import (
    Metadata,
    OwnerReference,
    PodObject,
    PodSpec,
    WorkloadObject,
)
from app.dialects.decoding.values import dig
from app.dialects.names import GPU_RESOURCE
from app.dialects.workloads.catalog import JOB, ObjectRef, OwnerLookup, Workload
from app.dialects.workloads.membership import GangError, MembershipSpec, Replica, Stage
from app.dialects.workloads.pod_facts import PodFacts, pod_facts
from app.dialects.workloads.priority_classes import PRIORITY_CLASS, apply_priority_class
from app.dialects.workloads.templates import is_pod_template, templates_in
from app.dialects.workloads.topology import is_in_segment
from extender.model.constraints import Toleration
from extender.model.gang import GroupSpec
from extender.model.pod import DEFAULT_SCHEDULER, LaterStage, Pod
from extender.model.resources import GPU

ReadAlone = Callable[[PodObject], Pod]
Join = Callable[[OwnerLookup, Pod, PodFacts, list[Workload]], Pod]
"""A function that gives a pod what it inherits from these owners, and its gang."""

MAX_EXAMPLES = 512
"""How many pods are read for one gang. No room is held for the subgroups beyond them."""
_MAX_CACHED = 8 * MAX_EXAMPLES


class _Admission(NamedTuple):
    """What an earlier pod shows of the changes that are made to the workload's pods."""

    scheduler: str
    """The scheduler of a pod whose template names none."""
    tolerations: tuple[Toleration, ...]
    """Those that no template has, such as the ones of a Kueue flavor."""
    resources: frozenset[str]
    """The extended resources that it requests. If admission tolerates their taints, it shows."""
    priority_class: str
    priority: int
    never_preempts: bool


class _Cached(NamedTuple):
    stages: tuple[LaterStage, ...]
    refs: tuple[ObjectRef, ...]
    seen: list[object]
    """What the catalog had for `refs`."""


class _Cache:
    """One workload's stages, by gang and by who asks. It goes when the workload changes."""

    def __init__(self, workload: Workload) -> None:
        self.entries: dict[Hashable, _Cached] = {}
        self.examples = 0
        templates = filter(is_pod_template, templates_in("", workload.body["spec"]))
        specs = [salvage(each["spec"], PodSpec)[0] for each in templates]
        self.names_a_scheduler = any(each.scheduler_name != DEFAULT_SCHEDULER for each in specs)
        self.tolerations = {
            Toleration(t.key, t.operator, t.value, t.effect) for s in specs for t in s.tolerations
        }

    def put(self, key: Hashable, entry: _Cached) -> None:
        if self.examples > _MAX_CACHED:
            self.entries, self.examples = {}, 0
        self.entries[key] = entry
        self.examples += max(len(entry.stages), 1)


class StageReader(NamedTuple):
    """A reader of later stages, made of the two steps in which a real pod is read."""

    read_alone: ReadAlone
    join: Join

    def stages_after(
        self,
        lookup: OwnerLookup,
        pod: Pod,
        facts: PodFacts,
        owners: list[Workload],
        gang_spec: MembershipSpec,
    ) -> tuple[LaterStage, ...]:
        """Return the stages after the pod's own. The first of `owners` decides the gang."""
        if gang_spec.later is None:
            return ()
        cache = owners[0].cached(_Cache)
        admission = _admission_of(pod, facts, cache)
        key = (gang_spec.key, gang_spec.later.key, admission)
        entry = cache.entries.get(key)
        if entry is None or entry.seen != lookup.seen(entry.refs):
            own = lookup.another()
            try:
                reading = _Reading(self, own, owners, admission, gang_spec)
                stages = tuple(reading.stages(gang_spec.later.expand()))
            finally:
                refs = tuple(dict.fromkeys((*(each.ref for each in owners[1:]), *own.refs)))
                lookup.refs += refs
            cache.put(key, entry := _Cached(stages, refs, lookup.seen(refs)))
        else:
            lookup.refs += entry.refs
        return entry.stages


def _admission_of(pod: Pod, facts: PodFacts, cache: _Cache) -> _Admission:
    return _Admission(
        DEFAULT_SCHEDULER if cache.names_a_scheduler else pod.scheduler,
        tuple(each for each in pod.shape.constraints.tolerations if each not in cache.tolerations),
        _extended_resources(pod),
        facts.priority_class,
        pod.stated_priority,
        pod.traits.preemption_delay_seconds == math.inf,
    )


def _extended_resources(pod: Pod) -> frozenset[str]:
    names = (GPU_RESOURCE if name == GPU else name for name, _ in pod.shape.requests)
    return frozenset(name for name in names if "/" in name and "kubernetes.io/" not in name)


class _Reading:
    """The reading of one gang's later stages."""

    def __init__(
        self,
        reader: StageReader,
        lookup: OwnerLookup,
        owners: list[Workload],
        admission: _Admission,
        gang_spec: MembershipSpec,
    ) -> None:
        self._reader, self._lookup, self._owners = reader, lookup, owners
        self._admission, self._gang_spec = admission, gang_spec
        self._left = MAX_EXAMPLES

    def stages(self, stages: Iterator[Stage]) -> Iterator[LaterStage]:
        # A template that cannot be read gives no stage. Its pods are told why once they exist.
        with suppress(GangError):
            for stage in stages:
                if not self._left:
                    return
                yield from self._subgroups(stage)

    def _subgroups(self, stage: Stage) -> list[LaterStage]:
        """Read one pod for the whole stage, or each of them if they are cut into segments."""
        found: dict[tuple[GroupSpec, ...], LaterStage] = {}
        owners = self._owners
        if stage.job:
            owners = [Workload.read(JOB, salvage(stage.job, WorkloadObject)[0]), *owners]
        for _, replica in zip(range(min(stage.number, self._left)), stage.replicas, strict=False):
            self._left -= 1
            pod = self._example(replica, stage, owners)
            if not (pod and pod.gang and pod.gang.key == self._gang_spec.key):
                break
            if not is_in_segment(pod.gang):
                return [LaterStage(pod, stage.number)]
            known = found.get(pod.gang.groups, LaterStage(pod, 0))
            found[pod.gang.groups] = replace(known, number=known.number + 1)
        return list(found.values())

    def _example(self, replica: Replica, stage: Stage, owners: Sequence[Workload]) -> Pod | None:
        source, error = salvage(replica.template, PodObject)
        if error or source.spec.node_name or not dig(replica.template, "spec.containers"):
            return None
        source.metadata = self._metadata(replica, source.metadata, stage)
        self._admit(source.spec)
        pod = self._with_tolerations(self._reader.read_alone(source))
        if pod.error or (facts := pod_facts(source, pod)) is None:
            return None
        pod = self._reader.join(self._lookup, pod, facts, list(owners))
        return None if pod.error else replace(pod, gpu_env_error="", mistakes="")

    def _metadata(self, replica: Replica, stated: Metadata, stage: Stage) -> Metadata:
        workload = self._owners[0]
        namespace, revision = workload.ref.namespace, self._gang_spec.revision
        uid = f"later-stage:{namespace}:{workload.uid}:{revision}:{replica.name}"
        return Metadata(
            name=replica.name,
            namespace=namespace,
            uid=uid,
            creation_timestamp=workload.created,
            labels=stated.labels | replica.labels,
            annotations=stated.annotations | dict(stage.annotations),
            owner_references=(OwnerReference(*stage.controller, "", workload.uid, True),),
        )

    def _admit(self, spec: PodSpec) -> None:
        admission = self._admission
        spec.scheduling_gates = ()
        spec.volumes = tuple(each for each in spec.volumes if each.ephemeral is None)
        if spec.scheduler_name == DEFAULT_SCHEDULER:
            spec.scheduler_name = admission.scheduler
        if spec.priority_class_name == admission.priority_class:
            spec.priority = admission.priority
            spec.preemption_policy = "Never" if admission.never_preempts else None
        else:
            apply_priority_class(spec, self._lookup.all_of(PRIORITY_CLASS))

    def _with_tolerations(self, pod: Pod) -> Pod:
        unknown = sorted(_extended_resources(pod) - self._admission.resources)
        assumed = (Toleration(name, "Exists", "", "NoSchedule") for name in unknown)
        constraints = pod.shape.constraints
        every = (*constraints.tolerations, *self._admission.tolerations, *assumed)
        constraints = replace(constraints, tolerations=tuple(dict.fromkeys(every)))
        return replace(pod, shape=intern(replace(pod.shape, constraints=constraints)))

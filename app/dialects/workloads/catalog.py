"""The cache of objects that decide gangs: owners, PodGroups, Topologies and ResourceClaims.

The watches fill a `Catalog`. The grouper reads it through one `OwnerLookup` for each pod, which
records what was asked for, so that the pod can be grouped again when any of that changes. An object
that is missing but may yet be seen raises `NotSeenError`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import msgspec

from app.dialects import dra, names
from app.dialects.core.preemption import INHERITED_LABELS
from app.dialects.decoding.objects import (
    OwnerReference,
    ResourceClaimObject,
    WorkloadObject,
)
from app.dialects.mistakes import may_be_meant
from app.dialects.workloads.pod_facts import owner_of, slim_annotations
from app.dialects.workloads.progress import (
    FinishedJobs,
    JobObject,
    Progress,
    is_stopped,
    progress_of,
)
from app.dialects.workloads.templates import slim_pod_spec
from extender.model.caches import bounded_cache

_Derived = TypeVar("_Derived")
_ASKS_FOR_GPUS = re.compile(rb'"(nvidia\.com/(gpu|mig-|container)|gpu-fraction"|gpu-memory")')
_MAX_DEPTH = 64
"""How deep a spec is kept. Berth reads nothing deeper, and a custom resource may go far deeper."""
_BULKY = ("containers", "initContainers", "volumes", "affinity", "tolerations")
GPU_PLACEHOLDER = {"asksFor": "nvidia.com/gpu"}
"""A stand-in for the GPU requests of a spec whose pod templates have been removed."""


class GroupKind(NamedTuple):
    """A kind of API object, in any version."""

    group: str
    name: str

    @staticmethod
    @bounded_cache(256)
    def of(api_version: str, name: str) -> "GroupKind":
        return GroupKind(api_version.rpartition("/")[0], name)

    def __str__(self) -> str:
        return f"{self.name}.{self.group}"


RESOURCE_CLAIM, JOB = GroupKind(dra.GROUP, "ResourceClaim"), GroupKind("batch", "Job")
RESOURCE_SLICE = GroupKind(dra.GROUP, "ResourceSlice")
VOLCANO_JOB = GroupKind("batch.volcano.sh", "Job")
QUEUE = GroupKind("berth.dev", "Queue")
STAGED_KINDS = (
    GroupKind("jobset.x-k8s.io", "JobSet"),
    GroupKind("kubeflow.org", "MPIJob"),
    GroupKind("leaderworkerset.x-k8s.io", "LeaderWorkerSet"),
    GroupKind("sparkoperator.k8s.io", "SparkApplication"),
    VOLCANO_JOB,
)
"""The kinds that may create some pods only once others run, and whose pod specs are so kept."""
_KEPT_LABELS = frozenset({*INHERITED_LABELS, names.KUEUE_QUEUE, names.VOLCANO_QUEUE})
_WITH_STATUS: dict[GroupKind, type[WorkloadObject]] = {
    RESOURCE_CLAIM: ResourceClaimObject,
    JOB: JobObject,
}


def is_namespaced(kind: GroupKind) -> bool:
    return kind.name not in ("Topology", "PriorityClass", "DeviceClass")


def type_of(kind: GroupKind) -> type[WorkloadObject]:
    return _WITH_STATUS.get(kind, WorkloadObject)


class ObjectRef(NamedTuple):
    """A reference to one object, or to all of a kind."""

    kind: GroupKind
    namespace: str = ""
    name: str = ""
    """Empty for every object of the kind."""


@dataclass(slots=True)
class Workload:
    """Any object that says something about gangs, without its status and most pod specs."""

    ref: ObjectRef
    uid: str
    labels: dict[str, str]
    """All of a job's labels. Of an object below one, those that may be meant for Berth."""
    annotations: dict[str, str]
    owner: OwnerReference | None
    body: dict[str, Any]
    """The object's content. Paths into it begin with `spec`."""
    has_gpus: bool
    created: str
    is_edited: bool = False
    """Its spec has changed since it was created, as it does when the workload is scaled."""
    is_stopped: bool = False
    """It wants no pods, for now or for good."""
    progress: Progress = field(default=Progress(), compare=False)
    finished_jobs: Mapping[str, Mapping[str, int]] = field(default_factory=dict, compare=False)
    """The finished pods of the Jobs that it owns, by role and name. The catalog fills this in."""
    mistakes: list[str] = field(default_factory=list, compare=False)
    """Likely mistakes in the metadata of a workload that has no owner, or of its templates."""
    _derived: dict[object, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def read(cls, kind: GroupKind, source: WorkloadObject) -> "Workload":
        metadata = source.metadata
        ref = ObjectRef(kind, metadata.namespace, metadata.name)
        # A claim has no pod specs, and the `tolerations` of its requests are needed.
        spec = _reduced(source.spec, keeps_pods=kind in STAGED_KINDS or kind.group == dra.GROUP)
        body = {"spec": spec, "value": source.value}
        if isinstance(source, ResourceClaimObject):
            body["status"] = {key: source.status.get(key) for key in ("allocation", "reservedFor")}
        if isinstance(source, JobObject) and source.spec.get("completions") is None:
            body["status"] = {"finishing": source.status.succeeded > 0}
        if source.value is not None:
            body |= {"default": source.global_default, "policy": source.preemption_policy}
        labels = metadata.labels
        if metadata.owner_references and kind != JOB:
            labels = {k: v for k, v in labels.items() if k in _KEPT_LABELS or may_be_meant(k)}
        return cls(
            ref,
            metadata.uid,
            labels,
            slim_annotations(metadata),
            owner_of(metadata),
            body,
            asks_for_gpus(source.spec),
            metadata.creation_timestamp or "",
            is_edited=metadata.generation > 1,
            is_stopped=is_stopped(source),
            progress=progress_of(source) if isinstance(source, JobObject) else Progress(),
        )

    def __str__(self) -> str:
        return f"{self.ref.kind.name} {self.ref.name}"

    def cached(self, derive: Callable[["Workload"], _Derived]) -> _Derived:
        """Return `derive(self)`, computed once for all of the workload's pods."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        derived: _Derived = self._derived[derive]
        return derived


class NotSeenError(Exception):
    """The error for a pod whose gang depends on an object that may yet be seen."""

    def __init__(self, ref: ObjectRef, message: str) -> None:
        super().__init__(message)
        self.ref = ref


class Catalog:
    """The objects seen so far, and how far each kind has been listed."""

    def __init__(self) -> None:
        self.objects: dict[GroupKind, dict[ObjectRef, Workload]] = defaultdict(dict)
        self.listed: set[GroupKind] = set()
        self.unreadable: dict[GroupKind, str] = {}
        """Why each of these kinds cannot be listed."""
        self.listing: set[GroupKind] = set()
        """Kinds whose first list has neither ended nor failed."""
        self.given_up: set[ObjectRef] = set()
        """Owners whose kind was still unreadable after a pod had named them."""
        self.complete = False
        """True for a snapshot, where a kind that is not listed never will be."""
        self.on_unlisted_kind: Callable[[GroupKind], None] = lambda kind: None
        """A callback for each look-up of a kind that is not listed, which can start its watch."""
        self.devices_version = 0
        """Rises when DRA devices change. It stands for any reference to `RESOURCE_SLICE`."""
        self.queues: Container[str] = ()
        """The names of the scheduler's Queues. It stands for any reference to `QUEUE`."""
        self._finished = FinishedJobs()

    def put(self, workload: Workload) -> list[ObjectRef]:
        """Add or replace an object. Return its owner, if that now has other roles finishing."""
        old = self.objects[workload.ref.kind].get(workload.ref)
        self.objects[workload.ref.kind][workload.ref] = workload
        workload.finished_jobs = self._finished.of(workload.uid)
        return self._follow_progress(old, workload)

    def remove(self, ref: ObjectRef) -> list[ObjectRef]:
        """Remove an object if it is there. Return its owner, as `put` does."""
        return self._follow_progress(self.objects[ref.kind].pop(ref, None), None)

    def _follow_progress(self, old: Workload | None, new: Workload | None) -> list[ObjectRef]:
        before: dict[ObjectRef, set[str]] = {}
        for job in filter(None, (old, new)):
            if not (job.owner and job.progress.finished):
                continue
            kind = GroupKind.of(job.owner.api_version, job.owner.kind)
            if kind in STAGED_KINDS:
                ref, uid = ObjectRef(kind, job.ref.namespace, job.owner.name), job.owner.uid
                before.setdefault(ref, set(self._finished.of(uid)))
                finished = job.progress.finished if job is new else 0
                self._finished.put(uid, job.progress.role, job.ref.name, finished)
        owners = [found for ref in before if (found := self.objects[ref.kind].get(ref))]
        for owner in owners:
            owner.finished_jobs = self._finished.of(owner.uid)
        return [owner.ref for owner in owners if owner.finished_jobs.keys() != before[owner.ref]]

    def with_workloads(self, workloads: Iterable[Workload]) -> "Catalog":
        """Return a view in which these exist too. This catalog stays as it is."""
        view = copy(self)
        view.objects, view.listed = defaultdict(dict, self.objects), set(self.listed)
        for each in workloads:
            if view.objects[each.ref.kind] is self.objects.get(each.ref.kind):
                view.objects[each.ref.kind] = dict(self.objects[each.ref.kind])
            view.objects[each.ref.kind][each.ref] = each
            view.listed.add(each.ref.kind)
        return view

    def is_settled(self, kind: GroupKind) -> bool:
        """Say whether there is no first list of this kind left to wait for."""
        return self.complete or kind in self.listed or kind in self.unreadable

    def why_unreadable(self, kind: GroupKind) -> str:
        """Return why a kind cannot be listed, or ""."""
        if kind in self.unreadable:
            return self.unreadable[kind]
        return f"the snapshot has no {kind}" if self.complete and kind not in self.listed else ""


class OwnerLookup:
    """One pod's view of the catalog, which records the objects that it asks for."""

    def __init__(self, catalog: Catalog, namespace: str) -> None:
        self.refs: list[ObjectRef] = []
        self.warning = ""
        self._catalog = catalog
        self._namespace = namespace

    def another(self) -> "OwnerLookup":
        """Return a view for another pod of the same namespace."""
        return OwnerLookup(self._catalog, self._namespace)

    def seen(self, refs: Iterable[ObjectRef]) -> list[object]:
        """Return all that looking up these objects depends on, to tell whether it has changed."""
        catalog, seen = self._catalog, list[object]()
        for ref in refs:
            if ref.kind == RESOURCE_SLICE:
                seen.append(catalog.devices_version)
            elif ref.kind == QUEUE:
                seen.append(ref.name in catalog.queues)
            objects = catalog.objects[ref.kind]
            seen += (catalog.is_settled(ref.kind), ref in catalog.given_up)
            seen.append(objects.get(ref) if ref.name else list(objects.values()))
        return seen

    def required(self, kind: GroupKind, name: str, *, namespaced: bool = True) -> Workload:
        """Find an object that the pod cannot do without, or raise `NotSeenError`."""
        ref = ObjectRef(kind, self._namespace if namespaced else "", name)
        if found := self._find(ref):
            return found
        raise self._not_seen(ref)

    def owner(self, kind: GroupKind, name: str, uid: str = "") -> Workload | None:
        """Find an owner. Returns None if Berth is never going to see it."""
        ref, catalog = ObjectRef(kind, self._namespace, name), self._catalog
        found = self._find(ref) or self._find(ObjectRef(kind, "", name))
        if found and (found.uid == uid or not (found.uid and uid)):
            return found
        if (why := catalog.why_unreadable(kind)) and (catalog.complete or ref in catalog.given_up):
            self.warning = f"its owner, {kind.name} {name}, has no say in its gang: {why}"
            return None
        # An owner nearly always exists. It is Berth's watch that is behind.
        raise self._not_seen(ref, "has not been seen yet")

    def if_seen(self, kind: GroupKind, name: str, uid: str) -> Workload | None:
        """Find an owner that the pod need not wait for."""
        found = self._find(ObjectRef(kind, self._namespace, name))
        return found if found and found.uid == uid else None

    def if_readable(self, kind: GroupKind, name: str) -> Workload | None:
        """Find an object as `required` does, but return None if Berth is never going to see it."""
        ref, catalog = ObjectRef(kind, self._namespace, name), self._catalog
        if found := self._find(ref):
            return found
        if (why := catalog.why_unreadable(kind)) and (catalog.complete or ref in catalog.given_up):
            self.warning = f"any GPUs of {kind.name} {name} are not counted: {why}"
            return None
        raise self._not_seen(ref)

    def all_of(self, kind: GroupKind) -> list[Workload]:
        """Return all objects of a kind by name, or none if it cannot be read."""
        self._find(ref := ObjectRef(kind))
        if not self._catalog.is_settled(kind):
            raise NotSeenError(ref, f"{kind} has not been listed")
        return sorted(self._catalog.objects[kind].values(), key=lambda each: each.ref)

    def has_queue(self, name: str) -> bool:
        self.refs.append(ObjectRef(QUEUE, "", name))
        return name in self._catalog.queues

    def _find(self, ref: ObjectRef) -> Workload | None:
        self.refs.append(ref)
        if ref.kind not in self._catalog.listed:
            self._catalog.on_unlisted_kind(ref.kind)
        return self._catalog.objects[ref.kind].get(ref)

    def _not_seen(self, ref: ObjectRef, absent: str = "is not there") -> NotSeenError:
        why = self._catalog.why_unreadable(ref.kind)
        what = f"{ref.kind.name} {ref.name}"
        return NotSeenError(ref, f"{what} cannot be read: {why}" if why else f"{what} {absent}")


def asks_for_gpus(spec: object) -> bool:
    return bool(_ASKS_FOR_GPUS.search(msgspec.json.encode(spec, enc_hook=str)))


def _reduced(value: Any, *, keeps_pods: bool, depth: int = 0) -> Any:
    """Return a spec without the bulk of its pod specs, or with only what scheduling reads."""
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, list):
        return [_reduced(item, keeps_pods=keeps_pods, depth=depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    if keeps_pods and "containers" in value:
        return slim_pod_spec(value)
    return {
        key: _reduced(item, keeps_pods=keeps_pods, depth=depth + 1)
        for key, item in value.items()
        if keeps_pods or key not in _BULKY
    }

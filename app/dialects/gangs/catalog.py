"""The owners, PodGroups and Topologies that Berth has seen, and one pod's questions about them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import msgspec

from app.dialects.gangs.clues import owner_of, slim_annotations
from app.dialects.mistakes import may_be_meant
from app.dialects.objects import ClaimObject, JobObject, OwnerReference, WorkloadObject
from app.dialects.tenure import LABELS
from extender.model.caches import bounded_cache

_Derived = TypeVar("_Derived")
_ASKS_FOR_GPUS = re.compile(rb'"(nvidia\.com/(gpu|mig-)|gpu-fraction"|gpu-memory")')
_MAX_DEPTH = 64
"""Of a spec. Nothing that Berth reads lies so deep, and a custom resource may go far deeper."""
GPU_MARK = {"asksFor": "nvidia.com/gpu"}
"""Stands, in a spec that has lost its pod templates, for the GPUs that those asked for."""


class Kind(NamedTuple):
    group: str
    name: str

    @staticmethod
    @bounded_cache(256)
    def of(api_version: str, name: str) -> "Kind":
        return Kind(api_version.rpartition("/")[0], name)

    def __str__(self) -> str:
        return f"{self.name}.{self.group}"


CLAIM, JOB = Kind("resource.k8s.io", "ResourceClaim"), Kind("batch", "Job")
_WITH_STATUS: dict[Kind, type[WorkloadObject]] = {CLAIM: ClaimObject, JOB: JobObject}


def is_namespaced(kind: Kind) -> bool:
    return kind.name not in ("Topology", "PriorityClass", "DeviceClass")


def type_of(kind: Kind) -> type[WorkloadObject]:
    return _WITH_STATUS.get(kind, WorkloadObject)


class Ref(NamedTuple):
    kind: Kind
    namespace: str = ""
    name: str = ""
    """Empty for every object of the kind."""


@dataclass(slots=True)
class Workload:
    """Any object that says something about gangs, less its status and its pod specs."""

    ref: Ref
    uid: str
    labels: dict[str, str]
    """Only those that its pods inherit, or that may be meant to be."""
    annotations: dict[str, str]
    owner: OwnerReference | None
    body: dict[str, Any]
    """Paths into it begin with `spec`."""
    has_gpus: bool
    created: str
    mistakes: list[str] = field(default_factory=list, compare=False)
    """In the labels and annotations of a workload that has no owner, or of its templates."""
    _derived: dict[object, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def read(cls, kind: Kind, source: WorkloadObject) -> "Workload":
        metadata = source.metadata
        ref = Ref(kind, metadata.namespace, metadata.name)
        body = {"spec": _without_pod_specs(source.spec), "value": source.value}
        if isinstance(source, ClaimObject):
            body["status"] = {key: source.status.get(key) for key in ("allocation", "reservedFor")}
        if isinstance(source, JobObject) and source.spec.get("completions") is None:
            body["status"] = {"finishing": source.status.succeeded > 0}
        if source.value is not None:
            body |= {"default": source.global_default, "policy": source.preemption_policy}
        labels = {k: v for k, v in metadata.labels.items() if k in LABELS or may_be_meant(k)}
        return cls(
            ref,
            metadata.uid,
            labels,
            slim_annotations(metadata),
            owner_of(metadata),
            body,
            asks_for_gpus(source.spec),
            metadata.creation_timestamp or "",
        )

    def __str__(self) -> str:
        return f"{self.ref.kind.name} {self.ref.name}"

    def once(self, derive: Callable[["Workload"], _Derived]) -> _Derived:
        """Work something out once for all of its pods."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        derived: _Derived = self._derived[derive]
        return derived


class UnseenError(Exception):
    """The pod's gang depends on an object that may yet be seen."""

    def __init__(self, ref: Ref, message: str) -> None:
        super().__init__(message)
        self.ref = ref


class Catalog:
    def __init__(self) -> None:
        self.objects: dict[Kind, dict[Ref, Workload]] = defaultdict(dict)
        self.listed: set[Kind] = set()
        self.unreadable: dict[Kind, str] = {}
        """Why each of these kinds cannot be listed."""
        self.listing: set[Kind] = set()
        """Kinds whose first list has neither ended nor failed."""
        self.given_up: set[Ref] = set()
        """Owners whose kind was still unreadable after a pod had named them."""
        self.complete = False
        """Nothing more will be seen, so a kind that is not listed never will be."""
        self.want: Callable[[Kind], None] = lambda kind: None
        """Told of every question about a kind that is not listed."""

    def with_these(self, workloads: Iterable[Workload]) -> "Catalog":
        """Return a view in which these exist too. This catalog stays as it is."""
        view = copy(self)
        view.objects, view.listed = defaultdict(dict, self.objects), set(self.listed)
        for each in workloads:
            if view.objects[each.ref.kind] is self.objects.get(each.ref.kind):
                view.objects[each.ref.kind] = dict(self.objects[each.ref.kind])
            view.objects[each.ref.kind][each.ref] = each
            view.listed.add(each.ref.kind)
        return view

    def is_settled(self, kind: Kind) -> bool:
        return self.complete or kind in self.listed or kind in self.unreadable

    def why_unreadable(self, kind: Kind) -> str:
        absent = self.complete and kind not in self.listed
        return self.unreadable.get(kind, f"the snapshot has no {kind}" * absent)


class Inquiry:
    """Looks objects up for one pod, and remembers which it asked for."""

    def __init__(self, catalog: Catalog, namespace: str) -> None:
        self.refs: list[Ref] = []
        self.caveat = ""
        self._catalog = catalog
        self._namespace = namespace

    def named(self, kind: Kind, name: str, *, namespaced: bool = True) -> Workload:
        """Find an object that the pod cannot do without."""
        ref = Ref(kind, self._namespace if namespaced else "", name)
        if found := self._find(ref):
            return found
        raise self._unseen(ref)

    def owner(self, kind: Kind, name: str, uid: str = "") -> Workload | None:
        """Find an owner. Returns None if Berth is never going to see it."""
        ref, catalog = Ref(kind, self._namespace, name), self._catalog
        found = self._find(ref) or self._find(Ref(kind, "", name))
        if found and (found.uid == uid or not (found.uid and uid)):
            return found
        if (why := catalog.why_unreadable(kind)) and (catalog.complete or ref in catalog.given_up):
            self.caveat = f"its owner, {kind.name} {name}, has no say in its gang: {why}"
            return None
        # An owner nearly always exists. It is Berth's watch that is behind.
        raise self._unseen(ref, "has not been seen yet")

    def if_readable(self, kind: Kind, name: str) -> Workload | None:
        """Like `named`, but return None if Berth is never going to see it."""
        ref, catalog = Ref(kind, self._namespace, name), self._catalog
        if found := self._find(ref):
            return found
        if (why := catalog.why_unreadable(kind)) and (catalog.complete or ref in catalog.given_up):
            self.caveat = f"any GPUs of {kind.name} {name} are not counted: {why}"
            return None
        raise self._unseen(ref)

    def every(self, kind: Kind) -> list[Workload]:
        """Return all objects of a kind by name, or none if it cannot be read."""
        self._find(ref := Ref(kind))
        if not self._catalog.is_settled(kind):
            raise UnseenError(ref, f"{kind} has not been listed")
        return sorted(self._catalog.objects[kind].values(), key=lambda each: each.ref)

    def _find(self, ref: Ref) -> Workload | None:
        self.refs.append(ref)
        if ref.kind not in self._catalog.listed:
            self._catalog.want(ref.kind)
        return self._catalog.objects[ref.kind].get(ref)

    def _unseen(self, ref: Ref, absent: str = "is not there") -> UnseenError:
        why = self._catalog.why_unreadable(ref.kind)
        what = f"{ref.kind.name} {ref.name}"
        return UnseenError(ref, f"{what} cannot be read: {why}" if why else f"{what} {absent}")


def asks_for_gpus(spec: object) -> bool:
    return bool(_ASKS_FOR_GPUS.search(msgspec.json.encode(spec, enc_hook=str)))


def _without_pod_specs(value: Any, depth: int = 0) -> Any:
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, list):
        return [_without_pod_specs(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    bulky = ("containers", "initContainers", "volumes", "affinity", "tolerations")
    return {
        key: _without_pod_specs(item, depth + 1) for key, item in value.items() if key not in bulky
    }

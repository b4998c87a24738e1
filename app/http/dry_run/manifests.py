"""Expand the manifests of a dry run into the pods that their controllers would create.

The `/dry-run` route and the workload webhook use this. A small body can ask for many large pods, so
objects, pods and their total size are all limited. Nothing here changes the scheduler.
"""

from collections.abc import Sequence
from itertools import count, islice
from typing import NamedTuple

import msgspec

from app.admission.linting import lint_queue, lint_workload
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.values import Json, dig, is_true, mapping, text
from app.dialects.queues import BERTH, KAI
from app.dialects.workloads.catalog import GroupKind, ObjectRef, Workload, is_namespaced, type_of
from app.dialects.workloads.membership import GangError, Replica
from app.dialects.workloads.replicas import UnknownPodsError, child_of, replicas_of
from app.http.dry_run.storage import SubmittedStorage
from app.http.dry_run.warnings import rejected_fields
from app.http.limits import MAX_DEPTH
from app.http.wire import BadRequestError
from app.runtime.runtime import Runtime
from extender.diagnosis.attempts import DRY_RUN_PREFIX
from extender.diagnosis.dry_run import MAX_PODS
from extender.kernels.extent import Gauge

MAX_OBJECTS = 10_000
MAX_POD_BYTES, MAX_POD_VALUES = 128 << 20, 4_000_000
"""Limits on all pods together, as each replica is read on its own."""
MAX_NOTED = 100
"""So many objects are searched for likely mistakes."""

_POD = GroupKind("", "Pod")
_IGNORED_KINDS = (
    *("Queue", "TASPolicy", "PodDisruptionBudget", "Node", "ClusterColocationProfile"),
    *("CSIDriver", "CSINode", "CSIStorageCapacity", "VolumeAttachment"),
)


class DraftPod(NamedTuple):
    """A pod as its controller would submit it, before admission."""

    replica: Replica
    uid: str
    namespace: str
    owner: Json | None
    title: str
    """The kind and name of the object that it comes from."""


class Submission:
    """The pods, workloads, storage and notes that a list of manifests comes to.

    Raises `BadRequestError` if there is no pod, or a limit is exceeded.
    """

    def __init__(
        self, runtime: Runtime, items: Sequence[Json], namespace: str, *, first_only: bool = False
    ) -> None:
        """With `first_only`, each object has only its first replica, and is not linted."""
        if len(items) > MAX_OBJECTS:
            raise BadRequestError(f"a dry run takes at most {MAX_OBJECTS} objects")
        self.titles: list[str] = []
        self.workloads: list[Workload] = []
        self.drafts: list[DraftPod] = []
        self.notes: list[str] = []
        self.mistakes: list[str] = []
        self.storage = SubmittedStorage()
        self._bytes = self._values = self._template_bytes = self._template_values = 0
        self._runtime, self._grouper = runtime, runtime.reader.grouper
        self._kinds = {(k.group, k.name.lower()): k for k in (_POD, *self._grouper.kinds)}
        self._first_only = first_only
        self._queues = {text(i, "metadata.name") for i in items if text(i, "kind") == "Queue"}
        self._uids = (f"{DRY_RUN_PREFIX}{number}" for number in count())
        for number, item in enumerate(items, start=1):
            if kind := self._kind_of(item):
                self._add(kind, item, namespace, None)
            elif not self.storage.add(item, namespace):
                self._skip(item, number)
        if not self.drafts:
            kinds = ", ".join(sorted({text(item, "kind")[:40] for item in items})[:20]) or "nothing"
            advice = "give a Pod, or a workload that Berth knows with 1 replica or more"
            found = "".join(f"{each}. " for each in self.mistakes)
            raise BadRequestError(f"{found}Berth finds no pod to try in {kinds}; {advice}")

    def _kind_of(self, item: Json) -> GroupKind | None:
        group = text(item, "apiVersion").rpartition("/")[0]
        return self._kinds.get((group, text(item, "kind").lower()))

    def _add(self, kind: GroupKind, item: Json, namespace: str, owner: Json | None) -> None:
        name = text(item, "metadata.name") or text(item, "metadata.generateName") + "new"
        namespace = (text(item, "metadata.namespace") or namespace) if is_namespaced(kind) else ""
        own = {"name": name, "namespace": namespace, "uid": next(self._uids)}
        owners = {"ownerReferences": [owner] if owner else []}
        item = item | {"metadata": mapping(item, "metadata") | own | owners}
        ref, title = ObjectRef(kind, namespace, name), f"{kind.name} {namespace}/{name}"
        if owner is None and (kind == _POD or kind in self._grouper.workload_kinds):
            self._add_title(ref, title)
        if kind == _POD:
            self._add_draft(Replica(name, item, {}), namespace, None, title)
            return
        source = salvage(item, type_of(kind))[0]
        self.workloads.append(Workload.read(kind, source))
        if kind in self._grouper.workload_kinds:
            if owner is None and not self._first_only and len(self.titles) <= MAX_NOTED:
                self.mistakes += (
                    f"{title}: {m}" for m in lint_workload(self._runtime, kind, source)
                )
            self._expand(ref, item, title)

    def _expand(self, ref: ObjectRef, item: Json, title: str) -> None:
        owner = {"apiVersion": item["apiVersion"], "kind": ref.kind.name, "name": ref.name}
        owner |= {"uid": item["metadata"]["uid"], "controller": True}
        if is_true(dig(item, "spec.suspend")):
            self.notes.append(f"{title} is suspended, and is judged as if it were resumed")
        if (child := child_of(ref.kind, item)) and (kind := self._kind_of(child)):
            self._add(kind, child, ref.namespace, owner)
            return
        try:
            replicas = replicas_of(self._grouper.workload_kinds[ref.kind], item)
            for replica in islice(replicas, 1 if self._first_only else None):
                self._add_draft(replica, ref.namespace, owner, title)
        except GangError as error:
            raise BadRequestError(f"{title}: {error}") from None
        except UnknownPodsError:
            why = f"{title} has no pod template that Berth can read"
            raise BadRequestError(f"{why}; give the Job or pods that it would create") from None

    def _add_draft(self, replica: Replica, namespace: str, owner: Json | None, title: str) -> None:
        containers = dig(replica.template, "spec.containers")
        if not (containers and isinstance(containers, list)):
            where = " in its pod template" if owner else ""
            raise BadRequestError(f"{title} has no containers{where}")
        if len(self.drafts) == MAX_PODS:
            raise BadRequestError(f"a dry run takes at most {MAX_PODS} pods")
        is_new = not self.drafts or self.drafts[-1].replica.template is not replica.template
        self._check_size(replica, namespace, is_new)
        if is_new:
            found = (
                f"kubectl apply would fail: {title} {why}"
                for why in rejected_fields(replica.template)
            )
            self.notes += sorted(set(found).difference(self.notes))
        self.drafts.append(DraftPod(replica, next(self._uids), namespace, owner, title))

    def _check_size(self, replica: Replica, namespace: str, is_new: bool) -> None:
        if is_new:
            encoded = msgspec.json.encode((replica.template, replica.claim_templates))
            self._template_bytes = len(encoded)
            self._template_values = Gauge(MAX_DEPTH).feed(encoded).values
        names = (replica.name, namespace, *replica.labels.values())
        self._bytes += self._template_bytes + sum(map(len, names))
        self._values += self._template_values
        if self._bytes > MAX_POD_BYTES or self._values > MAX_POD_VALUES:
            most = f"{MAX_POD_BYTES >> 20} MiB and {MAX_POD_VALUES} JSON values"
            raise BadRequestError(f"a dry run's pods may have at most {most}; try fewer replicas")

    def _add_title(self, ref: ObjectRef, title: str) -> None:
        self.titles.append(title)
        is_a_pod = ref.kind == _POD and self._runtime.scheduler.pods.named(ref.namespace, ref.name)
        if is_a_pod or ref in self._runtime.grouping.dependents:
            self.notes.append(f"{title} exists already; this is about another one beside it")

    def _skip(self, item: Json, number: int) -> None:
        """Note an object that creates no pod that Berth can read."""
        name = text(item, "kind")[:60]
        groups = sorted(kind.group for kind in self._kinds.values() if kind.name == name)
        if groups and not text(item, "apiVersion"):
            example = f"{groups[0]}/v1"
            raise BadRequestError(
                f"object {number}, a {name}, has no apiVersion, such as {example}"
            )
        if name == "Queue" and text(item, "apiVersion") in (BERTH, KAI) and number <= MAX_NOTED:
            self._lint_queue(item)
        if name in _IGNORED_KINDS or _has_containers(item):
            self.notes.append(f"the {name} {text(item, 'metadata.name')[:253]} is left out")

    def _lint_queue(self, item: Json) -> None:
        name = text(item, "metadata.name")[:253]
        stored = self._runtime.scheduler.queues.by_name.get(name)
        denial, mistakes = lint_queue(self._runtime, item, stored, self._queues)
        self.mistakes += (f"Queue {name}: {each}" for each in (denial, *mistakes) if each)


def _has_containers(value: object) -> bool:
    if isinstance(value, dict):
        return "containers" in value or any(map(_has_containers, value.values()))
    return isinstance(value, list) and any(map(_has_containers, value))

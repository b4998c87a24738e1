"""Turn manifests into the pods that Berth would see if they were applied."""

from collections.abc import Iterator, Sequence
from copy import copy
from datetime import UTC, datetime
from itertools import count

import msgspec
from msgspec.structs import replace

from app.dialects.expansion import Replica, UnknownPodsError, child_of, replicas_of
from app.dialects.fractions import misplaced
from app.dialects.gangs.catalog import Kind, Ref, Workload, is_namespaced, type_of
from app.dialects.gangs.inheritance import PRIORITY_CLASS
from app.dialects.gangs.values import MAX_GANG_SIZE, GangError, dig, is_true, mapping, text
from app.dialects.lenient import salvage
from app.dialects.mutations import Json
from app.dialects.objects import ClassObject, PodObject
from app.dialects.profiles import ProfileError
from app.http.admission import steer
from app.http.wire import BadRequestError
from app.runtime import Runtime
from extender.diagnosis.prospects import NEW
from extender.model.pod import Pod

_POD = Kind("", "Pod")
_UNHEEDED = ("Queue", "TASPolicy", "PodDisruptionBudget", "Node", "ClusterColocationProfile")


class Submission:
    def __init__(self, runtime: Runtime, items: Sequence[Json], namespace: str) -> None:
        self.names: list[str] = []
        self.remarks: dict[str, None] = {}
        """On the manifests."""
        self.notes: dict[str, None] = {}
        """On the pods, as they were last read."""
        self._runtime, self._grouper = runtime, runtime.reader.grouper
        self._kinds = {(k.group, k.name.lower()): k for k in (_POD, *self._grouper.kinds)}
        self._workloads: list[Workload] = []
        self._manifests: list[Json] = []
        self._numbers = count()
        for number, item in enumerate(items, start=1):
            self._add(item, namespace, number)
        if not self._manifests:
            kinds = ", ".join(sorted({text(item, "kind")[:40] for item in items})) or "nothing"
            cure = "give a Pod, or a workload such as a Job with 1 replica or more"
            raise BadRequestError(f"no pod would be created by {kinds}; {cure}")

    def is_undecided(self) -> bool:
        """Say whether a kind that these pods depend on is still being listed."""
        return bool(self._grouper.catalog.listing)

    def pods(self) -> list[Pod]:
        """This has Berth watch the kinds that they depend on, so ask again once it has them."""
        reader = copy(self._runtime.reader)
        reader.grouper = copy(self._grouper)
        reader.grouper.catalog = catalog = self._grouper.catalog.with_these(self._workloads)
        if PRIORITY_CLASS not in catalog.listed:
            catalog.want(PRIORITY_CLASS)
        self.notes = {}
        classes = {ref.name: each.body for ref, each in catalog.objects[PRIORITY_CLASS].items()}
        now, pods = self._runtime.engine.unix_time(self._runtime.now()), []
        created = datetime.fromtimestamp(now + 1, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        for manifest in self._manifests:
            source, fault = salvage(manifest, PodObject)
            source.metadata.creation_timestamp = created
            self._prioritise(source, classes, known=PRIORITY_CLASS in catalog.listed)
            pod = reader.read(source, fault)
            self.notes |= dict.fromkeys(filter(None, (pod.caveat, *misplaced(source.metadata))))
            pods.append(replace(pod, gang=pod.gang and replace(pod.gang, key=NEW + pod.gang.key)))
        return pods

    def _add(self, item: Json, namespace: str, number: int, owner: Json | None = None) -> None:
        said, api = text(item, "kind"), text(item, "apiVersion")
        group = api.rpartition("/")[0]
        kind = self._kinds.get((group, said.lower()))
        if kind is None:
            return self._skip(item, number)
        metadata = dict(mapping(item, "metadata"))
        metadata["name"] = text(metadata, "name") or text(metadata, "generateName") + "new"
        metadata["namespace"] = (text(metadata, "namespace") or namespace) * is_namespaced(kind)
        metadata |= {
            "uid": f"{NEW}{next(self._numbers)}",
            "ownerReferences": [owner] * bool(owner),
        }
        item, title = (
            item | {"metadata": metadata},
            f"{kind.name} {metadata['namespace']}/{metadata['name']}",
        )
        if kind == _POD:
            self._announce(
                title, self._runtime.engine.roster.named(metadata["namespace"], metadata["name"])
            )
            return self._add_pod(
                Replica(metadata["name"], item, {}), metadata["namespace"], None, title
            )
        self._workloads.append(workload := Workload.read(kind, salvage(item, type_of(kind))[0]))
        if kind in self._grouper.rows:
            if owner is None:
                self._announce(title, self._runtime.grouping.dependents.get(workload.ref))
            self._add_pods_of(workload.ref, item, number, title)
        return None

    def _add_pods_of(self, ref: Ref, item: Json, number: int, title: str) -> None:
        own = {"apiVersion": item["apiVersion"], "kind": ref.kind.name, "name": ref.name}
        own |= {"uid": item["metadata"]["uid"], "controller": True}
        if is_true(dig(item, "spec.suspend")):
            self.remarks[f"{title} is suspended, and is judged as if it were resumed"] = None
        if child := child_of(ref.kind, item):
            return self._add(child, ref.namespace, number, own)
        try:
            for replica in replicas_of(self._grouper.rows[ref.kind], item):
                self._add_pod(replica, ref.namespace, own, title)
        except GangError as error:
            raise BadRequestError(f"{title}: {error}") from None
        except UnknownPodsError:
            cure = "give the Job, JobSet or pods that it would create"
            raise BadRequestError(
                f"{title} has no pod template that Berth can read; {cure}"
            ) from None
        return None

    def _add_pod(self, replica: Replica, namespace: str, owner: Json | None, title: str) -> None:
        containers = dig(replica.template, "spec.containers")
        if not (
            isinstance(containers, list)
            and containers
            and all(isinstance(c, dict) for c in containers)
        ):
            raise BadRequestError(
                f"{title} has no containers{' in its pod template' * bool(owner)}"
            )
        if len(self._manifests) == MAX_GANG_SIZE:
            raise BadRequestError(f"a dry run takes at most {MAX_GANG_SIZE} pods")
        metadata = {
            "name": replica.name,
            "namespace": namespace,
            "uid": f"{NEW}{next(self._numbers)}",
            "labels": mapping(replica.template, "metadata.labels") | replica.labels,
            "annotations": mapping(replica.template, "metadata.annotations"),
            "ownerReferences": [owner] * bool(owner),
        }
        # The webhook changes it in place, and replicas share their template.
        manifest = msgspec.to_builtins({"metadata": metadata, "spec": replica.template["spec"]})
        if manifest["spec"].pop("nodeName", None):
            self.remarks[
                f"{title} has a nodeName, and would skip the scheduler; it is judged without"
            ] = None
        try:
            self.remarks |= dict.fromkeys(steer(self._runtime, manifest, namespace, replica.name))
        except (ProfileError, AttributeError, LookupError, TypeError) as error:
            raise BadRequestError(f"{title} would be rejected: {error}") from None
        self._manifests.append(manifest)

    def _prioritise(self, source: PodObject, classes: dict[str, Json], *, known: bool) -> None:
        """As the API server's admission does."""
        spec, defaults = (
            source.spec,
            (each for each in classes.values() if is_true(each.get("default"))),
        )
        found = (
            classes.get(spec.priority_class_name)
            if spec.priority_class_name
            else next(defaults, None)
        )
        if found:
            spec.priority = salvage({"value": found["value"]}, ClassObject)[0].value
            spec.preemption_policy = found.get("policy") or spec.preemption_policy
        elif (name := spec.priority_class_name) and spec.priority is None:
            if known:
                raise BadRequestError(
                    f"the API server would reject the pods: there is no PriorityClass {name}"
                )
            self.notes[f"Berth has not seen PriorityClass {name}, and takes its priority as 0"] = (
                None
            )

    def _announce(self, title: str, existing: object) -> None:
        self.names.append(title)
        if existing:
            self.remarks[f"{title} has pods already; this is about another one beside it"] = None

    def _skip(self, item: Json, number: int) -> None:
        kind = text(item, "kind")[:60]
        if not kind:
            raise BadRequestError(f"object {number} has no kind")
        if known := next(
            (k for k in self._kinds.values() if k.name == kind and not text(item, "apiVersion")),
            None,
        ):
            raise BadRequestError(
                f"object {number}, a {kind}, has no apiVersion, such as {known.group}/v1"
            )
        if kind in _UNHEEDED or any(_containers_in(item)):
            self.remarks[
                f"the {kind} {text(item, 'metadata.name')[:253]} is left out of a dry run"
            ] = None


def _containers_in(value: object) -> Iterator[bool]:
    if isinstance(value, dict):
        yield "containers" in value
    for each in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    ):
        yield from _containers_in(each)

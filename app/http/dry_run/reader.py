"""Read a dry run's replicas as the API server, the webhook and the informer would leave them."""

from copy import copy

import msgspec
from msgspec.structs import replace

from app.admission.steering import apply_class_and_scheduler
from app.admission.wiring import wire_sharer
from app.dialects.core.conditions import read_scheduler_message
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import PodObject, PodSpec
from app.dialects.decoding.times import timestamp
from app.dialects.decoding.values import Json, mapping
from app.dialects.gpus.fractions import asks_for_share
from app.dialects.schedulers.koordinator_profiles import ProfileError
from app.dialects.workloads.catalog import Catalog
from app.dialects.workloads.priority_classes import PRIORITY_CLASS, apply_priority_class
from app.http.dry_run.manifests import DraftPod
from app.http.dry_run.storage import volumes_of
from app.http.wire import BadRequestError
from app.runtime.runtime import Runtime
from extender.diagnosis.attempts import DRY_RUN_PREFIX
from extender.scheduler import PendingPod


class DryRunReader:
    """A pod reader that sees the submitted workloads beside the cluster's.

    Reading starts a watch on each unlisted kind that a pod depends on. Once those are listed, the
    caller should read again.
    """

    def __init__(self, runtime: Runtime, catalog: Catalog) -> None:
        self.notes: dict[str, None] = {}
        self._runtime, self._reader = runtime, copy(runtime.reader)
        self._reader.grouper = grouper = copy(runtime.reader.grouper)
        self._catalog = grouper.catalog = catalog
        # A submission has the pods of every stage, so none is still to come.
        grouper.read_alone = None
        if PRIORITY_CLASS not in self._catalog.listed:
            self._catalog.on_unlisted_kind(PRIORITY_CLASS)
        self._created = timestamp(runtime.scheduler.unix_time(runtime.now()) + 1)

    def read(self, draft: DraftPod) -> PendingPod:
        source, error = salvage(self._admitted(draft), PodObject)
        if source.spec.node_name:
            source.spec.node_name = ""
            self._note(
                f"{draft.title} has a nodeName and would skip the scheduler; it is judged without"
            )
        self._resolve_priority(source.spec)
        pod = self._reader.read(source, error)
        self._note(pod.warning)
        pod = replace(pod, gang=pod.gang and replace(pod.gang, key=DRY_RUN_PREFIX + pod.gang.key))
        return PendingPod(pod, scheduler_message=read_scheduler_message(source))

    def _admitted(self, draft: DraftPod) -> Json:
        """Return the pod's manifest as Berth's webhook would leave it."""
        name, template, labels, claim_templates = draft.replica
        metadata = {
            "name": name,
            "namespace": draft.namespace,
            "uid": draft.uid,
            "creationTimestamp": self._created,
            "labels": mapping(template, "metadata.labels") | labels,
            "annotations": mapping(template, "metadata.annotations"),
            "ownerReferences": [draft.owner] if draft.owner else [],
        }
        # A copy, as the webhook changes it in place and replicas share their template.
        manifest: Json = msgspec.to_builtins({"metadata": metadata, "spec": template["spec"]})
        if claim_templates:
            manifest["spec"]["volumes"] = volumes_of(draft.replica)
        try:
            self._note(
                *apply_class_and_scheduler(self._runtime, manifest, draft.namespace, seed=name)
            )
            self._wire(manifest)
        except (ProfileError, AttributeError, LookupError, TypeError) as error:
            raise BadRequestError(f"{draft.title} would be rejected: {error}") from None
        return manifest

    def _wire(self, manifest: Json) -> None:
        if asks_for_share(manifest["metadata"]["annotations"]):
            source = salvage(manifest, PodObject)[0]
            source.spec.node_name = ""
            nodes = self._runtime.scheduler.nodes.by_name.values()
            wire_sharer(manifest, self._reader.read_alone(source).shape, nodes, runtime_class="")

    def _resolve_priority(self, spec: PodSpec) -> None:
        """Fill in the priority from its class, as the API server's admission does."""
        name, classes = spec.priority_class_name, self._catalog.objects[PRIORITY_CLASS].values()
        if not apply_priority_class(spec, classes) and name and spec.priority is None:
            if PRIORITY_CLASS in self._catalog.listed:
                raise BadRequestError(
                    f"the pods would be rejected: there is no PriorityClass {name}"
                )
            self._note(f"Berth has not seen PriorityClass {name}, and takes its priority as 0")

    def _note(self, *notes: str) -> None:
        self.notes |= dict.fromkeys(filter(None, notes))

"""The likely mistakes in a whole workload or Queue, for the webhook, the dry run and Events."""

from collections.abc import Set
from contextlib import suppress

import msgspec

from app.admission.steering import apply_class_and_scheduler
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import ApiObject, Metadata, StatusObject, WorkloadObject
from app.dialects.decoding.values import Json, mapping, text
from app.dialects.mistakes import PodTemplate, may_be_meant, mistakes_in_owner, mistakes_in_pod
from app.dialects.queues import OPEN_TO_ALL, is_open_to_all, read_queue
from app.dialects.schedulers.koordinator_profiles import ProfileError
from app.dialects.workloads.catalog import GroupKind
from app.dialects.workloads.templates import (
    IN_TEMPLATE,
    is_pod_template,
    scheduler_under_volcano,
    templates_in,
)
from app.runtime.runtime import Runtime
from extender.model.pod import DEFAULT_SCHEDULER
from extender.model.queue import Queue
from extender.queues.mistakes import mistakes_in_queue

_NOTEBOOK = GroupKind("kubeflow.org", "Notebook")
"""Its controller copies its labels and annotations to its pod."""
_VOLCANO_GROUPS = ("batch.volcano.sh", "kubeflow.org")
"""Their controllers may name Volcano as the scheduler of pods whose template names none."""
_MAX_MISTAKES = 8


def lint_workload(runtime: Runtime, kind: GroupKind, source: WorkloadObject) -> list[str]:
    parts, names = templates_in(kind.group, source.spec), runtime.settings.scheduler_names
    described = [_metadata_of(each) for each in parts]
    every = (source.metadata, *described)
    if not any(may_be_meant(key) for each in every for key in (*each.labels, *each.annotations)):
        return []
    owners, pods, unnamed = [source.metadata], [], DEFAULT_SCHEDULER
    if kind.group in _VOLCANO_GROUPS and scheduler_under_volcano(source.spec) in names:
        unnamed = scheduler_under_volcano(source.spec)
    for part, metadata in zip(parts, described, strict=True):
        if is_pod_template(part):
            scheduler = _scheduler_of(runtime, part, source.metadata.namespace)
            pods.append(PodTemplate(metadata, scheduler or unnamed))
        else:
            owners.append(metadata)
    apart = [] if kind == _NOTEBOOK else pods
    found = [each for owner in owners for each in mistakes_in_owner(owner, apart, names)]
    found += (IN_TEMPLATE + each for pod in pods for each in mistakes_in_pod(pod, names))
    return list(dict.fromkeys(found))[:_MAX_MISTAKES]


def lint_queue(
    runtime: Runtime, manifest: Json, stored: Queue | None, beside: Set[str] = frozenset()
) -> tuple[str, list[str]]:
    """Return why the Queue cannot be accepted, if there is a reason, and its likely mistakes.

    `beside` are the names of the Queues that are applied with it.
    """
    queue = queue_in(manifest)
    if queue.error:
        # One that is wrong already can still be labelled and deleted.
        return ("", [queue.error]) if stored and stored.error == queue.error else (queue.error, [])
    is_newly_open = is_open_to_all(queue) and not (stored and is_open_to_all(stored))
    kinds = runtime.scheduler.nodes.gpu_kinds() if runtime.scheduler.listed else None
    others = runtime.scheduler.queues.by_name.keys() | beside
    denial = OPEN_TO_ALL if is_newly_open else ""
    return denial, mistakes_in_queue(queue, kinds, others)


def queue_in(manifest: Json) -> Queue:
    return read_queue(text(manifest, "apiVersion"), *salvage(manifest, StatusObject))


def _metadata_of(template: Json) -> Metadata:
    return salvage({"metadata": mapping(template, "metadata")}, ApiObject)[0].metadata


def _scheduler_of(runtime: Runtime, template: Json, namespace: str) -> str:
    """Name the scheduler that its pods will have once the webhook has seen them, if any."""
    if runtime.settings.colocation.enabled or runtime.settings.telemetry.adopt_pods:
        # What is wrong with the template or with a profile is told of the pods.
        with suppress(ProfileError, AttributeError, LookupError, TypeError, RecursionError):
            template = msgspec.to_builtins({"metadata": {}} | template)
            apply_class_and_scheduler(runtime, template, namespace, seed="")
    return text(template, "spec.schedulerName")

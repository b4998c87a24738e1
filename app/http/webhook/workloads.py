"""What the webhook says of a workload: what its pods would be told, before there are any."""

from contextlib import suppress

from app.admission.linting import lint_workload
from app.dialects import names
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import Metadata, PodObject, WorkloadObject
from app.dialects.decoding.values import Json, dig, mapping, text
from app.dialects.workloads.catalog import Catalog, GroupKind
from app.dialects.workloads.membership import GangError, pod_count
from app.dialects.workloads.templates import IN_TEMPLATE, is_pod_template, templates_in
from app.http import wire
from app.http.dry_run.manifests import Submission
from app.http.dry_run.reader import DryRunReader
from app.http.webhook.pods import AdmissionResult, validate_pod
from app.runtime.runtime import Runtime
from extender.model.pod import Pod

_BUILT_IN_GROUPS = ("apps", "batch")
"""Other controllers may change a template before they make a pod of it, so they are only warned."""


def check_workload(
    runtime: Runtime, workload: Json, old: Json | None, namespace: str, result: AdmissionResult
) -> None:
    """Check what is new in a workload. One that is already wrong can still be scaled or deleted."""
    kind = GroupKind.of(text(workload, "apiVersion"), text(workload, "kind"))
    source = salvage(workload, WorkloadObject)[0]
    own, source.metadata.namespace = source.metadata, namespace
    result.warnings += lint_workload(runtime, kind, source)
    templates = list(filter(is_pod_template, templates_in(kind.group, source.spec)))
    before = templates_in(kind.group, dig(old, "spec"))
    errors = [
        IN_TEMPLATE + error
        for each in templates
        if each not in before and (error := _template_error(runtime, each, own, result))
    ]
    if any(text(t, "spec.schedulerName") in runtime.settings.scheduler_names for t in templates):
        errors += _bad_gang_size(own, old)
    if errors and kind.group in _BUILT_IN_GROUPS:
        result.denial = errors[0]
    elif pod := _first_pod(runtime, workload, namespace):
        if pod.error:
            errors.append(pod.error)
        result.warnings += runtime.scheduler.explainer.unknown_level_warnings(pod)
    if errors:
        result.warnings.append(f"its pods will be rejected: {errors[0]}")


def _template_error(
    runtime: Runtime, template: Json, owner: Metadata, result: AdmissionResult
) -> str:
    source, own = salvage(template, PodObject)[0], AdmissionResult()
    queue = {key: owner.labels[key] for key in owner.labels.keys() & {names.QUEUE}}
    source.metadata.labels = queue | source.metadata.labels
    validate_pod(runtime, source, owner.namespace, runtime.reader.read_alone, own)
    result.warnings += own.warnings
    return own.denial


def _bad_gang_size(metadata: Metadata, old: Json | None) -> list[str]:
    size = metadata.annotations.get(names.GANG_SIZE)
    try:
        if size not in (None, mapping(old, "metadata.annotations").get(names.GANG_SIZE)):
            pod_count(size, f"annotation {names.GANG_SIZE}")
    except GangError as error:
        return [str(error)]
    return []


def _first_pod(runtime: Runtime, workload: Json, namespace: str) -> Pod | None:
    """Read one of its pods as a dry run would, if it is Berth's, with no other object known."""
    catalog = Catalog()
    catalog.complete = True
    with suppress(wire.BadRequestError):
        submission = Submission(runtime, [workload], namespace, first_only=True)
        reader = DryRunReader(runtime, catalog.with_workloads(submission.workloads))
        pod = reader.read(submission.drafts[0]).pod
        return pod if pod.scheduler in runtime.settings.scheduler_names else None
    return None

"""The admission webhook. It has a server of its own, so that it does not expose the verbs."""

import base64
import logging
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial

import msgspec
from fastapi import FastAPI, Request, Response

from app.dialects import fractions, mutations, names
from app.dialects.gangs.catalog import Catalog, Kind
from app.dialects.gangs.values import GangError, count, dig, mapping, text
from app.dialects.lenient import salvage
from app.dialects.mistakes import Template, mistakes_in_pod
from app.dialects.mutations import Json
from app.dialects.objects import Metadata, PodObject, WorkloadObject
from app.dialects.profiles import ProfileError
from app.dialects.templates import IN_TEMPLATE, is_pod_template, templates_in
from app.http import wire
from app.http.foresight import Foresight
from app.http.submission import Submission
from app.http.verbs import json_response
from app.linting import lint_queue, lint_workload, queue_in
from app.registration import ADMIT_PATH
from app.runtime import Runtime
from app.steering import steer
from extender.diagnosis.levels import unknown_levels
from extender.engine.admitting import needs_gate
from extender.engine.state import Engine
from extender.index.table import CAN_SHARE, GPU_COLUMN
from extender.model.pod import DEFAULT_SCHEDULER, Pod
from extender.model.topology import words_for
from extender.queues.limits import excess_of

log = logging.getLogger(__name__)

_MAX_BYTES = 8 << 20
"""Two objects of the API server's own limit."""
_BUILT_IN_GROUPS = ("apps", "batch")
"""Other controllers may change a template before they make a pod of it, so they are only warned."""


@dataclass(slots=True)
class _Verdict:
    denial: str = ""
    warnings: list[str] = field(default_factory=list)


def build_webhook(runtime: Runtime) -> FastAPI:
    api = FastAPI(openapi_url=None)

    @api.post(ADMIT_PATH)
    async def admit(request: Request) -> Response:
        try:
            review = wire.read_review(await wire.read_fields(request, _MAX_BYTES))
            await runtime.be_patient(partial(_awaits_labels, runtime, text(review, "namespace")))
            response = _respond(runtime, review)
        except wire.BadRequestError as error:
            runtime.metrics.bad_requests.labels(error.status).inc()
            return json_response({"Error": str(error)}, error.status)
        result = (
            "patched" if "patch" in response else "allowed" if response["allowed"] else "denied"
        )
        runtime.metrics.admissions.labels(result).inc()
        kind = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return json_response(kind | {"response": response})

    return api


def _awaits_labels(runtime: Runtime, namespace: str) -> bool:
    deciders = (runtime.profiles, runtime.engine.queues)
    return bool(namespace) and any(each.awaits(namespace) for each in deciders)


def _respond(runtime: Runtime, review: Json) -> Json:
    given, old = review["object"], review.get("oldObject")
    kind, namespace = text(review, "kind.kind"), text(review, "namespace")
    changed, verdict = deepcopy(given), _Verdict()
    try:
        if kind == "Queue":
            _check_queue(runtime, given, old, verdict)
        elif kind != "Pod":
            _check_workload(runtime, given, old, namespace, verdict)
        elif old:
            _keep_records(runtime, changed, old, verdict)
        else:
            verdict.warnings += steer(runtime, changed, namespace, seed=text(review, "uid"))
            _admit_pod(runtime, changed, namespace, verdict)
    except ProfileError as error:
        verdict.denial = str(error)
    except (AttributeError, LookupError, TypeError) as error:
        raise wire.BadRequestError(f"request.object is not a valid object: {error!r}") from None
    if runtime.settings.shadow:
        if verdict.denial or changed != given:
            fields = {"denial": verdict.denial, "patch": mutations.json_patch(given, changed)}
            log.info("would admit otherwise", extra=fields | {"object": text(review, "name")})
        return {"uid": review["uid"], "allowed": True}
    response: Json = {"uid": review["uid"], "allowed": not verdict.denial}
    if verdict.denial:
        return response | {"status": {"code": 422, "message": verdict.denial}}
    if patch := mutations.json_patch(given, changed):
        encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": encoded}
    return response | {"warnings": list(dict.fromkeys(verdict.warnings))}


def _admit_pod(runtime: Runtime, manifest: Json, namespace: str, verdict: _Verdict) -> None:
    if dropped := mutations.drop_records(manifest):
        verdict.warnings.append(
            f"only Berth writes these, so they were dropped: {', '.join(dropped)}"
        )
    source = salvage(manifest, PodObject)[0]
    as_written = Template(source.metadata, source.spec.scheduler_name)
    verdict.warnings += mistakes_in_pod(as_written, runtime.settings.scheduler_names)
    pod = _judge(runtime, source, namespace, runtime.reader.read, verdict)
    if pod is None:
        return
    if not source.metadata.owner_references:
        verdict.warnings += unknown_levels(runtime.engine, pod)
    if share := pod.demand.share:
        receiver = fractions.receiver_of(source)
        mutations.wire(manifest, share, receiver, runtime.settings.share_runtime_class)
    if pod.scheduler == DEFAULT_SCHEDULER and pod.managed and not pod.demand.gpu_steps:
        mutations.mark(manifest)
    if needs_gate(runtime.engine, pod):
        mutations.gate(manifest)


def _judge(
    runtime: Runtime,
    source: PodObject,
    namespace: str,
    read: Callable[[PodObject], Pod],
    verdict: _Verdict,
) -> Pod | None:
    """Return the pod if Berth is to schedule it."""
    if source.spec.scheduler_name not in runtime.settings.scheduler_names:
        return None
    source.metadata.namespace = namespace or source.metadata.namespace
    node, source.spec.node_name = source.spec.node_name, ""
    pod = read(source)
    if node:
        verdict.denial = _NO_SHARE_BY_HAND if pod.demand.share else ""
        return None
    verdict.denial = pod.fault
    if runtime.engine.listed and (why := _why_it_will_wait(runtime.engine, pod)):
        verdict.warnings.append(f"the pod will wait: {why}")
    return pod


_NO_SHARE_BY_HAND = (
    f"a pod with spec.nodeName skips the scheduler, so {fractions.FRACTION} and {fractions.MEMORY}"
    " give it no GPU; use a nodeSelector on kubernetes.io/hostname"
)


def _why_it_will_wait(engine: Engine, pod: Pod) -> str:
    """Queues and nodes come and go, so neither is a reason to refuse the pod."""
    if bar := engine.queues.bar(pod):
        return bar.text
    if (excess := excess_of(engine.queues, [pod])) and excess.need > excess.ceiling:
        return excess.obstacle().full_text
    if share := pod.demand.share:
        table, rows = engine.index.table, engine.index.directory.all_rows
        able = (table.traits[rows] & CAN_SHARE != 0) & (table.memory_mib[rows] >= share.mebibytes)
        if not (able & (table.capacity[rows, GPU_COLUMN] >= share.cards)).any():
            size = f" of {share.mebibytes} MiB or more" * bool(share.mebibytes)
            return f"no node with an agent has {share.cards} whole GPU(s){size}"
    return ""


def _keep_records(runtime: Runtime, manifest: Json, old: Json, verdict: _Verdict) -> None:
    """Undo any change to them, except Berth's own correction of the devices."""
    before, metadata = mapping(old, "metadata.annotations"), manifest["metadata"]
    after = dict(mapping(manifest, "metadata.annotations"))
    index = runtime.engine.index
    claim = index.claims.get(text(old, "metadata.uid"))
    truth = words_for(index.devices_of(claim)) if claim and before.get(names.GPUS) else None
    changed = [key for key in names.RECORDS if before.get(key) != after.get(key)]
    if truth and names.GPUS in changed and after.get(names.GPUS) == truth:
        changed.remove(names.GPUS)
    if changed:
        kept = {key: value for key, value in after.items() if key not in changed}
        metadata["annotations"] = kept | {key: before[key] for key in changed if key in before}
        verdict.warnings.append(f"only Berth writes these, so they were kept: {', '.join(changed)}")


def _check_queue(runtime: Runtime, queue: Json, old: Json | None, verdict: _Verdict) -> None:
    verdict.denial, verdict.warnings = lint_queue(runtime, queue, queue_in(old) if old else None)


def _check_workload(
    runtime: Runtime, workload: Json, old: Json | None, namespace: str, verdict: _Verdict
) -> None:
    """A workload that is wrong already can still be scaled, labelled and deleted."""
    kind = Kind.of(text(workload, "apiVersion"), text(workload, "kind"))
    source = salvage(workload, WorkloadObject)[0]
    own, source.metadata.namespace = source.metadata, namespace
    verdict.warnings += lint_workload(runtime, kind, source)
    templates = list(filter(is_pod_template, templates_in(kind.group, source.spec)))
    before = templates_in(kind.group, dig(old, "spec"))
    faults = [
        IN_TEMPLATE + fault
        for each in templates
        if each not in before and (fault := _template_fault(runtime, each, own, verdict))
    ]
    if any(text(t, "spec.schedulerName") in runtime.settings.scheduler_names for t in templates):
        faults += _bad_gang_size(own, old)
    if faults and kind.group in _BUILT_IN_GROUPS:
        verdict.denial = faults[0]
    elif pod := _first_pod(runtime, workload, namespace):
        faults += [pod.fault] * bool(pod.fault)
        verdict.warnings += unknown_levels(runtime.engine, pod)
    verdict.warnings += (f"its pods will be rejected: {each}" for each in faults[:1])


def _template_fault(runtime: Runtime, template: Json, owner: Metadata, verdict: _Verdict) -> str:
    source, own = salvage(template, PodObject)[0], _Verdict()
    queue = {key: owner.labels[key] for key in owner.labels.keys() & {names.QUEUE}}
    source.metadata.labels = queue | source.metadata.labels
    _judge(runtime, source, owner.namespace, runtime.reader.read_alone, own)
    verdict.warnings += own.warnings
    return own.denial


def _bad_gang_size(metadata: Metadata, old: Json | None) -> list[str]:
    size = metadata.annotations.get(names.GANG_SIZE)
    try:
        if size not in (None, mapping(old, "metadata.annotations").get(names.GANG_SIZE)):
            count(size, f"annotation {names.GANG_SIZE}")
    except GangError as error:
        return [str(error)]
    return []


def _first_pod(runtime: Runtime, workload: Json, namespace: str) -> Pod | None:
    """Read one of its pods as a dry run would, if it is Berth's, with no other object known."""
    catalog = Catalog()
    catalog.complete = True
    with suppress(wire.BadRequestError):
        submission = Submission(runtime, [workload], namespace, first_only=True)
        foresight = Foresight(runtime, catalog.with_these(submission.workloads))
        pod = foresight.read(submission.drafts[0]).pod
        return pod if pod.scheduler in runtime.settings.scheduler_names else None
    return None

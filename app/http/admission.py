"""The admission webhook. It has a server of its own, so that it does not expose the verbs."""

import base64
import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response

from app.dialects import fractions, koordinator, mutations, names
from app.dialects.gangs.values import dig, mapping, text
from app.dialects.lenient import salvage
from app.dialects.mutations import Json
from app.dialects.objects import Named, PodObject
from app.dialects.profiles import UNTOUCHED_NAMESPACE, ProfileError
from app.dialects.requests import pod_requests
from app.http import wire
from app.http.verbs import json_response
from app.registration import ADMIT_PATH
from app.runtime import Runtime
from extender.engine.admitting import needs_gate
from extender.engine.state import Engine
from extender.index.table import CAN_SHARE, GPU_COLUMN
from extender.model.pod import DEFAULT_SCHEDULER, Pod
from extender.model.topology import words_for
from extender.queues.limits import excess_of

log = logging.getLogger(__name__)

_MAX_BYTES = 8 << 20
"""Two objects of the API server's own limit."""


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
            await runtime.be_patient(partial(runtime.profiles.awaits, text(review, "namespace")))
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


def _respond(runtime: Runtime, review: Json) -> Json:
    given, old = review["object"], review.get("oldObject")
    changed, verdict = deepcopy(given), _Verdict()
    try:
        if text(review, "kind.kind") != "Pod":
            _check_template(runtime, given, old, text(review, "namespace"), verdict)
        elif old:
            _keep_records(runtime, changed, old, verdict)
        else:
            verdict.warnings += steer(runtime, changed, review)
            _admit_pod(runtime, changed, text(review, "namespace"), verdict)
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
    return response | {"warnings": verdict.warnings}


def steer(runtime: Runtime, manifest: Json, review: Json) -> list[str]:
    """Make the changes that decide a new pod's class and its scheduler. Returns warnings."""
    verdict = _Verdict()
    _colocate(runtime, manifest, review, verdict)
    # A manifest for TAS names no scheduler, and the default one cannot place it without TAS.
    if runtime.settings.telemetry.adopt_pods and mutations.asks_for_tas(manifest):
        mutations.adopt(manifest, runtime.settings.scheduler_names)
    return verdict.warnings


def _colocate(runtime: Runtime, manifest: Json, review: Json, verdict: _Verdict) -> None:
    """A batch pod must be Berth's, since Berth evicts no other scheduler's."""
    settings, namespace = runtime.settings, text(review, "namespace")
    if not settings.colocation.enabled:
        return
    if names.MIRROR in mapping(manifest, "metadata.annotations"):
        return
    if namespace not in (UNTOUCHED_NAMESPACE, settings.holder_namespace):
        verdict.warnings += runtime.profiles.apply(manifest, namespace, text(review, "uid"))
    source = salvage(manifest, PodObject)[0]
    requested = pod_requests(source, []).totals
    if koordinator.is_batch(source, requested):
        mutations.adopt(manifest, settings.scheduler_names)
        labels = {koordinator.QOS: koordinator.BEST_EFFORT} | source.metadata.labels
        manifest["metadata"]["labels"] = labels
    if unlent := koordinator.UNLENT_RESOURCES & requested.keys():
        verdict.warnings.append(
            f"Berth lends no {min(unlent)}; ask for kubernetes.io/batch-cpu and batch-memory"
        )
    scheduler = text(manifest, "spec.schedulerName")
    if scheduler == koordinator.SCHEDULER and scheduler not in settings.scheduler_names:
        verdict.warnings.append(f"Berth will not schedule it: {scheduler} is not in schedulerNames")


def _admit_pod(runtime: Runtime, manifest: Json, namespace: str, verdict: _Verdict) -> None:
    if dropped := mutations.drop_records(manifest):
        verdict.warnings.append(
            f"only Berth writes these, so they were dropped: {', '.join(dropped)}"
        )
    source = salvage(manifest, PodObject)[0]
    pod = _judge(runtime, source, namespace, runtime.reader.read, verdict)
    if pod is None:
        return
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
    verdict.warnings += fractions.misplaced(source.metadata)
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


def _check_template(
    runtime: Runtime, workload: Json, old: Json | None, namespace: str, verdict: _Verdict
) -> None:
    """A workload that is wrong already can still be scaled, labelled and deleted."""
    template = _template_of(workload)
    if template is None or template == _template_of(old):
        return
    source, own = salvage(template, PodObject)[0], salvage(workload, Named)[0].metadata
    queue = {key: own.labels[key] for key in own.labels.keys() & {names.QUEUE}}
    source.metadata.labels = queue | source.metadata.labels
    pod = _judge(runtime, source, namespace, runtime.reader.read_alone, verdict)
    verdict.denial = verdict.denial and f"in the pod template, {verdict.denial}"
    astray = own.annotations.keys() & {fractions.FRACTION, fractions.MEMORY}
    if astray and pod and not pod.demand.share:
        verdict.warnings.append(f"annotation {min(astray)} belongs on the pod template")


def _template_of(workload: Json | None) -> Any:
    return dig(workload, "spec.template") or dig(workload, "spec.jobTemplate.spec.template")

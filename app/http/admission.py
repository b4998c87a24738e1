"""The admission webhook. It has a server of its own, so that it does not expose the verbs."""

import base64
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response

from app.dialects import fractions, mutations, names
from app.dialects.gangs.values import dig, mapping, text
from app.dialects.lenient import salvage
from app.dialects.mutations import Json
from app.dialects.objects import PodObject
from app.http import wire
from app.http.verbs import json_response
from app.registration import ADMIT_PATH
from app.runtime import Runtime
from extender.engine.admitting import needs_gate
from extender.model.pod import DEFAULT_SCHEDULER, Pod
from extender.model.topology import words_for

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
            verdict.denial = _template_fault(runtime, given, old)
        elif old:
            _keep_records(runtime, changed, old, verdict)
        else:
            _admit_pod(runtime, changed, text(review, "namespace"), verdict)
    except (AttributeError, LookupError, TypeError) as error:
        raise wire.BadRequestError(f"request.object is not a valid object: {error!r}") from None
    response: Json = {"uid": review["uid"], "allowed": not verdict.denial}
    if verdict.denial:
        return response | {"status": {"code": 422, "message": verdict.denial}}
    if patch := mutations.json_patch(given, changed):
        encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": encoded}
    return response | {"warnings": verdict.warnings}


def _admit_pod(runtime: Runtime, manifest: Json, namespace: str, verdict: _Verdict) -> None:
    if dropped := mutations.drop_records(manifest):
        verdict.warnings.append(
            f"only Berth writes these, so they were dropped: {', '.join(dropped)}"
        )
    source = salvage(manifest, PodObject)[0]
    if source.spec.scheduler_name not in runtime.settings.scheduler_names:
        return
    source.metadata.namespace = namespace or source.metadata.namespace
    node, source.spec.node_name = source.spec.node_name, ""
    pod = runtime.reader.read(source)
    share = pod.demand.share
    if node:
        verdict.denial = _NO_SHARE_BY_HAND if share else ""
        return
    verdict.denial = pod.fault
    if share:
        receiver = fractions.receiver_of(source)
        mutations.wire(manifest, share, receiver, runtime.settings.share_runtime_class)
    elif source.metadata.annotations.get(fractions.MPS) == "true":
        verdict.warnings.append(f"annotation {fractions.MPS} does nothing without a share")
    if pod.scheduler == DEFAULT_SCHEDULER and pod.managed and not pod.demand.gpu_steps:
        mutations.mark(manifest)
    if needs_gate(runtime.engine, pod):
        mutations.gate(manifest)
    verdict.warnings += filter(None, [_why_it_will_wait(runtime, pod)])


_NO_SHARE_BY_HAND = (
    f"a pod with spec.nodeName skips the scheduler, so {fractions.FRACTION} and {fractions.MEMORY}"
    " give it no GPU; use a nodeSelector on kubernetes.io/hostname"
)


def _why_it_will_wait(runtime: Runtime, pod: Pod) -> str:
    """Queues and nodes come and go, so neither is a reason to refuse the pod."""
    engine, share = runtime.engine, pod.demand.share
    if not engine.synced:
        return ""
    if bar := engine.queues.bar(pod):
        return f"the pod will wait: {bar.text}"
    if share and not any(map(pod.demand.fits_cards_of, engine.index.kinds)):
        wanted = f"of {share.mebibytes} MiB or more" if share.mebibytes else "to share"
        return f"the pod will wait: no node is known to have a whole GPU {wanted}"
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


def _template_fault(runtime: Runtime, workload: Json, old: Json | None) -> str:
    """A workload that is wrong already can still be scaled, labelled and deleted."""
    template = _template_of(workload)
    if template is None or template == _template_of(old):
        return ""
    source = salvage(template, PodObject)[0]
    if source.spec.scheduler_name not in runtime.settings.scheduler_names:
        return ""
    fault = runtime.reader.read_alone(source).fault
    return fault and f"in the pod template, {fault}"


def _template_of(workload: Json | None) -> Any:
    return dig(workload, "spec.template") or dig(workload, "spec.jobTemplate.spec.template")

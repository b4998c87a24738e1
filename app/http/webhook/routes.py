"""The admission webhook. It has a server of its own, so that it does not expose the verbs."""

import base64
import hmac
import logging
from copy import deepcopy
from functools import partial

import msgspec
from fastapi import FastAPI, Request, Response

from app.admission import mutations
from app.admission.linting import lint_queue, queue_in
from app.admission.steering import apply_class_and_scheduler
from app.dialects.decoding.values import Json, text
from app.dialects.schedulers.koordinator_profiles import ProfileError
from app.http import wire
from app.http.webhook.pods import (
    AdmissionResult,
    admit_pod,
    detach_victim,
    keep_binding_annotations,
)
from app.http.webhook.workloads import check_workload
from app.http.wire import json_response
from app.registration import ADMIT_PATH, CertificateConfig, secret_admit_path
from app.runtime.runtime import Runtime

log = logging.getLogger(__name__)

_MAX_BYTES = 8 << 20
"""Two objects of the API server's own limit."""
_PARENT_SECONDS = 0.25
"""For the watch to show a Queue that was applied just before its child."""


def build_webhook(enrolment: CertificateConfig | None, runtime: Runtime) -> FastAPI:
    """With an `enrolment`, it answers only at the secret path that Berth has registered."""
    api = FastAPI(openapi_url=None)

    @api.post(ADMIT_PATH + "{secret:path}" if enrolment else ADMIT_PATH)
    async def admit(request: Request) -> Response:
        if enrolment and not _is_secret_path(request.scope["path"], enrolment):
            runtime.metrics.bad_requests.labels(403).inc()
            cause = "this is not the path in Berth's MutatingWebhookConfiguration"
            return json_response({"Error": cause}, 403)
        try:
            review = wire.read_review(await wire.read_fields(request, _MAX_BYTES))
            await runtime.wait_while(partial(_awaits_labels, runtime, text(review, "namespace")))
            await runtime.wait_while(partial(_awaits_parent, runtime, review), _PARENT_SECONDS)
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


def _is_secret_path(path: str, enrolment: CertificateConfig) -> bool:
    expected = secret_admit_path((enrolment.folder / "tls.key").read_bytes())
    return hmac.compare_digest(path.encode(), expected.encode())


def _awaits_labels(runtime: Runtime, namespace: str) -> bool:
    deciders = (runtime.profiles, runtime.engine.queues)
    return bool(namespace) and any(each.awaits_namespace(namespace) for each in deciders)


def _awaits_parent(runtime: Runtime, review: Json) -> bool:
    parent = text(review, "object.spec.parent") if text(review, "kind.kind") == "Queue" else ""
    return bool(parent) and parent not in runtime.engine.queues.by_name


def _respond(runtime: Runtime, review: Json) -> Json:
    given = review["object"]
    changed, verdict = deepcopy(given), AdmissionResult()
    try:
        _review(runtime, review, changed, verdict)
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


def _review(runtime: Runtime, review: Json, manifest: Json, verdict: AdmissionResult) -> None:
    """Judge the object, and change `manifest` in place."""
    kind, namespace = text(review, "kind.kind"), text(review, "namespace")
    old = review.get("oldObject")
    if kind == "Queue":
        stored = queue_in(old) if old else None
        verdict.denial, verdict.warnings = lint_queue(runtime, manifest, stored)
    elif kind != "Pod":
        check_workload(runtime, manifest, old, namespace, verdict)
    elif text(review, "subResource") == "status":
        detach_victim(runtime, manifest)
    elif old:
        keep_binding_annotations(runtime, manifest, old, verdict)
    else:
        verdict.warnings += apply_class_and_scheduler(
            runtime, manifest, namespace, seed=text(review, "uid")
        )
        admit_pod(runtime, manifest, namespace, verdict)

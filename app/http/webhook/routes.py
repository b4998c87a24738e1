"""The admission webhook's route. It has a server of its own, so that it exposes no verb."""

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
from app.admission.users import record_user
from app.admission.wiring import hide_gpus_from_debuggers
from app.dialects.decoding.values import Json, text
from app.dialects.schedulers.koordinator_profiles import ProfileError
from app.http import wire
from app.http.webhook.pods import (
    AdmissionResult,
    admit_pod,
    check_resize,
    detach_victim,
    keep_binding_annotations,
)
from app.http.webhook.workloads import check_workload
from app.http.wire import json_response
from app.registration import ADMIT_PATH, CertificateConfig, secret_admit_path
from app.runtime.runtime import Runtime

log = logging.getLogger(__name__)

_MAX_BYTES = 8 << 20
"""Room for two objects, the old and the new, at the API server's own limit."""
_PARENT_SECONDS = 0.25
"""How long to wait for the watch to show a Queue that was applied just before its child."""


def build_webhook(certificate: CertificateConfig | None, runtime: Runtime) -> FastAPI:
    """Build the application. With a `certificate`, only the registered secret path answers."""
    api = FastAPI(openapi_url=None)

    @api.post(ADMIT_PATH + "{secret:path}" if certificate else ADMIT_PATH)
    async def admit(request: Request) -> Response:
        if certificate and not _is_secret_path(request.scope["path"], certificate):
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
        runtime.metrics.admissions.labels(_outcome(response)).inc()
        kind = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return json_response(kind | {"response": response})

    return api


def _outcome(response: Json) -> str:
    if "patch" in response:
        return "patched"
    return "allowed" if response["allowed"] else "denied"


def _is_secret_path(path: str, certificate: CertificateConfig) -> bool:
    expected = secret_admit_path((certificate.folder / "tls.key").read_bytes())
    return hmac.compare_digest(path.encode(), expected.encode())


def _awaits_labels(runtime: Runtime, namespace: str) -> bool:
    deciders = (runtime.profiles, runtime.scheduler.queues)
    return bool(namespace) and any(each.awaits_namespace(namespace) for each in deciders)


def _awaits_parent(runtime: Runtime, review: Json) -> bool:
    parent = text(review, "object.spec.parent") if text(review, "kind.kind") == "Queue" else ""
    return bool(parent) and parent not in runtime.scheduler.queues.by_name


def _respond(runtime: Runtime, review: Json) -> Json:
    given = review["object"]
    changed, result = deepcopy(given), AdmissionResult()
    try:
        _review(runtime, review, changed, result)
    except ProfileError as error:
        result.denial = str(error)
    except (AttributeError, LookupError, TypeError) as error:
        raise wire.BadRequestError(f"request.object is not a valid object: {error!r}") from None
    if runtime.settings.shadow:
        if result.denial or changed != given:
            fields = {"denial": result.denial, "patch": mutations.json_patch(given, changed)}
            log.info("would admit otherwise", extra=fields | {"object": text(review, "name")})
        return {"uid": review["uid"], "allowed": True}
    response: Json = {"uid": review["uid"], "allowed": not result.denial}
    if result.denial:
        return response | {"status": {"code": 422, "message": result.denial}}
    if patch := mutations.json_patch(given, changed):
        encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": encoded}
    return response | {"warnings": list(dict.fromkeys(result.warnings))}


def _review(runtime: Runtime, review: Json, manifest: Json, result: AdmissionResult) -> None:
    """Check the object into `result`, and change `manifest` in place."""
    kind, namespace = text(review, "kind.kind"), text(review, "namespace")
    old = review.get("oldObject")
    if kind == "Queue":
        stored = queue_in(old) if old else None
        result.denial, result.warnings = lint_queue(runtime, manifest, stored)
    elif kind != "Pod":
        check_workload(runtime, manifest, old, namespace, result)
    elif text(review, "subResource") == "status":
        detach_victim(runtime, manifest)
    elif text(review, "subResource") == "resize":
        check_resize(runtime, manifest, result)
    elif text(review, "subResource") == "ephemeralcontainers":
        hide_gpus_from_debuggers(manifest, old or {})
    elif old:
        keep_binding_annotations(runtime, manifest, old, result)
    else:
        result.warnings += apply_class_and_scheduler(
            runtime, manifest, namespace, seed=text(review, "uid")
        )
        admit_pod(runtime, manifest, namespace, result)
    if kind != "Queue" and not text(review, "subResource"):
        result.warnings += record_user(runtime, review, manifest)

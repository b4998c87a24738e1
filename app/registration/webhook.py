"""The MutatingWebhookConfiguration that brings the webhook only what concerns Berth."""

import base64
import hmac
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from app.dialects import names
from app.dialects.core.preemption import KAI_QUEUE
from app.dialects.gpus import fractions
from app.dialects.schedulers.koordinator_profiles import UNTOUCHED_NAMESPACE
from app.dialects.workloads.detaching import PREEMPTED
from app.dialects.workloads.kinds import kind_readers
from app.dialects.workloads.pod_facts import GANG_KEY_PREFIXES
from app.errors import UserError
from app.registration.scheduler import checked_url
from app.settings import Settings
from extender.model.pod import DEFAULT_SCHEDULER

ADMIT_PATH = "/admit"
WEBHOOKS_NAME = "zz-berth"
"""Webhooks are called in the order of these names, and an earlier one may route a pod to Berth."""
WEBHOOKS_PATH = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"

_TEMPLATE = "(has(object.spec.jobTemplate) ? object.spec.jobTemplate : object).spec.template"
_TAS_LIMIT = f"c.?resources.?limits[?'{names.TAS_RESOURCE}']"
_ASKS_FOR_TAS = f" || object.spec.containers.exists(c, {_TAS_LIMIT}.hasValue())"
_MAY_HAVE_A_PROFILE = f" || request.namespace != '{UNTOUCHED_NAMESPACE}'"
_IS_A_VICTIM = f"?status.?conditions.orValue([]).exists(c, c.?reason.orValue('') == '{PREEMPTED}')"
_WITH_TEMPLATES = (
    "batch.volcano.sh",
    "jobset.x-k8s.io",
    "kubeflow.org",
    "leaderworkerset.x-k8s.io",
    "ray.io",
)
"""API groups whose workloads are all sent, as a condition cannot reach their pod templates."""
_BY_A_CONTROLLER = (
    "has(object.metadata.ownerReferences)"
    " && (request.userInfo.username == 'system:kube-controller-manager'"
    " || 'system:masters' in request.userInfo.groups"
    " || request.userInfo.username.startsWith('system:serviceaccount:')"
    " && !request.userInfo.username.startsWith('system:serviceaccount:' + request.namespace + ':'))"
)
"""A Deployment's ReplicaSets are left alone, as their controller would undo any change."""
_ADD_TO_CONTAINERS = ("pods", "debuggers")
"""The webhooks that must see what a later one adds."""
_IS_EDITED = "request.operation == 'CREATE'" + "".join(
    f" || object.?{field} != oldObject.?{field}"
    for field in ("spec", "metadata.?labels", "metadata.?annotations")
)


class CertificateConfig(NamedTuple):
    """Where Berth keeps a webhook certificate that it makes itself."""

    namespace: str
    secret: str
    configuration: str
    """The name of the MutatingWebhookConfiguration, whose `caBundle` and path Berth sets."""
    folder: Path


def secret_admit_path(private_key: bytes) -> str:
    """Return the path at which a Berth that makes its own certificate serves the webhook.

    The API server shows webhooks no credentials by default, so knowing this path is its proof.
    Every replica derives the same one from the key, which the path does not reveal.
    """
    return f"{ADMIT_PATH}/{hmac.digest(private_key, ADMIT_PATH.encode(), 'sha256')[:16].hex()}"


def webhook_config(url: str, authority: bytes, settings: Settings) -> dict[str, Any]:
    checked = checked_url(url)
    if not checked.startswith("https://"):
        raise UserError(f"{url!r} must begin with https://, as the API server requires")
    if b"BEGIN CERTIFICATE" not in authority or b"PRIVATE KEY" in authority:
        raise UserError("--ca must name a file with a PEM certificate, and no private key")
    client = {
        "url": checked.removesuffix(ADMIT_PATH) + ADMIT_PATH,
        "caBundle": base64.b64encode(authority).decode(),
    }
    differs = "object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k]"
    hooks = {
        "pods": (
            [_rule("", ["pods"], "CREATE")],
            f"{_is_ours('object', settings)} || {_is_marked('object')}"
            + (_ASKS_FOR_TAS if settings.telemetry.adopt_pods else "")
            + (_MAY_HAVE_A_PROFILE if settings.colocation.enabled else ""),
        ),
        "records": (
            [_rule("", ["pods"], "UPDATE")],
            f"{_list((*names.BINDING_ANNOTATIONS, names.USER))}.exists(k, {differs})"
            f" || oldObject.metadata.?annotations[?'{names.HOLDER_PODS}'].hasValue()"
            " && [object, oldObject].exists(o, o.metadata.?annotations.orValue({})"
            f".exists(k, k.startsWith('{names.NRI_PREFIX}') && {differs}))",
        ),
        "debuggers": (
            [_rule("", ["pods/ephemeralcontainers"], "UPDATE")],
            f"object.metadata.?annotations[?'{names.HOLDER_PODS}'].hasValue()",
        ),
        "resizes": (
            [_rule("", ["pods/resize"], "UPDATE")],
            f"{_is_ours('object', settings)} || {_is_marked('object')}",
        ),
        "victims": (
            [_rule("", ["pods/status"], "UPDATE")],
            f"({_is_ours('object', settings)})"
            f" && object.{_IS_A_VICTIM} && !oldObject.{_IS_A_VICTIM}",
        ),
        "templates": (
            [
                _rule("apps", ["daemonsets", "deployments", "statefulsets"], "CREATE", "UPDATE"),
                _rule("batch", ["cronjobs", "jobs"], "CREATE", "UPDATE"),
            ],
            f"{_is_ours(_TEMPLATE, settings)} || {_is_marked(_TEMPLATE)} || {_is_marked('object')}",
        ),
        "replicasets": (
            [_rule("apps", ["replicasets"], "CREATE", "UPDATE")],
            f"({_is_ours('object.spec.template', settings)} || {_is_marked('object')})"
            f" && !({_BY_A_CONTROLLER})",
        ),
        "workloads": (
            [_rule(*each, "CREATE", "UPDATE", version="*") for each in _custom_kinds(settings)],
            f"(request.operation == 'CREATE' || request.resource.group in {_list(_WITH_TEMPLATES)}"
            f" || {_is_marked('object')} || {_is_marked('oldObject')})"
            f" && ({_IS_EDITED})",
        ),
        "queues": ([_rule("berth.dev", ["queues"], "CREATE", "UPDATE", version="*")], _IS_EDITED),
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": WEBHOOKS_NAME},
        "webhooks": [
            {
                "name": f"{name}.berth.dev",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "failurePolicy": "Ignore",
                "reinvocationPolicy": "IfNeeded" if name in _ADD_TO_CONTAINERS else "Never",
                "timeoutSeconds": 5,
                "clientConfig": client,
                "rules": rules,
                "matchConditions": [{"name": "concerns-berth", "expression": expression}],
            }
            for name, (rules, expression) in hooks.items()
        ],
    }


def _rule(
    group: str, resources: list[str], *operations: str, version: str = "v1"
) -> dict[str, list[str]]:
    where = {"apiGroups": [group], "apiVersions": [version], "resources": resources}
    return where | {"operations": list(operations)}


def _custom_kinds(settings: Settings) -> list[tuple[str, list[str]]]:
    """List each API group that has workloads, beyond Kubernetes' own, with their resources."""
    groups: dict[str, set[str]] = {}
    for group, kind in kind_readers(settings.workload_kinds):
        if group not in ("apps", "batch"):
            groups.setdefault(group, set()).add(f"{kind.lower()}s")
    return [(group, sorted(resources)) for group, resources in sorted(groups.items())]


def _is_marked(item: str) -> str:
    """Return CEL for: the object has a key meant for Berth, other than a holder pod's label."""
    shares = (fractions.FRACTION, fractions.MEMORY, fractions.BY_CONTAINER, "gpu_")
    prefixes = _list(("berth.", *shares, KAI_QUEUE))
    fields = f"[{item}.?metadata.?labels, {item}.?metadata.?annotations]"
    keys = f"k != '{names.HOLDER_POD}' && {prefixes}.exists(p, k.startsWith(p))"
    return f"{fields}.exists(m, m.orValue({{}}).exists(k, {keys}))"


def _is_ours(pod: str, settings: Settings) -> str:
    """Return CEL for: the pod names one of Berth's schedulers.

    A pod of the default scheduler must also ask for GPUs, or have a key that Berth reads.
    """
    named = f"{pod}.spec.schedulerName in {_list(settings.scheduler_names)}"
    if DEFAULT_SCHEDULER not in settings.scheduler_names:
        return named
    prefixes = _list((names.TAS_POLICY, *GANG_KEY_PREFIXES))
    resources = _list(("nvidia.com/", *settings.gpu_resources))
    signs = [f"{pod}.spec.schedulerName != '{DEFAULT_SCHEDULER}'"]
    signs += [
        f"{pod}.?metadata.?{field}.orValue({{}}).exists(k, {prefixes}.exists(p, k.startsWith(p)))"
        for field in ("labels", "annotations")
    ]
    limits = f"c.?resources.?limits.orValue({{}}).exists(k, {resources}.exists(p, k.startsWith(p)))"
    signs.append(f"{pod}.spec.containers.exists(c, {limits})")
    return f"({named} && ({' || '.join(signs)}))"


def _list(words: Iterable[str]) -> str:
    return json.dumps(list(words), separators=(",", ":"))

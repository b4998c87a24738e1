"""The MutatingWebhookConfiguration that brings the webhook only the pods that it may change."""

import base64
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from app.dialects import fractions, names
from app.dialects.gangs.clues import TELLING
from app.dialects.profiles import UNTOUCHED_NAMESPACE
from app.errors import UserError
from app.registration.scheduler import checked_url
from app.settings import Settings
from extender.model.pod import DEFAULT_SCHEDULER

ADMIT_PATH = "/admit"
WEBHOOKS_PATH = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"

_TEMPLATE = "(has(object.spec.jobTemplate) ? object.spec.jobTemplate : object).spec.template"
_TAS_LIMIT = f"c.?resources.?limits[?'{names.TAS_RESOURCE}']"
_ASKS_FOR_TAS = f" || object.spec.containers.exists(c, {_TAS_LIMIT}.hasValue())"
_MAY_HAVE_A_PROFILE = f" || request.namespace != '{UNTOUCHED_NAMESPACE}'"


class Enrolment(NamedTuple):
    """Where Berth keeps a certificate that it makes itself."""

    namespace: str
    secret: str
    configuration: str
    """The name of the MutatingWebhookConfiguration, which gets it as its `caBundle`."""
    folder: Path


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
    records, own = _list(names.RECORDS), "object.metadata.?annotations[?k]"
    hooks = {
        "pods": (
            [_rule("", ["pods"], "CREATE")],
            f"{_is_ours('object', settings)} || {records}.exists(k, {own}.hasValue())"
            + _ASKS_FOR_TAS * settings.telemetry.adopt_pods
            + _MAY_HAVE_A_PROFILE * settings.colocation.enabled,
        ),
        "records": (
            [_rule("", ["pods"], "UPDATE")],
            f"{records}.exists(k, {own} != oldObject.metadata.?annotations[?k])",
        ),
        "templates": (
            [
                _rule("apps", ["daemonsets", "deployments", "statefulsets"], "CREATE", "UPDATE"),
                _rule("batch", ["cronjobs", "jobs"], "CREATE", "UPDATE"),
            ],
            _is_ours(_TEMPLATE, settings),
        ),
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "berth"},
        "webhooks": [
            {
                "name": f"{name}.berth.dev",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "failurePolicy": "Ignore",
                "timeoutSeconds": 5,
                "clientConfig": client,
                "rules": rules,
                "matchConditions": [{"name": "concerns-berth", "expression": expression}],
            }
            for name, (rules, expression) in hooks.items()
        ],
    }


def _rule(group: str, resources: list[str], *operations: str) -> dict[str, list[str]]:
    where = {"apiGroups": [group], "apiVersions": ["v1"], "resources": resources}
    return where | {"operations": list(operations)}


def _is_ours(pod: str, settings: Settings) -> str:
    """Of the default scheduler's pods, only those that ask for GPUs or say something to Berth."""
    named = f"{pod}.spec.schedulerName in {_list(settings.scheduler_names)}"
    if DEFAULT_SCHEDULER not in settings.scheduler_names:
        return named
    prefixes = _list(
        ("berth.dev/", fractions.FRACTION, fractions.MEMORY, names.TAS_POLICY, *TELLING)
    )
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

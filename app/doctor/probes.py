"""Find out by trying whether kube-scheduler and the API server call Berth."""

from contextlib import suppress
from urllib.parse import quote

from app.dialects import names
from app.doctor.api import Json, JsonApi, poll
from app.doctor.findings import CheckResult
from app.doctor.installation import Installation
from app.kube.client import ApiError, pod_path
from app.registration import WEBHOOKS_PATH

_REFUSAL_PREFIX = "berth: "


async def check_scheduler(api: JsonApi, installed: Installation, seconds: float) -> CheckResult:
    """Create a probe pod, and wait for Berth's refusal to show in its status.

    The probe is one pod of a large gang, so Berth always refuses it.
    """
    scheduler = installed.settings.scheduler_names[0]
    pod = await api.call("POST", _pods_of(installed), _probe(scheduler))
    path, said = pod_path(installed.namespace, pod["metadata"]["name"]), ""

    async def has_reached_berth() -> bool:
        nonlocal said
        said = _scheduler_message(await api.call("GET", path))
        return _REFUSAL_PREFIX in said

    try:
        if pod["spec"].get("schedulingGates"):
            await api.call("PATCH", path, {"spec": {"schedulingGates": None}})
        if await poll(has_reached_berth, seconds):
            return CheckResult("ok", f"the scheduler {scheduler} brought a probe pod to Berth")
    finally:
        with suppress(ApiError):
            await api.call("DELETE", path, {"gracePeriodSeconds": 0})
    if not said:
        words = f"no scheduler named {scheduler} looked at a probe pod in {seconds:g} s"
        return CheckResult(
            "failed", words, "read kube-scheduler's log, and see who holds its Lease"
        )
    advice = "read Berth's log, and compare kube-scheduler's --config with berth scheduler-config"
    if "no nodes available" in said:
        return CheckResult("warning", f"a probe pod did not reach Berth: {said}")
    return CheckResult("failed", f"a probe pod did not get Berth's answer: {said}", advice)


async def check_webhook(api: JsonApi, installed: Installation) -> CheckResult:
    """Create a pod as a dry run, with an annotation that the webhook should drop."""
    configurations = [each async for each in api.each(WEBHOOKS_PATH)]
    hooks = (hook for each in configurations for hook in each.get("webhooks", ()))
    if not any(hook["name"] == "pods.berth.dev" for hook in hooks):
        if installed.deployment and not installed.flag("--webhook-certs"):
            return CheckResult("skipped", "it is switched off")
        advice = "berth webhook-config prints it, and helm upgrade restores the chart's"
        return CheckResult("warning", "it is not registered, so no pod is wired or gated", advice)
    pod = _probe(installed.settings.scheduler_names[0])
    pod["metadata"]["annotations"][names.GPUS] = "0"
    admitted = await api.call("POST", _pods_of(installed), pod, dryRun="All")
    if names.GPUS not in admitted["metadata"]["annotations"]:
        return CheckResult("ok", "the API server calls it")
    advice = "look for the certificate in Berth's log; let the control plane reach webhook.port"
    return CheckResult(
        "failed", "it is registered, but the API server gets no answer from it", advice
    )


def _pods_of(installed: Installation) -> str:
    return f"/api/v1/namespaces/{quote(installed.namespace, safe='')}/pods"


def _probe(scheduler: str) -> Json:
    """Return the probe pod. Its image does not exist, so it could not run even if it were bound."""
    amounts = {"cpu": "1m", "memory": "16Mi", names.MARKER_RESOURCE: "1"}
    security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    security |= {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    container = {
        "name": "probe",
        "image": "berth.invalid/probe:none",
        "imagePullPolicy": "Never",
        "resources": {"limits": amounts},
        "securityContext": security,
    }
    gang = {names.GANG: "berth-doctor", names.GANG_SIZE: "1000"}
    return {
        "metadata": {"generateName": "berth-doctor-", "annotations": gang},
        "spec": {
            "schedulerName": scheduler,
            "automountServiceAccountToken": False,
            "tolerations": [{"operator": "Exists"}],
            "containers": [container],
        },
    }


def _scheduler_message(pod: Json) -> str:
    if node := pod["spec"].get("nodeName"):
        return f"it was bound to {node}"
    for each in pod["status"].get("conditions", ()):
        if each["type"] == "PodScheduled" and each.get("reason") != "SchedulingGated":
            return str(each.get("message", ""))
    return ""

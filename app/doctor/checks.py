"""Check an installation from outside, one thing at a time."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from urllib.parse import quote

from app.dialects import names
from app.dialects.queues import BERTH
from app.dialects.schedulers import tas
from app.doctor.api import JsonApi, key_of
from app.doctor.findings import CheckResult, some_of
from app.doctor.gpus import AskStatus, check_gpus, read_nodes
from app.doctor.installation import Installation, renewer_of
from app.doctor.permissions import check_permissions
from app.doctor.probes import check_scheduler, check_webhook
from app.doctor.versions import judge_versions
from app.doctor.wiring import check_wiring
from app.kube.client import ApiError
from extender.model.text import listed

_CRDS = {
    "Queue": f"/apis/{BERTH}/queues",
    "Reservation": f"/apis/{BERTH}/reservations",
    "TASPolicy": f"/apis/{tas.API}/taspolicies",
}
_RUNTIME_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"

_Check = Callable[[JsonApi, Installation], Awaitable[CheckResult]]


async def run_checks(
    api: JsonApi, installed: Installation, probe_seconds: float, ask_status: AskStatus
) -> AsyncIterator[tuple[str, CheckResult]]:
    """Yield each check's name and result. If `probe_seconds` is 0, no pod is created."""
    checks: dict[str, _Check] = {
        "versions": _check_versions,
        "rights": check_permissions,
        "crds": _check_crds,
        "topology": _check_topology,
        "gpus": partial(check_gpus, ask_status=ask_status),
        "sharing": _check_sharing,
        "wiring": check_wiring,
        "replicas": _check_replicas,
        "webhook": check_webhook,
        "scheduler": partial(check_scheduler, seconds=probe_seconds),
    }
    skipped = {} if probe_seconds else {"scheduler": "no probe pod was wanted"}
    if installed.settings.shadow:
        skipped = dict.fromkeys(("webhook", "scheduler"), "nothing calls a Berth in shadow mode")
    for name, check in checks.items():
        try:
            skip = name in skipped
            yield (
                name,
                CheckResult("skipped", skipped[name]) if skip else await check(api, installed),
            )
        except ApiError as error:
            advice = "run this with more rights" if error.status == 403 else ""
            yield name, CheckResult("failed", f"cannot be checked: {error}", advice)


async def _check_versions(api: JsonApi, installed: Installation) -> CheckResult:
    cluster = (await api.call("GET", "/version"))["gitVersion"]
    return judge_versions(cluster, installed.container("kube-scheduler").get("image", ""))


async def _check_crds(api: JsonApi, _: Installation) -> CheckResult:
    missing = [kind for kind, path in _CRDS.items() if not await api.find(path, limit="1")]
    if missing:
        words = f"the cluster has no {' and no '.join(missing)}"
        return CheckResult("warning", words, "kubectl apply -f manifests/crds")
    # `helm upgrade` leaves CRDs as they are.
    schemas = await api.find(f"/openapi/v3/apis/{BERTH}")
    if schemas and "defaultRuntime" not in json.dumps(schemas):
        words = "the Queue CRD is older than this Berth, and has no defaultRuntime"
        return CheckResult("warning", words, "kubectl apply -f manifests/crds")
    return CheckResult("ok", f"{listed(list(_CRDS))} are served")


async def _check_topology(api: JsonApi, installed: Installation) -> CheckResult:
    count = 0
    faulty, unmapped, unreported = list[str](), list[str](), list[str]()
    async for source, node in read_nodes(api, installed):
        if not node.gpus:
            continue
        count += 1
        if node.error:
            faulty.append(f"{node.name} ({node.error})")
        elif node.gpus > 1 and not (node.gpu_links or node.all_to_all_nvlink or node.has_replicas):
            unmapped.append(node.name)
        elif installed.settings.sharing and names.AGENT_REPORT not in source.metadata.annotations:
            unreported.append(node.name)
    advice = "see that the agent runs there: agent.nodeSelector and agent.runtimeClassName"
    problems = {
        "have data that cannot be read": faulty,
        "have no known links, so they take no pod that requires NVLink": unmapped,
        "have no report from the agent, so they share no GPU": unreported,
    }
    found = [f"{len(n)} of {count} GPU nodes {w}: {some_of(n)}" for w, n in problems.items() if n]
    if found:
        return CheckResult("failed" if faulty else "warning", "; ".join(found), advice)
    if not count:
        return CheckResult("warning", f"no node offers {names.GPU_RESOURCE}")
    return CheckResult("ok", f"all that Berth needs is known of the {count} GPU nodes")


async def _check_sharing(api: JsonApi, installed: Installation) -> CheckResult:
    name = installed.settings.share_runtime_class
    if not installed.settings.sharing:
        return CheckResult("skipped", "it is switched off")
    if name and not await api.find(f"{_RUNTIME_CLASSES}/{quote(name, safe='')}"):
        words = f"there is no RuntimeClass {name}, so the API server refuses every sharer"
        return CheckResult(
            "warning", words, 'set shareRuntimeClass and agent.runtimeClassName to ""'
        )
    by_cause: dict[str, list[str]] = {}
    async for _, node in read_nodes(api, installed):
        if node.cannot_share and not (node.dra and node.dra.serves_gpus):
            by_cause.setdefault(node.cannot_share, []).append(node.name)
    if found := [f"no GPU of {some_of(n)} can be shared: {why}" for why, n in by_cause.items()]:
        advice = "change that on those nodes, or set sharing to false"
        return CheckResult("warning", some_of(found, "; "), advice)
    return CheckResult(
        "ok", f"sharers get {f'the RuntimeClass {name}' if name else 'no RuntimeClass'}"
    )


async def _check_replicas(api: JsonApi, installed: Installation) -> CheckResult:
    deployment, lease = installed.deployment, installed.lease
    if not (deployment or lease):
        return CheckResult("skipped", "there is no chart, and no --follow-lease")
    said, ready, wanted = list[str](), 1, 1
    advice = f"kubectl describe pods -n {installed.namespace} -l app.kubernetes.io/name=berth"
    if deployment:
        ready, wanted = deployment["status"].get("readyReplicas", 0), deployment["spec"]["replicas"]
        said.append(f"{key_of(deployment)} has {ready} of {wanted} ready")
    if lease:
        leader = await renewer_of(api, lease)
        said.append(f"{leader or 'nobody'} renews the Lease {lease}")
        if not leader:
            ready = 0
    if ready < max(wanted, 1):
        return CheckResult("warning" if ready else "failed", ", and ".join(said), advice)
    return CheckResult("ok", ", and ".join(said))

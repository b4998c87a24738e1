"""Check an installation from outside, one thing at a time."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from urllib.parse import quote

from app.dialects import names, tas
from app.dialects.fleet import Fleet
from app.dialects.objects import NodeObject
from app.dialects.queues import BERTH
from app.kube.client import ApiError
from app.kube.informer import decode, pages
from app.upkeep.api import Api, key_of
from app.upkeep.findings import Finding, some_of
from app.upkeep.installation import Installation, renewer_of
from app.upkeep.probes import check_scheduler, check_webhook
from app.upkeep.rights import check_rights
from app.upkeep.versions import judge_versions

_CRDS = {"Queue": f"/apis/{BERTH}/queues", "TASPolicy": f"/apis/{tas.API}/taspolicies"}
_RUNTIME_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"

_Check = Callable[[Api, Installation], Awaitable[Finding]]


async def examine(
    api: Api, installed: Installation, probe_seconds: float
) -> AsyncIterator[tuple[str, Finding]]:
    """With no time for a probe, nothing is created."""
    checks: dict[str, _Check] = {
        "versions": _check_versions,
        "rights": check_rights,
        "crds": _check_crds,
        "topology": _check_topology,
        "sharing": _check_sharing,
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
            yield name, Finding("skipped", skipped[name]) if skip else await check(api, installed)
        except ApiError as error:
            cure = "run this with more rights" if error.status == 403 else ""
            yield name, Finding("failed", f"cannot be checked: {error}", cure)


async def _check_versions(api: Api, installed: Installation) -> Finding:
    cluster = (await api.call("GET", "/version"))["gitVersion"]
    return judge_versions(cluster, installed.container("kube-scheduler").get("image", ""))


async def _check_crds(api: Api, _: Installation) -> Finding:
    missing = [kind for kind, path in _CRDS.items() if not await api.find(path, limit="1")]
    if missing:
        words = f"the cluster has no {' and no '.join(missing)}"
        return Finding("warning", words, "kubectl apply -f manifests/crds")
    # `helm upgrade` leaves CRDs as they are.
    schemas = await api.find(f"/openapi/v3/apis/{BERTH}")
    if schemas and "namespaceSelector" not in json.dumps(schemas):
        words = "the Queue CRD is older than this Berth, and has no namespaceSelector"
        return Finding("warning", words, "kubectl apply -f manifests/crds")
    return Finding("ok", f"{' and '.join(_CRDS)} are served")


async def _check_topology(api: Api, installed: Installation) -> Finding:
    fleet, count = Fleet(installed.settings), 0
    faulty, unmapped, unreported = list[str](), list[str](), list[str]()
    async for page in pages(api.client, "/api/v1/nodes"):
        for source, fault in (decode(raw, NodeObject) for raw in page.items or ()):
            node = fleet.put_node(source, fault)
            if not (node and node.gpus):
                continue
            count += 1
            if node.fault:
                faulty.append(f"{node.name} ({node.fault})")
            elif node.gpus > 1 and not (node.topology or node.meshed or node.has_replicas):
                unmapped.append(node.name)
            elif installed.settings.sharing and names.REPORT not in source.metadata.annotations:
                unreported.append(node.name)
    cure = "see that the agent runs there: agent.nodeSelector and agent.runtimeClassName"
    troubles = {
        "have data that cannot be read": faulty,
        "have no known links, so they take no pod that requires NVLink": unmapped,
        "have no report from the agent, so they share no GPU": unreported,
    }
    found = [f"{len(n)} of {count} GPU nodes {w}: {some_of(n)}" for w, n in troubles.items() if n]
    if found:
        return Finding("failed" if faulty else "warning", "; ".join(found), cure)
    if not count:
        return Finding("warning", f"no node offers {names.GPU_RESOURCE}")
    return Finding("ok", f"all that Berth needs is known of the {count} GPU nodes")


async def _check_sharing(api: Api, installed: Installation) -> Finding:
    name = installed.settings.share_runtime_class
    if not installed.settings.sharing:
        return Finding("skipped", "it is switched off")
    if name and not await api.find(f"{_RUNTIME_CLASSES}/{quote(name, safe='')}"):
        words = f"there is no RuntimeClass {name}, so the API server refuses every sharer"
        return Finding("warning", words, 'set shareRuntimeClass and agent.runtimeClassName to ""')
    return Finding("ok", f"sharers get {f'the RuntimeClass {name}' if name else 'no RuntimeClass'}")


async def _check_replicas(api: Api, installed: Installation) -> Finding:
    deployment, lease = installed.deployment, installed.lease
    if not (deployment or lease):
        return Finding("skipped", "there is no chart, and no --follow-lease")
    said, ready, wanted = list[str](), 1, 1
    cure = f"kubectl describe pods -n {installed.namespace} -l app.kubernetes.io/name=berth"
    if deployment:
        ready, wanted = deployment["status"].get("readyReplicas", 0), deployment["spec"]["replicas"]
        said.append(f"{key_of(deployment)} has {ready} of {wanted} ready")
    if lease:
        leader = await renewer_of(api, lease)
        said.append(f"{leader or 'nobody'} renews the Lease {lease}")
        ready *= bool(leader)
    if ready < max(wanted, 1):
        return Finding("warning" if ready else "failed", ", and ".join(said), cure)
    return Finding("ok", ", and ".join(said))

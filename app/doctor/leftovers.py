"""Find what Berth has left on a cluster, and the write that removes each thing."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from app.dialects import names
from app.dialects.gpus.holder_pods import NO_SCHEDULER
from app.dialects.lending import status_patch
from app.dialects.workloads.detaching import reattach_patch
from app.doctor.api import Json, JsonApi, key_of
from app.doctor.installation import OURS, deployments, lease_path, renewer_of
from app.kube.client import pod_path
from app.registration import WEBHOOKS_PATH
from extender.model.colocation import BatchResources, LendingReason
from extender.model.pod import DEFAULT_SCHEDULER

_FINISHED = ("Succeeded", "Failed")


class Removal(NamedTuple):
    """One thing to remove, and the request that removes it."""

    what: str
    subject: str
    method: str
    path: str
    body: Json


@dataclass
class Leftovers:
    """What `berth release` would remove, and what it leaves."""

    still_installed: str = ""
    """Why Berth seems to be installed still, or "". If it is, only its gates are lifted."""
    removals: list[Removal] = field(default_factory=list)
    waiting_pods: list[str] = field(default_factory=list)
    """Pods that wait for a scheduler of Berth's."""
    holder_pods_in_use: list[str] = field(default_factory=list)
    """Holder pods whose GPUs are still shared."""


async def find_leftovers(api: JsonApi, schedulers: Collection[str]) -> Leftovers:
    """Search the cluster. A running pod is touched only to undo an eviction that was cut short."""
    own = set(schedulers) - {DEFAULT_SCHEDULER}
    leases = [each for name in sorted(own) for each in await _leases_named(api, name)]
    found = Leftovers(await _why_still_installed(api, leases))
    holder_pods, in_use = await _search_pods(api, own, found)
    if found.still_installed:
        return found
    for each in holder_pods:
        if key_of(each) in in_use:
            found.holder_pods_in_use.append(key_of(each))
        else:
            found.removals.append(_deletion("idle holder", _path_of(each), each))
    async for node in api.each("/api/v1/nodes"):
        found.removals += _marks_on_node(node)
    async for each in api.each(WEBHOOKS_PATH):
        found.removals += _webhook_of(each)
    for each in filter(_was_the_charts, leases):
        found.removals.append(_deletion("Lease", lease_path(key_of(each)), each))
    return found


async def _search_pods(
    api: JsonApi, schedulers: Collection[str], found: Leftovers
) -> tuple[list[Json], set[str]]:
    """Add what is left on pods to `found`. Return the holder pods, and the keys of those in use."""
    holder_pods, in_use = [], set[str]()
    async for pod in api.each("/api/v1/pods"):
        metadata, spec = pod["metadata"], pod["spec"]
        if not found.still_installed:
            found.removals += _detachment_of(pod)
        if pod["status"].get("phase") in _FINISHED:
            continue
        if spec["schedulerName"] == NO_SCHEDULER and names.HOLDER_POD in metadata.get("labels", {}):
            if "deletionTimestamp" not in metadata:
                holder_pods.append(pod)
        elif "nodeName" in spec:
            in_use.update(metadata.get("annotations", {}).get(names.HOLDER_PODS, "").split(","))
        else:
            if is_ours := spec["schedulerName"] in schedulers:
                found.waiting_pods.append(key_of(pod))
            found.removals += _gate_of(pod)
            if not found.still_installed:
                found.removals += _marks_on_pod(pod, is_ours=is_ours)
    return holder_pods, in_use


async def _leases_named(api: JsonApi, name: str) -> list[Json]:
    """Return the Leases of this name, except a node's, which may have any name."""
    selector = f"metadata.name={name},metadata.namespace!=kube-node-lease"
    return [
        e async for e in api.each("/apis/coordination.k8s.io/v1/leases", fieldSelector=selector)
    ]


def _was_the_charts(lease: Json) -> bool:
    """Say whether a Lease was given up by the chart's kube-scheduler, or is held by its pod.

    Others may use the same name.
    """
    spec = lease.get("spec", {})
    if holder := spec.get("holderIdentity"):
        return "berth" in holder and bool(re.fullmatch(r".*_[-0-9a-f]{36}", holder))
    return "berth" in key_of(lease) and spec.get("leaseDurationSeconds") == 1


async def _why_still_installed(api: JsonApi, leases: list[Json]) -> str:
    if installed := await deployments(api):
        return f"the Deployment {key_of(installed[0])} is still installed"
    async for pod in api.each("/api/v1/pods", **OURS):
        if names.MIRROR in pod["metadata"].get("annotations", {}):
            return f"the static pod {key_of(pod)} is still there"
    for lease in map(key_of, leases):
        if host := await renewer_of(api, lease):
            return f"{host} is renewing the Lease {lease}"
    return ""


def _detachment_of(pod: Json) -> Iterator[Removal]:
    if patch := reattach_patch(pod):
        yield _patch("detachment from its owner", _path_of(pod), pod, patch)


def _gate_of(pod: Json) -> Iterator[Removal]:
    gates = pod["spec"].get("schedulingGates", ())
    others = [each for each in gates if each["name"] != names.QUEUE_GATE]
    if len(others) < len(gates):
        yield _patch("gate", _path_of(pod), pod, {"spec": {"schedulingGates": others or None}})


def _webhook_of(configuration: Json) -> Iterator[Removal]:
    domains = {hook["name"].partition(".")[2] for hook in configuration.get("webhooks", ())}
    if domains == {"berth.dev"}:
        yield _deletion("webhook", f"{WEBHOOKS_PATH}/{key_of(configuration)}", configuration)


def _marks_on_pod(pod: Json, *, is_ours: bool) -> Iterator[Removal]:
    if names.WAKE in pod["metadata"].get("annotations", {}):
        patch = {"metadata": {"annotations": {names.WAKE: None}}}
        yield _patch("wake annotation", _path_of(pod), pod, patch)
    # The default scheduler keeps room for a nominated pod, whoever is to bind it.
    if is_ours and pod["status"].get("nominatedNodeName"):
        status = {"status": {"nominatedNodeName": None}}
        yield _patch("nomination", f"{_path_of(pod)}/status", pod, status)


def _marks_on_node(node: Json) -> Iterator[Removal]:
    """Yield what Berth wrote on a node. `berth.dev/gpu-topology` stays, as a person may have."""
    notes, path = node["metadata"].get("annotations", {}), f"/api/v1/nodes/{key_of(node)}"
    if names.TELEMETRY_LABELS in notes:
        labels = dict.fromkeys(filter(None, notes[names.TELEMETRY_LABELS].split(",")))
        metadata = {"labels": labels, "annotations": {names.TELEMETRY_LABELS: None}}
        yield _patch("telemetry labels", path, node, {"metadata": metadata})
    if names.AGENT_REPORT in notes:
        yield _patch(
            "agent's report", path, node, {"metadata": {"annotations": {names.AGENT_REPORT: None}}}
        )
    if names.LENDING in notes:
        nothing = status_patch(BatchResources(key_of(node), LendingReason.NONE, None))
        yield _patch("batch resources", f"{path}/status", node, nothing)


def _path_of(pod: Json) -> str:
    return pod_path(pod["metadata"]["namespace"], pod["metadata"]["name"])


def _patch(what: str, path: str, item: Json, patch: Json) -> Removal:
    metadata = patch.get("metadata", {}) | {"uid": item["metadata"]["uid"]}
    return Removal(what, key_of(item), "PATCH", path, patch | {"metadata": metadata})


def _deletion(what: str, path: str, item: Json) -> Removal:
    options = {"preconditions": {"uid": item["metadata"]["uid"]}}
    return Removal(what, key_of(item), "DELETE", path, options)

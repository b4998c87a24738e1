"""Manifests of made-up GPU nodes and pods, for the simulator, the lab and the tests."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from app.dialects import names
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import NodeObject
from app.dialects.decoding.times import timestamp
from app.dialects.decoding.values import Json
from app.dialects.gpus.fractions import asks_for_share
from app.dialects.gpus.mig import PRODUCT
from app.dialects.gpus.wiring import VISIBLE_DEVICES, env_from_annotation
from app.dialects.manifest_files import read_items
from app.dialects.queues import BERTH
from app.dialects.schedulers import tas
from extender.model.node import HOSTNAME

H100 = "NVIDIA-H100-80GB-HBM3"

_PLATFORM = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
_READY = ({"type": "Ready", "status": "True"},)


def topo_matrix(
    gpus: int, nvlink: Callable[[int, int], str | None] = lambda one, other: None
) -> str:
    """Write `nvidia-smi topo -m` for two sockets. `nvlink` gives a pair's cell if it is linked."""

    def socket(gpu: int) -> int:
        return gpu * 2 // gpus

    def cell(one: int, other: int) -> str:
        if one == other:
            return " X "
        return nvlink(one, other) or ("NODE" if socket(one) == socket(other) else "SYS")

    every = range(gpus)
    lines = [["", *(f"GPU{gpu}" for gpu in every), "CPU Affinity", "NUMA Affinity"]]
    for gpu in every:
        cpus = f"{socket(gpu) * 32}-{socket(gpu) * 32 + 31}"
        lines.append([f"GPU{gpu}", *(cell(gpu, other) for other in every), cpus, str(socket(gpu))])
    return "".join("\t".join(line) + "\n" for line in lines)


def bridged_pairs(gpus: int) -> str:
    return topo_matrix(gpus, lambda one, other: "NV12" if one // 2 == other // 2 else None)


def cube_mesh() -> str:
    """Write the matrix of two fully linked fours, each GPU also linked to its twin in the other."""

    def nvlink(one: int, other: int) -> str | None:
        return {1: "NV1", 2: "NV1", 3: "NV2", 4: "NV2"}.get(one ^ other)

    return topo_matrix(8, nvlink)


def node_manifest(
    name: str,
    gpus: int = 8,
    *,
    topology: str | None = None,
    product: str | None = None,
    cpu: str = "64",
    memory: str = "512Gi",
    labels: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
    others: dict[str, str] | None = None,
    **spec: object,
) -> Json:
    """Return a ready Node. `others` are further resources."""
    resources = {"cpu": cpu, "memory": memory, "pods": "110", **(others or {})}
    annotations = (annotations or {}) | ({} if topology is None else {names.GPU_TOPOLOGY: topology})
    if gpus:
        resources[names.GPU_RESOURCE] = str(gpus)
    product_label = {PRODUCT: product} if product else {}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {HOSTNAME: name, **product_label, **(labels or {})},
            "annotations": annotations,
        },
        "spec": spec,
        "status": {
            "capacity": resources,
            "allocatable": dict(resources),
            "conditions": _READY,
        },
    }


def queue_manifest(
    name: str, quota: float | None = None, limit: float | None = None, **spec: object
) -> Json:
    """Return a Queue.

    `quota` and `limit` are in GPUs. `quotas` and `limits` add other resources.

    A top-level Queue admits every namespace unless told otherwise.
    """
    if not (spec.get("parent") or "namespaceSelector" in spec):
        spec.setdefault("namespaces", ["*"])
    for field, gpus in (("quota", quota), ("limit", limit)):
        others = spec.pop(f"{field}s", {})
        own = {} if gpus is None else {names.GPU_RESOURCE: f"{gpus:g}"}
        if isinstance(others, dict) and own | others:
            spec[field] = own | others
    return {"apiVersion": BERTH, "kind": "Queue", "metadata": {"name": name}, "spec": spec}


def reservation_manifest(
    name: str, start: float, end: float, gpus: int = 0, **spec: object
) -> Json:
    """Return a Reservation between two Unix times."""
    spec |= {"start": timestamp(start), "end": timestamp(end)}
    spec |= {"resources": {names.GPU_RESOURCE: gpus}} if gpus else {}
    return {"apiVersion": BERTH, "kind": "Reservation", "metadata": {"name": name}, "spec": spec}


def policy_manifest(name: str, namespace: str = "default", **given: object) -> Json:
    """Return a TASPolicy.

    A keyword in lower case is a strategy, or just its rules. Others are fields of the spec.
    """
    strategies = {
        key: {"rules": each} if isinstance(each, list) else each
        for key, each in given.items()
        if key.islower()
    }
    spec = {key: each for key, each in given.items() if key not in strategies}
    return {
        "apiVersion": tas.API,
        "kind": "TASPolicy",
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec | {"strategies": strategies},
    }


def nodes_in(path: Path) -> list[Json]:
    """Return a snapshot's nodes, with kubelet's labels and less what ties them to their cluster."""
    nodes = []
    for kind, item in read_items(path):
        if kind == "Node":
            node = msgspec.to_builtins(salvage(item, NodeObject)[0])
            node["metadata"] = {
                key: node["metadata"].get(key, {}) for key in ("name", "labels", "annotations")
            }
            own = {HOSTNAME: node["metadata"]["name"], **_PLATFORM}
            node["metadata"]["labels"] = own | node["metadata"]["labels"]
            node["status"] = {key: value for key, value in node["status"].items() if value}
            node["status"]["conditions"] = _READY
            nodes.append({"apiVersion": "v1", "kind": "Node", **node})
    return nodes


def pod_manifest(
    name: str,
    gpus: int = 1,
    *,
    nvlink: str | None = None,
    gang: tuple[str, int] | None = None,
    cpu: str = "1",
    memory: str = "1Gi",
    annotations: dict[str, str] | None = None,
    labels: dict[str, str] | None = None,
    limits: dict[str, str] | None = None,
    wired: bool = True,
    **spec: object,
) -> Json:
    """Return a Pod of Berth's. A sharer that is `wired` needs no webhook."""
    annotations = dict(annotations or {})
    if nvlink:
        annotations[names.NVLINK] = nvlink
    if gang:
        annotations |= {names.GANG: gang[0], names.GANG_SIZE: str(gang[1])}
    limits = ({names.GPU_RESOURCE: str(gpus)} if gpus else {}) | (limits or {})
    resources = {"requests": {"cpu": cpu, "memory": memory, **limits}, "limits": limits}
    container: Json = {"name": "main", "image": "workload", "resources": resources}
    if wired and asks_for_share(annotations):
        container["env"] = [env_from_annotation(VISIBLE_DEVICES, names.VISIBLE)]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "default",
            "labels": labels or {},
            "annotations": annotations,
        },
        "spec": {
            "schedulerName": "berth",
            "containers": [container],
            **spec,
        },
    }

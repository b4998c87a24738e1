"""Model records with defaults, made from manifests as the informers make them."""

from msgspec.structs import replace

from app.dialects.lenient import convert
from app.dialects.nodes import read_node
from app.dialects.objects import NodeObject, PodObject, QueueObject
from app.dialects.pods import PodReader
from app.dialects.queues import BERTH, read_queue
from app.lab.builders import (
    H100,
    bridged_pairs,
    matrix,
    node_manifest,
    pod_manifest,
    queue_manifest,
)
from extender.model.topology import mask_of

HOST = "kubernetes.io/hostname"
SPREAD = {"berth.dev/placement": "spread"}


def a_node(name="node", gpus=8, **details):
    manifest = node_manifest(name, gpus, **details)
    manifest["metadata"]["uid"] = name
    return read_node(convert(manifest, NodeObject))


def pcie(name, gpus=4, **details):
    return a_node(name, gpus, topology=matrix(gpus), **details)


def paired(name, gpus=4, **details):
    return a_node(name, gpus, topology=bridged_pairs(gpus), **details)


def switched(name, **details):
    return a_node(name, 8, product=H100, **details)


def read_pod(manifest):
    return PodReader().read(convert(manifest, PodObject))


def a_pod(name="pod", gpus=1, *, on="", using=(), created="", port=0, **details):
    """The pod's UID is its name. `on` binds it, with `using` as its recorded devices."""
    manifest = pod_manifest(name, gpus, **details)
    pod = read_pod(with_port(manifest, port) if port else manifest)
    return replace(pod, uid=name, node=on, recorded_gpus=mask_of(using), created=created)


def a_gang(name, size, gpus=1, **details):
    return [a_pod(f"{name}-{number}", gpus, gang=(name, size), **details) for number in range(size)]


def a_queue(name, quota=None, limit=None, **spec):
    queue = read_queue(BERTH, convert(queue_manifest(name, quota, limit, **spec), QueueObject))
    assert not queue.fault
    return queue


def one_bridge():
    """Four GPUs, of which only the first two are linked."""
    return matrix(4, lambda one, other: "NV12" if {one, other} == {0, 1} else None)


def node_affinity(*, required=None, preferred=None):
    affinity = {}
    if required is not None:
        affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": required}
    if preferred is not None:
        affinity["preferredDuringSchedulingIgnoredDuringExecution"] = [
            {"weight": 100, "preference": preferred}
        ]
    return {"nodeAffinity": affinity}


def label_term(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def anti_affinity(level=HOST, **labels):
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": level}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def with_port(manifest, port=29500, **fields):
    manifest["spec"]["containers"][0]["ports"] = [
        {"containerPort": port, "hostPort": port, **fields}
    ]
    return manifest


def within(required=None, preferred=None):
    levels = {"berth.dev/topology-required": required, "berth.dev/topology-preferred": preferred}
    return {key: level for key, level in levels.items() if level}

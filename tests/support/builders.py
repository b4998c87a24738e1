"""Model records with defaults, made from manifests as the informers make them.

Equal manifests may give the same record, so change one only with `replace`, never in place.
"""

import json
import pickle
from functools import lru_cache

from msgspec.structs import replace

from app.dialects.core.nodes import read_node
from app.dialects.core.pods import PodReader
from app.dialects.core.storage import STORAGE_KINDS
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import NodeObject, PodObject, StatusObject
from app.dialects.gpus.wiring import gpu_env_for
from app.dialects.queues import BERTH, read_queue
from app.lab.builders import HOST, affinity_term, apart
from app.settings import Settings
from app.simulate.builders import (
    H100,
    bridged_pairs,
    node_manifest,
    pod_manifest,
    queue_manifest,
    topo_matrix,
)
from extender.model.gpu_links import mask_of
from extender.model.gpus import GpuShare
from extender.model.pod import HOLDER_POD_SHAPE, Pod, with_minimums_recorded
from extender.model.preemption import EvictionEffect, Recovery

DEFAULTS = Settings()
_READER = PodReader(DEFAULTS)
LOST = EvictionEffect(Recovery.LOST, "no controller replaces it")
SPREAD = {"berth.dev/placement": "spread"}


def a_node(name="node", gpus=8, **details):
    manifest = node_manifest(name, gpus, **details)
    manifest["metadata"]["uid"] = name
    return _node_from(pickle.dumps(manifest))


@lru_cache(maxsize=4096)
def _node_from(pickled):
    return read_node(convert(pickle.loads(pickled), NodeObject))


def pcie(name, gpus=4, **details):
    """A node whose GPUs have no NVLink."""
    return a_node(name, gpus, topology=topo_matrix(gpus), **details)


def paired(name, gpus=4, **details):
    """A node whose GPUs are joined in pairs by NVLink bridges."""
    return a_node(name, gpus, topology=bridged_pairs(gpus), **details)


def switched(name, **details):
    """A node whose eight GPUs are all joined by an NVSwitch."""
    return a_node(name, 8, product=H100, **details)


def with_nic(gpus, near):
    """A link matrix with a NIC that shares a PCIe switch with the GPUs in `near`."""
    header, *rows = (line.split("\t")[: gpus + 1] for line in topo_matrix(gpus).splitlines())
    cells = [[*row, "PIX" if gpu in near else "SYS"] for gpu, row in enumerate(rows)]
    return "\n".join(map("\t".join, [[*header, "NIC0"], *cells]))


def report(gpus, memory_mib=24576, *, dead=(), faulty=(), policy=None, pods=None, **more):
    """The agent's annotation. With a `policy` there are two zones, each of half the GPUs."""
    devices = [
        {
            "uuid": f"GPU-{n}",
            "memoryMiB": memory_mib,
            "offered": n not in dead,
            "zone": n * 2 // gpus,
        }
        | ({"fault": "it is hot"} if n in faulty else {})
        for n in range(gpus)
    ]
    pods = {
        key if "/" in key else f"default/{key}": each if isinstance(each, dict) else {"gpus": each}
        for key, each in (pods or {}).items()
    }
    body = {"version": 1, "gpus": devices, "pods": pods}
    if policy:
        pinned = {"cpu": [8, 8]} | ({"nvidia.com/gpu": [gpus // 2] * 2} if gpus else {})
        body["numa"] = {"cpus": [8, 8], "policy": policy, "allocatable": pinned}
    return {"berth.dev/devices": json.dumps(body | more)}


def node_with_agent(name="node", gpus=2, *, node=None, **reported):
    """A node that has an agent. `node` has the details of the Node itself."""
    return a_node(name, gpus, annotations=report(gpus, **reported), **(node or {}))


def share(amount, gpu_count=None):
    """The annotations that ask for a fraction of a GPU, or for its memory if `amount` is text."""
    asked = {"gpu-memory": amount} if isinstance(amount, str) else {"gpu-fraction": str(amount)}
    return asked | ({"gpu-fraction-num-devices": str(gpu_count)} if gpu_count else {})


def a_sharer(name, amount=0.5, gpu_count=None, *, annotations=(), **details):
    return a_pod(name, 0, annotations=share(amount, gpu_count) | dict(annotations), **details)


def a_sharer_in(namespace, name, amount=0.5, *, limited=False, **details):
    """A sharer as the API server stores it. If `limited`, it has the variables of the hook too."""
    manifest = pod_manifest(name, 0, annotations=share(amount), **details)
    manifest["metadata"] |= {"namespace": namespace, "uid": name}
    if limited:
        manifest["spec"]["containers"][0]["env"] = gpu_env_for(GpuShare())
    return replaceable(read_pod(manifest))


def a_holder_pod(name, node, since=0):
    return Pod(
        name, "kube-system", name, HOLDER_POD_SHAPE, node=node, is_holder_pod=True, since=since
    )


def bound_sharers(node, **by_holder_pod):
    """Return holder pods named by the keywords, and their sharers, bound to one GPU for each."""
    holder_pods = [a_holder_pod(name, node) for name in by_holder_pod]
    return holder_pods + [
        replace(pod, node=node, holder_pod_names=(name,), recorded_gpus=1 << index)
        for index, (name, pods) in enumerate(by_holder_pod.items())
        for pod in pods
    ]


def guaranteed_pod(cpu, gpus=0, name="pod", **details):
    """A pod of the Guaranteed QoS class, to which kubelet may give exclusive CPUs."""
    return a_pod(name, gpus, cpu=str(cpu), limits={"cpu": str(cpu), "memory": "1Gi"}, **details)


def read_pod(manifest, settings=DEFAULTS):
    if settings is DEFAULTS:
        return _pod_from(pickle.dumps(manifest))
    return PodReader(settings).read(convert(manifest, PodObject))


@lru_cache(maxsize=4096)
def _pod_from(pickled):
    return _READER.read(convert(pickle.loads(pickled), PodObject))


def a_pod(name="pod", gpus=1, *, on="", using=(), created=0, port=0, settings=DEFAULTS, **details):
    """A pod whose UID is its name. `on` binds it to a node, and `using` gives its GPUs."""
    manifest = pod_manifest(name, gpus, **details)
    pod = read_pod(with_port(manifest, port) if port else manifest, settings)
    pod = replace(pod, uid=name, node=on, recorded_gpus=mask_of(using), created=created)
    return replaceable(with_minimums_recorded(pod) if on else pod)


def replaceable(pod):
    """Return the pod as one that a controller replaces after an eviction."""
    return replace(pod, traits=replace(pod.traits, if_evicted=EvictionEffect(Recovery.REPLACED)))


def a_gang(name, size, gpus=1, **details):
    return [a_pod(f"{name}-{number}", gpus, gang=(name, size), **details) for number in range(size)]


def a_queue(name, quota=None, limit=None, **spec):
    queue = read_queue(BERTH, convert(queue_manifest(name, quota, limit, **spec), StatusObject))
    assert not queue.error
    return queue


def storage(*manifests):
    """Return the records of these storage objects."""
    kinds = {kind.name: kind for kind in STORAGE_KINDS}
    pairs = ((kinds[each["kind"]], each) for each in manifests)
    return [kind.read(convert(each, kind.decoded_as)) for kind, each in pairs]


def one_bridge():
    """A link matrix of four GPUs, of which only the first two are linked."""
    return topo_matrix(4, lambda one, other: "NV12" if {one, other} == {0, 1} else None)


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
    return apart(affinity_term(level, labels))


def with_port(manifest, port=29500, **fields):
    manifest["spec"]["containers"][0]["ports"] = [
        {"containerPort": port, "hostPort": port, **fields}
    ]
    return manifest


def within(required=None, preferred=None):
    """The annotations that keep a gang within one domain of a topology level."""
    levels = {"berth.dev/topology-required": required, "berth.dev/topology-preferred": preferred}
    return {key: level for key, level in levels.items() if level}


def zones_manifest(node, policy, *, gpus=(2, 2), cpus=(8, 8)):
    """A NodeResourceTopology with two GPUs and eight CPUs in each of two zones.

    `gpus` and `cpus` say how many are free.
    """

    def resource(name, size, free):
        return {
            "name": name,
            "capacity": str(size),
            "allocatable": str(size),
            "available": str(free),
        }

    zones = [
        {
            "name": f"node-{zone}",
            "type": "Node",
            "resources": [
                resource("cpu", 8, cpus[zone]),
                resource("nvidia.com/gpu", 2, gpus[zone]),
            ],
        }
        for zone in range(2)
    ]
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": node},
        "attributes": [{"name": "topologyManagerPolicy", "value": policy}],
        "zones": zones,
    }


SAMPLE_MATRIX = (
    "\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n"
    "GPU0\t X \tNV2\tNODE\tNODE\t0-15\t0\t\tN/A\n"
    "GPU1\tNV2\t X \tPIX\tNODE\t0-15\t0\t\tN/A\n"
    "GPU2\tNODE\tPIX\t X \tPXB\t0-15\t0\t\tN/A\n"
    "NIC0\tNODE\tNODE\tPXB\t X \t\t\t\n\nLegend:\n\n  X = Self\n"
)

"""A cluster of the size that KAI's issue 315 reports: many services, and a few GPU nodes."""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import msgspec

from app.dialects import names
from app.lab.bench.constraints import Constraint, csi_nodes
from app.lab.bench.features import POLICY_NAME, TEAMS
from app.lab.bench.fleet import mixed_fleet
from app.lab.bench.realistic_objects import (
    RealisticWorkload,
    realistic_node,
    realistic_storage,
    stamped,
    zone_of,
)
from app.lab.builders import ZONE, attachment_manifest, bound_claim
from app.lab.control_plane.api_client import Json
from app.simulate.builders import node_manifest

PODS_PER_NODE = 35

_NODES_PER_GPU_NODE, _LEAST_GPU_NODES = 25, 40
_DEVICES = ("0,1,2,3", "4,5", "6", "7")
"""Of the pods that fill a GPU node."""
_DAEMONS = ("network", "logs", "metrics")
_KINDS = {"ReplicaSet": 16, "StatefulSet": 2, "Job": 2}
_REPLICAS = (2, 3, 5, 10, 20, 50, 200)
_NAMESPACES = 200


class PopulationPod(NamedTuple):
    workload: RealisticWorkload
    name: str
    node: str
    devices: str = ""
    claim: str = ""


class Population:
    """The objects of the large cluster. With fewer pods, nodes and GPU pods stay the same.

    If it is `constrained`, a tenth of the pods have a volume, anti-affinity or spread, in equal
    parts, and the pods that are decided on have anti-affinity.
    """

    def __init__(self, nodes: int, pods: int, *, constrained: bool) -> None:
        self.is_constrained = constrained
        with_gpus = mixed_fleet(max(nodes // _NODES_PER_GPU_NODE, _LEAST_GPU_NODES))
        without = [
            node_manifest(f"cpu-{number}.pool-b.cluster.example", 0, cpu="96", memory="384Gi")
            for number in range(nodes - len(with_gpus))
        ]
        self.nodes = [realistic_node(node) for node in with_gpus + without]
        self.names = [node["metadata"]["name"] for node in self.nodes]
        self.gpus = 8 * len(with_gpus)
        # Two GPUs stay free, for the pod that `/filter` is asked about.
        self.gpu_pods = list(_gpu_pods(self.names[: len(with_gpus)]))[:-2]
        self.services = list(_services(self.names, pods - len(self.gpu_pods)))
        if constrained:
            self.services = list(_with_constraints(self.services, pods // 10))
        self._texts: dict[tuple[RealisticWorkload, bool], bytes] = {}

    def owners(self) -> list[Json]:
        workloads = dict.fromkeys(each.workload for each in self.gpu_pods + self.services)
        return [owner for workload in workloads for owner in workload.owners()]

    def storage(self) -> Iterator[Json]:
        """Yield each claim with its volume and its attachment, and the nodes' limits."""
        users = [each for each in self.services if each.claim]
        yield from map(realistic_storage, csi_nodes(self.names) if users else ())
        for workload, _, node, _, name in users:
            pair = bound_claim(name, (ZONE, zone_of(node)), namespace=workload.namespace)
            yield from map(realistic_storage, (*pair, attachment_manifest(name, node)))

    def new_workload(self, queue: str, name: str, gpus: int) -> RealisticWorkload:
        constraint = Constraint.ANTI_AFFINITY if self.is_constrained else Constraint.NONE
        return _gpu_workload(queue, name, gpus)._replace(constraint=constraint)

    def text_of(self, member: PopulationPod) -> bytes:
        """Return a pod's JSON. One without a node is pending."""
        key = (member.workload, bool(member.node))
        if key not in self._texts:
            self._texts[key] = msgspec.json.encode(member.workload.pod(bound=key[1]))
        return stamped(self._texts[key], *member[1:])


def _gpu_workload(queue: str, name: str, gpus: int) -> RealisticWorkload:
    labels = ((names.QUEUE, queue), (names.TAS_POLICY, POLICY_NAME))
    return RealisticWorkload("ReplicaSet", "default", name, 2000 * gpus, 16384 * gpus, gpus, labels)


def _gpu_pods(nodes: list[str]) -> Iterator[PopulationPod]:
    for number, node in enumerate(nodes):
        for place, devices in enumerate(_DEVICES):
            team = TEAMS[(number + place) % len(TEAMS)]
            workload = _gpu_workload(team, f"{team}-model-{place}", devices.count(",") + 1)
            yield PopulationPod(workload, f"{workload.name}-{number}", node, devices)


def _services(nodes: list[str], pods: int) -> Iterator[PopulationPod]:
    rng, number = random.Random(0), 0
    daemons = _DAEMONS if pods >= 2 * len(_DAEMONS) * len(nodes) else ()
    for name in daemons:
        workload = RealisticWorkload("DaemonSet", "kube-system", name, 100, 128)
        yield from (PopulationPod(workload, f"{name}-{at}", node) for at, node in enumerate(nodes))
    pods -= len(daemons) * len(nodes)
    while pods > 0:
        [kind] = rng.choices(list(_KINDS), list(_KINDS.values()))
        size = 10 * rng.randint(5, 100), 32 * rng.randint(2, 128)
        number += 1
        workload = RealisticWorkload(
            kind, f"product-{number % _NAMESPACES}", f"service-{number}", *size
        )
        for replica in range(min(rng.choice(_REPLICAS), pods)):
            pods -= 1
            yield PopulationPod(workload, f"{workload.name}-{replica}", nodes[pods % len(nodes)])


def _with_constraints(pods: list[PopulationPod], wanted: int) -> Iterator[PopulationPod]:
    """Give constraints to whole workloads, until so many pods have one."""
    given = Counter(dict.fromkeys(set(Constraint) - {Constraint.NONE}, 0))
    for workload, members in groupby(pods, attrgetter("workload")):
        if workload.kind == "DaemonSet" or given.total() >= wanted:
            yield from members
            continue
        constraint = min(sorted(given), key=given.__getitem__)
        changed = workload._replace(constraint=constraint)
        for each in members:
            given[constraint] += 1
            claim = each.name if constraint is Constraint.VOLUME else ""
            yield each._replace(workload=changed, claim=claim)

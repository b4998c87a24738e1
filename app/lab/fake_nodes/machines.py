"""A simulated node's hardware, and what its kubelet has handed out.

Like the device plugin beside it, this shares no code with Berth's predictions.
"""

import uuid
from contextlib import suppress
from dataclasses import dataclass

from app.agent import facts
from app.dialects import names
from app.dialects.core.requests import pod_requests, read_amounts
from app.dialects.decoding.objects import NodeObject, PodObject
from app.dialects.gpus.mig import gpus_are_partitioned
from app.dialects.gpus.topo_matrix import PCIE_SCORES, SCORE_PER_NVLINK, MatrixError, parse_matrix
from app.simulate.device_plugin import preferred_allocation
from extender.model.numa import TopologyManagerPolicy
from extender.model.resources import CPU, GPU, MILLI

DEAD = "lab.berth.dev/dead-gpus"
"""Read from a node, as are the next four: GPUs that the plugin no longer offers."""
FAULTY = "lab.berth.dev/faulty-gpus"
"""GPUs that it still offers, although the driver sees a fault."""
POLICY = "lab.berth.dev/topology-policy"
"""The Topology Manager's, with the pod as its scope. It turns the static CPU manager on too."""
TIES = "lab.berth.dev/ties"
"""`highest` makes kubelet list its devices backwards."""
AGENT = "lab.berth.dev/agent"
"""`off` stops the node's agent."""

_MAX_GPUS, _MAX_CORES = 4096, 4096


class AdmissionError(Exception):
    """A pod's rejection by kubelet, with the reason and the message for its status."""


@dataclass(slots=True)
class Assignment:
    """The GPUs and cores that kubelet gave one pod."""

    key: str
    gpus: tuple[int, ...]
    cpus: tuple[int, ...] = ()


class FakeMachine:
    """One node's hardware, and its kubelet's admission of pods."""

    def __init__(self, source: NodeObject, assignments: dict[str, Assignment]) -> None:
        """Read a node. `assignments` are by pod UID, and outlast changes to the node."""
        self.source, self.assignments = source, assignments
        annotations, status = source.metadata.annotations, source.status
        healthy = read_amounts(status.allocatable or status.capacity, [])
        installed = healthy | read_amounts(status.capacity, [])
        self.gpus = min(max(installed.get(GPU, 0), healthy.get(GPU, 0)), _MAX_GPUS)
        self.partitioned = gpus_are_partitioned(source.metadata.labels, installed)
        self.faulty = indices_in(annotations.get(FAULTY, ""))
        unnamed = set(range(healthy.get(GPU, 0), self.gpus))
        self.dead = indices_in(annotations[DEAD]) if DEAD in annotations else unnamed
        self.policy = next(
            (each for each in TopologyManagerPolicy if each == annotations.get(POLICY)), None
        )
        self.topology = None
        with suppress(MatrixError):
            topology = parse_matrix(annotations.get(names.GPU_TOPOLOGY, ""))
            self.topology = (
                topology if topology.gpus == self.gpus and not self.partitioned else None
            )
        self._gpu_zones = [self._zone_of(gpu) for gpu in range(self.gpus)]
        cores = min(installed.get(CPU, 0) // MILLI, _MAX_CORES)
        self._cpu_zones = [core * 2 // cores for core in range(cores)]

    def admit(self, pod: PodObject) -> Assignment:
        requests = pod_requests(pod, [])
        if pod.status.extended_resource_claim_status:
            requests = requests._replace(gpu_steps=())
        pinned = (dict(step.requests).get(CPU, 0) for step in requests.steps if step.keeps_running)
        cores = sum(pinned) // MILLI if self.policy else 0
        taken = {
            gpu for assignment in self.assignments.values() for gpu in assignment.gpus
        } | self.dead
        gpus = [gpu for gpu in range(self.gpus) if gpu not in taken]
        busy = {cpu for assignment in self.assignments.values() for cpu in assignment.cpus}
        cpus = [cpu for cpu in range(len(self._cpu_zones)) if cpu not in busy]
        if sum(requests.gpu_steps) > len(gpus):
            raise AdmissionError("UnexpectedAdmissionError", "not enough free GPUs")
        if self.policy not in (None, TopologyManagerPolicy.NONE):
            zones = self._hint(gpus, sum(requests.gpu_steps), cpus, cores)
            gpus = [gpu for gpu in gpus if self._gpu_zones[gpu] in zones]
            cpus = [cpu for cpu in cpus if self._cpu_zones[cpu] in zones]
        if self.source.metadata.annotations.get(TIES) == "highest":
            gpus.reverse()
        chosen: list[int] = []
        for count in requests.gpu_steps:
            chosen += preferred_allocation(
                self.topology, [g for g in gpus if g not in chosen], count
            )
        return Assignment(key_of(pod), tuple(sorted(chosen)), tuple(cpus[:cores]))

    def uuid_of(self, gpu: int) -> str:
        return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{gpu}.{self.source.metadata.name}')}"

    def agent_inputs(self) -> tuple[list[facts.DriverGpu], facts.PodResources, facts.HostInfo]:
        label = self.source.metadata.labels.get(f"{names.GPU_RESOURCE}.memory", "")
        memory_mib = int(label) if label.isdecimal() and len(label) < 8 else 0
        gpus = [
            facts.DriverGpu(
                self.uuid_of(gpu), memory_mib, "", facts.NEEDS_RESET if gpu in self.faulty else ""
            )
            for gpu in range(0 if self.partitioned else self.gpus)
        ]
        cores = range(len(self._cpu_zones))
        healthy = tuple(gpu for gpu in range(self.gpus) if gpu not in self.dead)
        offered = self._resources_of(Assignment("", healthy, tuple(cores) if self.policy else ()))
        pods = {
            assignment.key: self._resources_of(assignment)
            for assignment in self.assignments.values()
        }
        zones = {zone: {c for c in cores if self._cpu_zones[c] == zone} for zone in (0, 1)}
        manager = facts.TopologyManager(self.policy, per_pod=True)
        host_info = facts.HostInfo(zones, manager, self.source.status.node_info.boot_id)
        return gpus, facts.PodResources(offered, pods), host_info

    def _resources_of(self, assignment: Assignment) -> facts.AssignedResources:
        gpus = (gpu for gpu in assignment.gpus if gpu < self.gpus)
        devices = {self.uuid_of(gpu): (self._gpu_zones[gpu],) for gpu in gpus}
        return facts.AssignedResources({names.GPU_RESOURCE: dict(devices)}, set(assignment.cpus))

    def _zone_of(self, gpu: int) -> int:
        """Return a GPU's zone, of two: as the matrix has them, or else by halves of the GPUs."""
        if self.topology is None:
            return gpu * 2 // self.gpus
        return int(self.topology.pair_scores[0][gpu] % SCORE_PER_NVLINK == PCIE_SCORES["SYS"])

    def _hint(self, gpus: list[int], need: int, cpus: list[int], cores: int) -> tuple[int, ...]:
        resources = [(self._gpu_zones, gpus, need), (self._cpu_zones, cpus, cores)]
        wanted = [each for each in resources if each[2]]
        widths = {1 + (max(homes.count(0), homes.count(1)) < n) for homes, _, n in wanted}
        for zones in ((0,), (1,), (0, 1)):
            if all(sum(homes[each] in zones for each in free) >= n for homes, free, n in wanted):
                too_wide = self.policy is TopologyManagerPolicy.SINGLE and len(zones) > 1
                if self.policy is TopologyManagerPolicy.BEST_EFFORT or not (
                    too_wide or widths - {len(zones)}
                ):
                    return zones
        raise AdmissionError("TopologyAffinityError", "the resources cannot be aligned")


def key_of(pod: PodObject) -> str:
    return f"{pod.metadata.namespace}/{pod.metadata.name}"


def indices_in(text: str) -> set[int]:
    return {int(each) for each in text.split(",") if each.strip().isdecimal()}

"""The work of each case, in terms that belong to no scheduler."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec

from app.dialects import names
from app.dialects.decoding.times import timestamp
from app.lab.bench.features import CLAIMANT, TEAMS
from app.lab.bench.fleet import GPUS_PER_NODE, mixed_fleet
from app.lab.bench.population import PODS_PER_NODE, Population, PopulationPod
from app.lab.bench.race.choices import RaceCase
from app.lab.bench.realistic_objects import identity, uid_of
from app.lab.bench.reclaims import CASES, ReclaimCase
from app.lab.control_plane.api_client import Json
from app.simulate.builders import pod_manifest
from extender.model.node import HOSTNAME

_DEPLOYMENT_GPUS = 4


class Job(NamedTuple):
    """A pod by itself, or the members of a gang."""

    queue: str
    pods: list[Json]


class Trial(NamedTuple):
    """One row of the results. Its jobs are made anew for each run."""

    title: str
    submitted: Callable[[], list[Job]]
    running: Callable[[], list[Job]] = list


class Fleet:
    """Nodes with GPUs and nothing else, for the backlog, the gang and the large reclaim."""

    def __init__(self, nodes: int, backlog: int, gang: int) -> None:
        self.nodes = mixed_fleet(nodes)
        self._names = [node["metadata"]["name"] for node in self.nodes]
        for name, node in zip(self._names, self.nodes, strict=True):
            node["metadata"] |= identity(name, uid_of(name))
        self._backlog, self._gang = backlog, gang

    def trials(self, case: RaceCase) -> list[Trial]:
        where = f"{len(self.nodes):,} nodes"
        if case is RaceCase.BACKLOG:
            return [Trial(f"Backlog of {self._backlog:,}, {where}", self._single_pods)]
        if case is RaceCase.GANG:
            return [Trial(f"Gang of {self._gang:,}, {where}", partial(_gang, self._gang))]
        half = partial(_gang, len(self.nodes) // 2)
        return [Trial(f"Reclaim of half of {where}", half, lambda: list(self._on_every_gpu()))]

    def _single_pods(self) -> list[Job]:
        return [Job(CLAIMANT, [pod_manifest(f"pod-{n}")]) for n in range(self._backlog)]

    def _on_every_gpu(self) -> Iterator[Job]:
        """Yield pods that began a second apart, node by node, as after a scheduler that packs."""
        count = GPUS_PER_NODE * len(self._names)
        first_at = time.time() - count - 3600
        for number in range(count):
            node, gpu = divmod(number, GPUS_PER_NODE)
            pod = pod_manifest(
                f"small-{number}", annotations={names.GPUS: str(gpu)}, nodeName=self._names[node]
            )
            began = pod["metadata"]["creationTimestamp"] = timestamp(first_at + number)
            pod["status"] = {"phase": "Running", "startTime": began, "qosClass": "Burstable"}
            yield Job(TEAMS[0], [pod])


class LargeCluster:
    """The GPU pods of the large cluster, and the Deployments that arrive among them."""

    def __init__(self, nodes: int) -> None:
        # The lab has the services already.
        self._population = Population(nodes, 0, constrained=False)
        self.nodes = self._population.nodes
        self._workload = self._population.new_workload(CLAIMANT, "new", _DEPLOYMENT_GPUS)

    def trials(self, case: RaceCase) -> list[Trial]:
        where = f"{len(self.nodes) * PODS_PER_NODE:,} pods"
        return [
            Trial(
                f"{each.fit} fit, {each.reclaim} reclaim, among {where}",
                partial(self._replicas, each),
                partial(self._gpu_pods, each),
            )
            for each in CASES
        ]

    def config_maps(self) -> list[Json]:
        """Return the ConfigMaps that the GPU pods mount. KAI places no pod that lacks one."""
        workloads = {self._workload, *(each.workload for each in self._population.gpu_pods)}
        head = {"apiVersion": "v1", "kind": "ConfigMap"}
        return [head | {"metadata": {"name": each.name}} for each in workloads]

    def _replicas(self, case: ReclaimCase) -> list[Job]:
        members = (PopulationPod(self._workload, f"new-{n}", "") for n in range(sum(case)))
        jobs = list(map(self._job, members))
        for job in jobs:
            del job.pods[0]["metadata"]["ownerReferences"]
        return jobs

    def _gpu_pods(self, case: ReclaimCase) -> list[Job]:
        """Leave out one pod for each replica that is to fit."""
        pods = self._population.gpu_pods
        ended = [each for each in pods if each.workload.gpus == _DEPLOYMENT_GPUS][: case.fit]
        return [self._job(each) for each in pods if each not in ended]

    def _job(self, member: PopulationPod) -> Job:
        pod = msgspec.json.decode(self._population.text_of(member))
        labels = pod["metadata"]["labels"]
        del labels[names.TAS_POLICY]
        return Job(labels.pop(names.QUEUE), [pod])


def first_job(node: Json) -> Job:
    """Return a pod without GPUs, for one node. A scheduler that binds it has seen that node."""
    selector = {HOSTNAME: node["metadata"]["name"]}
    return Job(CLAIMANT, [pod_manifest("first", 0, nodeSelector=selector)])


def _gang(size: int) -> list[Job]:
    return [Job(CLAIMANT, [pod_manifest(f"member-{n}", GPUS_PER_NODE) for n in range(size)])]

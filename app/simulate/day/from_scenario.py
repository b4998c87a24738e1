"""Turn a scenario's nodes and workloads into a day's script, as one scheduler would read them."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import count

import numpy as np
from msgspec.structs import replace

from app.dialects import names
from app.dialects.core.pods import PodReader
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import REQUIRED_TERMS, NodeObject, PodObject
from app.dialects.decoding.quantity import parse_quantity
from app.dialects.decoding.values import Json
from app.dialects.node_assembler import NodeAssembler
from app.dialects.schedulers import koordinator
from app.errors import UserError
from app.settings import Settings
from app.settings.core_config import RACK_LABELS
from app.simulate.builders import bridged_pairs, node_manifest, pod_manifest, topo_matrix
from app.simulate.day.configuration import Configuration
from app.simulate.day.scenario import (
    JobKind,
    NodeGroup,
    Scenario,
    ScenarioDataset,
    ScenarioWorkload,
)
from app.simulate.day.script import Script, SimulatedJob, arrivals, as_job, load_step, run_time
from extender.model.pod import Pod
from extender.model.preemption import EvictionEffect, Recovery
from extender.model.resources import BATCH_CPU, BATCH_MEMORY

_SCALE_SECONDS = 900
"""How often inference is scaled."""
_MAX_PODS = 1_000_000
_WORKLOAD_LABEL = "workload"


def add_nodes(script: Script, scenario: Scenario, settings: Settings) -> None:
    assembler, numbers = NodeAssembler(settings, assume_agent=True), count()
    taken = {node.name for node in script.nodes}
    for group in scenario.nodes:
        for name in (f"{group.name}-{number}" for number in range(group.count)):
            if name in taken:
                raise UserError(f"the scenario's node {name} has the name of another")
            taken.add(name)
            rack = {RACK_LABELS[0]: f"rack-{next(numbers) // scenario.nodes_per_rack}"}
            manifest = node_manifest(
                name,
                group.gpus,
                topology=_topology(group),
                cpu=str(group.cpu),
                memory=str(group.memory),
                labels=rack | group.labels,
            )
            script.nodes += filter(None, [assembler.put_node(convert(manifest, NodeObject), "")])
    for dataset in scenario.datasets:
        _store(script, dataset)


def add_workloads(script: Script, scenario: Scenario, setup: Configuration) -> None:
    rates = (each.per_day * each.tasks * max(each.members) for each in scenario.workloads)
    if sum(rates) * scenario.hours / 24 > _MAX_PODS:
        raise UserError(f"the scenario's jobs would have more than {_MAX_PODS:,} pods")
    partitions = {each.name: each.partitions for each in scenario.datasets}
    for workload in scenario.workloads:
        source = _Source(script, workload, setup, partitions.get(workload.data, 0))
        script.jobs += source.replicas() if workload.kind.is_service else source.jobs()


def _topology(group: NodeGroup) -> str | None:
    if group.links == "switch" and group.gpus:
        return topo_matrix(group.gpus, lambda one, other: "NV18")
    return (
        (bridged_pairs if group.links == "pairs" else topo_matrix)(group.gpus)
        if group.gpus
        else None
    )


def _store(script: Script, dataset: ScenarioDataset) -> None:
    wanted, nodes = dataset.node_selector.items(), script.nodes
    rows = [row for row, node in enumerate(nodes) if wanted <= node.labels.items()]
    if len(rows) < dataset.copies:
        cause = f"has {dataset.copies} copies, but its nodeSelector selects {len(rows)} node(s)"
        raise UserError(f"the scenario's dataset {dataset.name} {cause}")
    rng = script.rng("dataset", dataset.name)
    for partition in range(dataset.partitions):
        for row in rng.choice(rows, dataset.copies, replace=False).tolist():
            local_data = (*nodes[row].local_data, f"{dataset.name}/{partition}")
            nodes[row] = replace(nodes[row], local_data=local_data)


def _rules_between_pods(workload: ScenarioWorkload) -> Json:
    """Return the fields of a pod's spec that keep a workload's pods apart."""
    spec: Json = {}
    own = {"labelSelector": {"matchLabels": {_WORKLOAD_LABEL: workload.name}}}
    if level := workload.anti_affinity:
        spec["affinity"] = {"podAntiAffinity": {REQUIRED_TERMS: [own | {"topologyKey": level}]}}
    if level := workload.spread:
        spec["topologySpreadConstraints"] = [own | {"topologyKey": level, "maxSkew": 1}]
    return spec


class _Source:
    def __init__(
        self, script: Script, workload: ScenarioWorkload, setup: Configuration, partitions: int
    ) -> None:
        self._script, self._workload, self._setup = script, workload, setup
        self._partitions, self._numbers = partitions, count()
        self._rng = script.rng("workload", workload.name)
        self._reader = PodReader(setup.settings)
        self._template = cache(self._read)

    def replicas(self) -> Iterator[SimulatedJob]:
        own, script = self._workload, self._script
        load_curve = script.add_load_curve(own.name, own.peak_hour, own.low, own.high)
        if own.kind is JobKind.WEB:
            yield from (self._job(load_curve=load_curve) for _ in range(own.replicas))
            return
        times = range(0, script.seconds, _SCALE_SECONDS)
        wanted = np.ceil(
            script.load_curves[load_curve][[load_step(at) for at in times]] * own.replicas
        )
        for replica in range(own.replicas):
            edges = np.flatnonzero(np.diff(wanted > replica, prepend=False, append=False))
            for first, last in (edges * _SCALE_SECONDS).reshape(-1, 2).tolist():
                yield self._job(arrives=first, leaves=last)

    def jobs(self) -> Iterator[SimulatedJob]:
        own, rng = self._workload, self._rng
        for at in arrivals(rng, self._script.seconds, own.per_day, own.peak_hour):
            for _ in range(own.tasks):
                yield self._job(int(rng.choice(own.members)), at, run_time(rng, own.minutes))

    def _job(
        self,
        members: int = 1,
        arrives: int = 0,
        seconds: float = math.inf,
        leaves: float = math.inf,
        load_curve: int = 0,
    ) -> SimulatedJob:
        own, name = self._workload, f"{self._workload.name}-{next(self._numbers)}"
        data = f"{own.data}/{self._rng.integers(self._partitions)}" if own.data else ""
        pods = as_job(name, [self._template(members, data)] * members)
        checkpoint = (own.checkpoint_minutes or math.inf) * 60
        return SimulatedJob(
            name, own.name, own.kind, pods, arrives, seconds, leaves, checkpoint, load_curve
        )

    def _read(self, members: int, data: str) -> Pod:
        own = self._workload
        annotations = own.annotations | ({names.DATA: data} if data else {})
        annotations |= {"gpu-fraction": f"{own.gpus:f}"} if 0 < own.gpus < 1 else {}
        labels = {_WORKLOAD_LABEL: own.name} | ({names.QUEUE: own.queue} if own.queue else {})
        cpu, memory, limits = str(own.cpu), str(own.memory), {}
        if own.kind is JobKind.BATCH and self._setup.lends:
            limits = {BATCH_CPU: str(parse_quantity(cpu, milli=True)), BATCH_MEMORY: memory}
            labels[koordinator.QOS], cpu, memory = koordinator.BEST_EFFORT, "0", "0"
        manifest = pod_manifest(
            own.name,
            int(own.gpus),
            gang=(own.name, members) if members > 1 else None,
            cpu=cpu,
            memory=memory,
            annotations=annotations,
            labels=labels,
            limits=limits,
            priority=own.priority,
            nodeSelector=own.node_selector,
            schedulerName=self._setup.settings.scheduler_names[0],
        )
        manifest["spec"] |= _rules_between_pods(own)
        pod = self._reader.read(convert(manifest, PodObject))
        if problem := pod.error or self._why_it_cannot_run(pod):
            raise UserError(f"the scenario's workload {own.name}: {problem}")
        # A service is a Deployment, and any other workload a Job. Neither has agreed to moves.
        traits = replace(pod.traits, if_evicted=EvictionEffect(Recovery.REPLACED))
        if own.kind.is_service:
            moves = {"movable": True, "min_ready_peers": 1}
            traits = replace(traits, long_running=True, rollout=own.name, **moves)
        return replace(pod, traits=traits, ready=own.kind.is_service)

    def _why_it_cannot_run(self, pod: Pod) -> str:
        own, script = self._workload, self._script
        if own.queue and own.queue not in script.queues:
            return f"there is no Queue {own.queue}"
        needs = {
            "cpu": parse_quantity(own.cpu, milli=True),
            "memory": parse_quantity(own.memory),
            "gpu": math.ceil(own.gpus),
        }
        nodes = [node for node in script.nodes if pod.shape.constraints.selects(node)]
        for level in filter(None, (own.anti_affinity, own.spread)):
            if nodes and not any(level in node.labels for node in nodes):
                return f"none of its nodes has the label {level}"
        if any(all(n.allocatable.get(k, 0) >= need for k, need in needs.items()) for n in nodes):
            return ""
        if not nodes:
            return "its nodeSelector selects no node"
        most = (f"{max(n.allocatable.get(key, 0) for n in nodes):,}" for key in needs)
        sizes = "the most are {} millicores, {} bytes and {} GPUs".format(*most)
        return f"no node is large enough for it; {sizes}"

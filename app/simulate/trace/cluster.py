"""The cluster on which a trace is replayed: made-up nodes, or those of a snapshot."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import NodeObject
from app.dialects.node_assembler import NodeAssembler
from app.errors import UserError
from app.simulate.builders import node_manifest
from app.simulate.day.configuration import Configuration
from app.simulate.day.from_snapshot import add_snapshot
from app.simulate.day.scenario import Scenario
from app.simulate.day.script import Script, SimulatedJob
from app.simulate.trace.jobs import TraceJob
from app.snapshot.format import Snapshot
from extender.diagnosis.messages.words import counted
from extender.model.queue import DEFAULT_QUEUE, Queue
from extender.model.text import listed


@dataclass
class TraceCluster:
    """The nodes, Queues and running jobs with which a replay begins."""

    script: Script
    """Its jobs are those of a snapshot that run, with whole GPUs or none."""
    setup: Configuration

    @cached_property
    def tolerated(self) -> list[str]:
        """The keys of the taints that a trace's jobs tolerate: all but those of a node's state."""
        keys = {taint.key for node in self.script.nodes for taint in node.taints}
        return sorted(key for key in keys if not key.startswith("node.kubernetes.io/"))

    @cached_property
    def gpus_by_node(self) -> dict[str, int]:
        """The GPUs of the nodes that a trace's jobs may use."""
        return {
            node.name: node.gpus
            for node in self.script.nodes
            if node.gpus
            and not node.cordoned
            and all(taint.key in self.tolerated for taint in node.taints)
        }

    @cached_property
    def node_size(self) -> int:
        return max(self.gpus_by_node.values(), default=0)

    def pods_of(self, job: TraceJob) -> tuple[int, int]:
        """Return the number of a job's pods, and the GPUs of each."""
        return -(-job.gpus // self.node_size), min(job.gpus, self.node_size)


def build_cluster(
    scenario: Scenario,
    setup: Configuration,
    snapshot: Snapshot | None,
    nodes: int,
    gpus_per_node: int,
    jobs: Sequence[TraceJob],
) -> TraceCluster:
    script = Script(scenario.seed, 0 if snapshot is None else 60)
    if snapshot:
        add_snapshot(script, snapshot, scenario, setup, has_arrivals=False)
        _keep_running_jobs(script)
    script.queues |= setup.queues
    assembler, taken = NodeAssembler(setup.settings), {node.name for node in script.nodes}
    for name in (f"n{number}" for number in range(nodes)):
        if name in taken:
            raise UserError(f"--nodes would add a node {name}, which the snapshot has")
        manifest = node_manifest(name, gpus_per_node, others={"pods": str(gpus_per_node + 110)})
        script.nodes += filter(None, [assembler.put_node(convert(manifest, NodeObject), "")])
    _add_missing_queues(script, jobs)
    _check_sizes(cluster := TraceCluster(script, setup), jobs)
    return cluster


def _keep_running_jobs(script: Script) -> None:
    def runs(job: SimulatedJob) -> bool:
        return all(pod.node for pod in job.pods)

    if others := sum(not runs(job) for job in script.jobs):
        why = "that wait, share a GPU or are batch work"
        script.notes.append(f"Left out: {counted(others, 'job')} of the snapshot {why}.")
    script.jobs = list(filter(runs, script.jobs))


def _add_missing_queues(script: Script, jobs: Sequence[TraceJob]) -> None:
    named = {job.queue for job in jobs} - {"", DEFAULT_QUEUE}
    if named and not script.queues:
        script.notes.append("Where no Queues are given, a job's queue only groups its figures.")
    elif missing := sorted(named - script.queues.keys()):
        script.queues |= {name: Queue(name) for name in missing}
        script.notes.append(f"No Queue is given for {listed(missing)}, so each has no quota.")


def _check_sizes(cluster: TraceCluster, jobs: Sequence[TraceJob]) -> None:
    if not cluster.gpus_by_node:
        raise UserError("the snapshot has no usable node with GPUs; add some with --nodes")
    largest, size = max(jobs, key=lambda job: job.gpus), cluster.node_size
    needed, have = cluster.pods_of(largest)[0], list(cluster.gpus_by_node.values()).count(size)
    if needed > have:
        cause = f"its {largest.gpus:,} GPUs take {needed:,} nodes of {size}, and there are {have:,}"
        raise UserError(f"the job {largest.name[:40]!r} could never start: {cause}")

"""Play the cases of `kai-cases.json`, which come from KAI Scheduler's tests, on a fake cluster.

The file's `format` key describes it. Each case becomes KAI's own kinds of object, which Berth reads
as it reads a snapshot. KAI runs one action at a time and Berth all of them, so evictions are off
for a case about allocation, and stale gangs stay unless the case is about them or a whole cycle.
"""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from app.dialects.decoding.times import timestamp
from app.dialects.queues import KAI
from app.dialects.schedulers import kai
from app.runtime.runtime import Runtime
from app.simulate.builders import node_manifest, pod_manifest
from app.snapshot.format import Snapshot
from app.snapshot.load import SnapshotLoader
from extender.model.pod import PodPhase, with_minimums_recorded
from extender.state.config import EvictionMode
from tests.support.builders import DEFAULTS, HOST, label_term, node_affinity
from tests.support.fake_cluster import START, FakeCluster
from tests.support.workloads import an_object, reference_to

FILE = Path(__file__).parents[3] / "shared/data/kai-cases.json"

_MIB_PER_UNIT = 160
_RUNNING = ("Running", "Binding", "Pipelined")
_SECONDS_TO_GO = {"Releasing": 4, "StuckInReleasing": -600}


class Outcome(NamedTuple):
    """What a case comes to. Tasks that are alike count the same, as do nodes that are."""

    running: Counter
    """By job, subgroup and task priority."""
    evictions: int
    layout: object
    """For a case about the choice of nodes: how far each job spreads, and how full nodes are."""


def read_cases():
    """Return KAI's cases, and those written for Berth."""
    document = json.loads(FILE.read_text())
    return document["cases"], document["own"]


def expected_outcome(case):
    stated = [each for each in _tasks(case) if "expect" in each[2]]
    nodes = {name: task.get("expectNode") for name, _, task in stated if task["expect"] in _RUNNING}
    evictions = sum(
        task["expect"] != "Running" or task.get("expectNode", task["node"]) != task["node"]
        for _, _, task in stated
        if task["state"] == "Running"
    )
    return _outcome(case, nodes, evictions)


def played_outcome(case):
    cluster, stated = play(case), {name for name, _, task in _tasks(case) if "expect" in task}
    active = (uid for uid in cluster.running() if cluster.pods[uid].phase is PodPhase.ACTIVE)
    nodes = {uid.rstrip("'"): cluster.pods[uid].node for uid in active}
    evictions = sum(each.pod.uid.rstrip("'") in stated for each in cluster.log)
    return _outcome(case, {name: nodes[name] for name in stated & nodes.keys()}, evictions)


def play(case):
    """Run a case past a gang's grace and a first pause after evictions, and short of starvation."""
    cluster = _KaiCluster(case)
    if case["action"] == "stale":
        stale_for = min(max(job.get("staleFor", 0) for job in case["jobs"]), 4000)
        return cluster.run(1).run(int(stale_for), step=max(int(stale_for), 1)).run(1)
    if cluster.stuck or any("preemptionDelay" in job for job in case["jobs"]):
        return cluster.run(8).run(15, step=5)
    return cluster.run(10).run(60, step=30).run(6).run(120, step=40)


class _KaiCluster(FakeCluster):
    """A fake cluster in the state with which a case begins."""

    def __init__(self, case):
        self._action, self.stuck = case["action"], set()
        config = {} if self._action in ("stale", "cycle") else {"gang_grace_seconds": 1e9}
        if self._action == "allocate":
            config["evictions"] = EvictionMode.DISABLED
        super().__init__(**config)
        runtime = Runtime(DEFAULTS)
        SnapshotLoader(runtime, Snapshot(FILE, list(_objects(case))))
        read = runtime.scheduler
        assert not any(pod.error for pod in read.pods.by_uid.values())
        self.add(*read.nodes.by_name.values(), *read.queues.by_name.values())
        pods = read.pods.by_uid.values()
        self.add(*(with_minimums_recorded(pod) if pod.node else pod for pod in pods))
        for name, job, task in _tasks(case):
            if task["state"] == "StuckInReleasing" or job.get("lingers"):
                self.stuck |= {name} if task["state"] in _SECONDS_TO_GO else set()
            elif task["state"] == "Releasing" and self._action == "cycle":
                self.replace_pod(self.pods[name])

    def delete(self, *uids):
        super().delete(*(uid for uid in uids if uid not in self.stuck))

    def replace_pod(self, pod):
        """Leave a stale gang evicted, as KAI's tests do."""
        if self._action != "stale":
            super().replace_pod(pod)


def _tasks(case):
    return [
        (f"{job['name']}-{number}", job, task)
        for job in case["jobs"]
        for number, task in enumerate(job["tasks"])
    ]


def _outcome(case, nodes, evictions):
    placed = [each for each in _tasks(case) if each[0] in nodes]
    roles = Counter(
        (job["name"], task.get("group"), task.get("priority")) for _, job, task in placed
    )
    if not case.get("aboutNodes"):
        return Outcome(roles, evictions, None)
    by_name = {node["name"]: node for node in case["nodes"]}
    levels = {level for each in case.get("topologies", {}).values() for level in each}
    domains, gpus = defaultdict(set), Counter()
    for name, job, task in placed:
        if "expectNode" in task and (node := by_name.get(nodes[name])):
            gpus[node["name"]] += task.get("gpus", job["gpus"]) or 0.001
            labels = node.get("labels", {}) | {HOST: node["name"]}
            for level in levels | {HOST}:
                for subgroup in (None, task.get("group")):
                    domains[job["name"], subgroup, level].add(labels.get(level))
    sizes = {
        name: [node[key] for key in ("gpus", "cpu", "memory")] for name, node in by_name.items()
    }
    fill = sorted((sizes[name], round(used, 3)) for name, used in gpus.items())
    return Outcome(roles, evictions, ({key: len(each) for key, each in domains.items()}, fill))


def _objects(case):
    for node in case["nodes"]:
        yield "Node", _node(node)
    if not case["nodes"]:
        yield "Node", node_manifest("a snapshot needs one", 0, unschedulable=True)
    for age, queue in enumerate(case["queues"]):
        yield "Queue", _queue(queue, timestamp(1000 + age))
    for name, labels in case.get("topologies", {}).items():
        spec = {"levels": [{"nodeLabel": label} for label in labels]}
        yield "Topology", an_object("kai.scheduler/v1alpha1", "Topology", name, spec)
    for job in case["jobs"]:
        yield "Job", _job(job)
        yield "Podgroup", _pod_group(job)
    for name, job, task in _tasks(case):
        yield "Pod", _pod(case, name, job, task)


def _node(node):
    labels = node.get("labels", {}) | {
        "nvidia.com/gpu.memory": str(node["gpuMemory"] * _MIB_PER_UNIT)
    }
    if strategy := node.get("migStrategy"):
        labels["nvidia.com/mig.strategy"] = strategy
    return node_manifest(
        node["name"],
        node["gpus"],
        product="NVIDIA-A100-SXM4-40GB-MIG-7g.40gb" if strategy == "single" else None,
        cpu=str(node["cpu"]),
        memory=str(node["memory"]),
        labels=labels,
        others=_as_text(node.get("mig", {})),
    )


def _queue(queue, created):
    spec = {"parentQueue": queue.get("parent", ""), "resources": {}}
    for resource in ("gpu", "cpu", "memory"):
        quota, limit, weight = queue.get(resource, (-1, -1, 1))
        spec["resources"][resource] = {"quota": quota, "limit": limit, "overQuotaWeight": weight}
    spec |= _given(queue, priority="priority") | _seconds(
        queue, reclaimMinRuntime="reclaimMinRuntime"
    )
    return an_object(KAI, "Queue", queue["name"], spec, creationTimestamp=created)


def _job(job):
    """Return an owner that is known to replace its pods, as Berth moves no others."""
    spec = dict.fromkeys(("parallelism", "completions"), len(job["tasks"]))
    return an_object("batch/v1", "Job", job["name"], spec, uid=job["name"])


def _pod_group(job):
    groups = [(job["gang"], None)]
    for group, _ in groups:
        groups += [(child, group.get("name")) for child in group.get("groups", ())]
    spec, *subgroups = (_group(*each) for each in groups)
    spec |= {"queue": job["queue"]} | ({"subGroups": subgroups} if subgroups else {})
    if "preemptible" in job:
        spec["preemptibility"] = "preemptible" if job["preemptible"] else "non-preemptible"
    spec |= _seconds(job, preemptionDelay="preemptionDelay", stalenessGracePeriod="grace")
    return an_object("scheduling.run.ai/v2alpha2", "PodGroup", job["name"], spec, uid=job["name"])


def _group(group, parent):
    spec = _given(group, name="name", minMember="min", minSubGroup="minSub")
    if topology := group.get("topology"):
        spec["topologyConstraint"] = _given(
            topology,
            topology="name",
            requiredTopologyLevel="required",
            preferredTopologyLevel="preferred",
        )
    return spec | ({"parent": parent} if parent else {})


def _pod(case, name, job, task):
    gpus, annotations = _gpus(job, task)
    annotations[kai.GROUP_NAME] = job["name"]
    if case.get("spread"):
        annotations["berth.dev/placement"] = "spread"
    labels = _given(task, **{"kai.scheduler/subgroup-name": "group", kai.TASK_PRIORITY: "priority"})
    spec = {"priority": job["priority"], "cpu": str(job["cpu"]), "memory": str(job["memory"])}
    if "onlyOn" in task:
        spec["affinity"] = node_affinity(required=[label_term(HOST, "In", *task["onlyOn"])])
    pod = pod_manifest(
        name,
        gpus,
        annotations=annotations,
        labels=_as_text(labels),
        limits=_as_text(task.get("mig", {})),
        **spec,
    )
    pod["metadata"] |= {"uid": name, "ownerReferences": reference_to(_job(job))}
    pod["metadata"]["creationTimestamp"] = timestamp(START - job["age"])
    state, pod["status"] = task["state"], {"phase": "Pending"}
    if "node" in task and state != "Pipelined":
        # KAI takes the youngest job first. Jobs keep that order, but have run about equally long.
        has_min_runtime = any("reclaimMinRuntime" in queue for queue in case["queues"])
        ran = 60 if has_min_runtime else job.get("ran", 3600 + job["age"] // 60)
        pod["spec"]["nodeName"] = task["node"]
        pod["status"] = {"phase": "Running", "startTime": timestamp(START - ran)}
    if state in ("Succeeded", "Failed"):
        pod["status"]["phase"] = state
    if state in _SECONDS_TO_GO:
        left = 30 if job.get("lingers") and state == "Releasing" else _SECONDS_TO_GO[state]
        pod["metadata"]["deletionTimestamp"] = timestamp(START + left)
        pod["metadata"]["deletionGracePeriodSeconds"] = 30
    return pod


def _gpus(job, task):
    """Return a task's whole GPUs, and the annotations that ask for shares."""
    gpus, annotations = task.get("gpus", job["gpus"]), {}
    if gpus % 1:
        gpus, annotations["gpu-fraction"] = 0, gpus
    elif "gpuMemory" in job and not gpus:
        annotations["gpu-memory"] = job["gpuMemory"] * _MIB_PER_UNIT
    if "cards" in task and not gpus:
        annotations["berth.dev/gpus"] = ",".join(map(str, task["cards"]))
    return int(gpus), _as_text(annotations | _given(job, **{"gpu-fraction-num-devices": "cards"}))


def _given(source, **keys):
    """Return those of the source's values that it has, under new keys."""
    return {new: source[old] for new, old in keys.items() if old in source}


def _seconds(source, **keys):
    return {key: f"{value}s" for key, value in _given(source, **keys).items()}


def _as_text(values):
    return {key: str(value) for key, value in values.items()}

"""A cluster in which every GPU runs a pod of its own, and a backlog that finds no room in it."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count

from app.dialects import names
from app.dialects.decoding.times import timestamp
from app.lab.bench import features, variety
from app.lab.bench.cpu_use import wait_until_calm
from app.lab.bench.etcd import store_objects
from app.lab.bench.fleet import GPUS_PER_NODE, add_agent_report, mixed_fleet
from app.lab.bench.realistic_objects import identity, uid_of
from app.lab.bench.serving import BenchCluster
from app.lab.bench.watching import PODS
from app.lab.control_plane.api_client import Json, why_unscheduled
from app.lab.control_plane.lab import Lab
from app.lab.control_plane.processes import Process, wait_for
from app.lab.fake_nodes.kubelets import ALLOCATED
from app.lab.fake_nodes.machines import Assignment
from app.simulate.builders import pod_manifest

_MOST_TEAMS, _NODES_PER_TEAM = 100, 10
_SAMPLES = 500
"""Enough for every team, and for the webhook to gate the last as part of a long backlog."""
_DAY_SECONDS = 86400
_FRACTION = 0.75
"""Over half, so that a freed GPU takes one pod, whether that asks for a share or not."""


class FullCluster:
    """A cluster with no free GPU. Its teams have quotas and no limits, and borrow alike."""

    def __init__(self, site: BenchCluster, teams: Sequence[str]) -> None:
        self.site, self.teams = site, teams
        self.calm_seconds = min(max(len(site.nodes) / 500, 0.3), 2)
        """How long processes must use little CPU to count as calm."""
        self._numbers = count()

    def new_pod(self, team: str = "") -> Json:
        """Return a pod that needs one GPU, or a share of one. By default the teams take turns."""
        number = next(self._numbers)
        turn, place = divmod(number, len(self.teams))
        name, labels = f"waiting-{number}", features.labels(team or self.teams[place])
        # Adding the turn gives every team each kind of pod.
        if not self.site.is_bare and variety.has_share(turn + place):
            return variety.sharing_pod(name, _FRACTION, labels, "berth")
        pod = pod_manifest(name, labels=labels)
        if not self.site.is_bare and variety.has_volume(turn + place):
            variety.mount(pod, variety.DATASET)
        return pod

    def running_pods(self) -> Iterator[tuple[str, str, str]]:
        """Yield the node, the path and the team of one running pod on each node."""
        for number, node in enumerate(self.site.nodes):
            team = _team_of(self.teams, number * GPUS_PER_NODE)
            yield node, f"{PODS}/{_running_name(node, 0)}", team

    def count_gated(self) -> int:
        """Return how many pods have a scheduling gate."""
        unbound = self.site.lab.cluster.call("GET", PODS, fieldSelector="spec.nodeName=")
        return sum(1 for pod in unbound["items"] if pod["spec"].get("schedulingGates"))

    def submit(self, pods: Sequence[Json], schedulers: Sequence[Process]) -> None:
        """Create pods, and wait until the last has an outcome and the schedulers are calm."""
        self.site.lab.cluster.create_all(pods)
        wait_for(lambda: _has_outcome(self._stored(pods[-1])), "a gate or a refusal", 600)
        wait_until_calm(schedulers, self.calm_seconds)

    def submit_samples(self, backlog: int, schedulers: Sequence[Process]) -> list[Json]:
        """Submit the start of a backlog, and return it as the webhook and schedulers left it."""
        pods = [self.new_pod() for _ in range(min(backlog, _SAMPLES))]
        self.submit(pods, schedulers)
        return list(map(self._stored, pods))

    def store_copies(self, samples: Sequence[Json], backlog: int) -> str:
        """Complete the backlog with copies of each team's last sample. Return the last's name."""
        latest, pods = samples[-len(self.teams) :], list(samples)
        for number in range(backlog - len(samples)):
            sample, name = latest[number % len(latest)], f"waiting-{next(self._numbers)}"
            metadata = sample["metadata"] | {"name": name, "uid": uid_of(name)}
            del metadata["resourceVersion"]
            pods.append(sample | {"metadata": metadata})
        if copies := pods[len(samples) :]:
            store_objects(self.site.lab, copies)
        return str(pods[-1]["metadata"]["name"])

    def _stored(self, pod: Json) -> Json:
        return self.site.lab.cluster.call("GET", f"{PODS}/{pod['metadata']['name']}")


@contextmanager
def full_cluster(
    kubernetes: str, nodes: int, empty_nodes: Sequence[Json] = (), *, bare: bool = False
) -> Iterator[FullCluster]:
    """Run a control plane and Prometheus, but no scheduler. Unless bare, run kubelets too."""
    teams = [f"team-{n}" for n in range(min(max(nodes // _NODES_PER_TEAM, 2), _MOST_TEAMS))]
    fleet, pods = mixed_fleet(nodes), []
    running = partial(_running_pod, teams, random.Random(0))
    for number, node in enumerate(fleet):
        name, gpus = node["metadata"]["name"], range(GPUS_PER_NODE)
        pods += [running(number * GPUS_PER_NODE + gpu, name) for gpu in gpus]
        keys = (f"default/{_running_name(name, gpu)}" for gpu in gpus)
        if not bare:
            add_agent_report(node, [Assignment(key, (gpu,)) for gpu, key in enumerate(keys)])
    fleet += empty_nodes
    node_names = [node["metadata"]["name"] for node in fleet]
    for node, name in zip(fleet, node_names, strict=True):
        node["metadata"] |= identity(name, uid_of(name))
    with features.monitored(fleet) as monitoring, Lab.running(kubernetes) as lab:
        store_objects(lab, fleet + pods)
        if not bare:
            lab.cluster.create_all(variety.storage(node_names))
        kubelets = None if bare else lab.start_kubelets()
        queues = features.unlimited_queues(nodes * GPUS_PER_NODE, teams)
        prometheus = features.switch_on(lab, monitoring, queues)
        yield FullCluster(BenchCluster(lab, node_names, prometheus, kubelets), teams)


def _has_outcome(pod: Json) -> bool:
    """Return whether a pod is gated, refused or bound."""
    return bool(why_unscheduled(pod) or pod["spec"].get("nodeName"))


def _team_of(teams: Sequence[str], number: int) -> str:
    return teams[number % len(teams)]


def _running_name(node: str, gpu: int) -> str:
    return f"running-{node.partition('.')[0]}-{gpu}"


def _running_pod(teams: Sequence[str], rng: random.Random, number: int, node: str) -> Json:
    """Return a pod as Berth and a kubelet leave it. Starts differ, so that victims do."""
    team, gpu = _team_of(teams, number), number % GPUS_PER_NODE
    name = _running_name(node, gpu)
    records = {names.GPUS: str(gpu), ALLOCATED: str(gpu), names.ADMISSION: f"preemptible in {team}"}
    pod = pod_manifest(name, labels=features.labels(team), annotations=records, nodeName=node)
    pod["metadata"] |= identity(name, uid_of(name))
    started = timestamp(time.time() - rng.uniform(3600, _DAY_SECONDS))
    conditions = [{"type": kind, "status": "True"} for kind in ("PodScheduled", "Ready")]
    status = {"phase": "Running", "qosClass": "Burstable", "startTime": started}
    return pod | {"status": status | {"conditions": conditions}}

"""Four teams that keep submitting more than fits, and ending what they submitted."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from random import Random

import httpx

from app.dialects import names
from app.dialects.gpus.fractions import FRACTION
from app.lab import builders
from app.lab.builders import HOST, ZONE
from app.lab.control_plane.api_client import Cluster, Json
from app.lab.control_plane.processes import LabError
from app.lab.fake_nodes.kubelets import STOP_SECONDS
from app.simulate.builders import bridged_pairs, node_manifest, pod_manifest, queue_manifest

NODES = 6
TEAMS = {"red": (10, 20), "green": (8, 16), "blue": (4, 8)}
"""Each one's quota and limit. The limits add up to more than their parent's, and the nodes'."""
OUTSIDER = "violet"
"""A team that shares no limit with the others, so that it evicts their pods only for room."""
ZONES = ("zone-a", "zone-b", "zone-c")

_JOBS = 22
_PAUSE_SECONDS = 0.25
_PODS = "/api/v1/namespaces/default/pods"
_SETS = "/apis/apps/v1/namespaces/default/replicasets"


def queues() -> list[Json]:
    teams = (queue_manifest(name, *gpus, parent="all") for name, gpus in TEAMS.items())
    return [queue_manifest("all", 24, 34), *teams, queue_manifest(OUTSIDER, 10, 14)]


def node(number: int) -> Json:
    gpus = 4 if number % 2 else 8
    labels = {ZONE: ZONES[number % len(ZONES)]}
    return node_manifest(f"node-{number}", gpus, topology=bridged_pairs(gpus), labels=labels)


def volumes() -> list[Json]:
    """Return a volume in each zone, and then a claim for each that has the zone's name."""
    mode = "ReadWriteMany"
    return [
        *(builders.volume_manifest(zone, within=(ZONE, zone), mode=mode) for zone in ZONES),
        *(builders.claim_manifest(zone, mode=mode, volumeName=zone) for zone in ZONES),
    ]


def constraints(job: str, random: Random) -> list[Json]:
    """Return the fields of a pod's spec for each constraint that a job may have."""
    own, team = {"job": job}, {names.QUEUE: random.choice(list(TEAMS))}
    return [
        {"volumes": builders.claim_volumes(random.choice(ZONES))},
        {"affinity": builders.near(builders.affinity_term(ZONE, own))},
        {"affinity": builders.apart(builders.affinity_term(HOST, random.choice((own, own, team))))},
        {"topologySpreadConstraints": [builders.spread_constraint(ZONE, own)]},
    ]


class Teams:
    def __init__(self, cluster: Cluster, random: Random) -> None:
        self._cluster, self._random = cluster, random
        self._numbers = count()
        self._jobs: list[str] = []

    @contextmanager
    def busy(self) -> Iterator[None]:
        done = threading.Event()

        def work() -> None:
            while not done.wait(_PAUSE_SECONDS):
                with suppress(httpx.HTTPError, LabError):
                    self.step()

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def fill(self) -> None:
        while len(self._jobs) < _JOBS:
            self.step()

    def step(self) -> None:
        if len(self._jobs) >= _JOBS:
            job = self._random.choice(self._jobs)
            self._cluster.call("DELETE", _SETS, labelSelector=f"job={job}")
            self._cluster.call("DELETE", _PODS, labelSelector=f"job={job}")
            self._jobs.remove(job)
        self._jobs.append(job := f"job-{next(self._numbers)}")
        for item in self._manifests(job):
            self._cluster.create(item)

    def sweep(self) -> None:
        """Delete the pods of ended jobs.

        The garbage collector may pause for a minute after the API server has restarted.
        """
        self._cluster.call("DELETE", _PODS, labelSelector=f"job notin ({','.join(self._jobs)})")

    def _manifests(self, job: str) -> list[Json]:
        """Return a job's manifests.

        Half have a controller, which replaces what is lost. The others stay short of it.
        """
        choice = self._random.choice
        size, gpus = choice((1, 1, 1, 2, 3, 4)), choice((0, 0, 1, 1, 2, 4))
        annotations = {STOP_SECONDS: choice(("0", "0", "1"))}
        annotations |= {} if gpus else {FRACTION: choice(("0.25", "0.3", "0.5", "0.7"))}
        team = choice([*TEAMS, OUTSIDER])
        labels, gang = {"job": job, names.QUEUE: team}, (job, size) if size > 1 else None
        details: Json = {"gang": gang, "annotations": annotations, "labels": labels}
        is_constrained = team == OUTSIDER or choice((True, False, False))
        fields = choice(constraints(job, self._random)) if is_constrained else {}
        pods = [pod_manifest(f"{job}-{n}", gpus, **details, **fields) for n in range(size)]
        if choice((True, False)):
            return pods
        metadata = {key: pods[0]["metadata"][key] for key in ("labels", "annotations")}
        template = {"metadata": metadata, "spec": pods[0]["spec"]}
        spec = {"replicas": size, "selector": {"matchLabels": labels}, "template": template}
        head = {"apiVersion": "apps/v1", "kind": "ReplicaSet"}
        return [head | {"metadata": {"name": job, "labels": labels}, "spec": spec}]

"""Take one scheduler through cases: set each run up, wait until it is ready, and time it."""

import asyncio
import random
import secrets
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from app.dialects import names
from app.dialects.decoding.times import timestamp
from app.lab.bench.features import quotas
from app.lab.bench.race.apis import APIS
from app.lab.bench.race.choices import RaceCase, WorkloadApi
from app.lab.bench.race.memory import PeakMemory
from app.lab.bench.race.own_scheduler import berth_running
from app.lab.bench.race.race_lab import RaceLab
from app.lab.bench.race.results import RaceResult
from app.lab.bench.race.storage import Storage
from app.lab.bench.race.timing import Outcome, time_bindings
from app.lab.bench.race.trials import Fleet, Job, LargeCluster, Trial, first_job
from app.lab.control_plane.api_client import Json

_READY_SECONDS = 240
_NOT_READY = f"Not ready in {_READY_SECONDS} s"
_MOST_SETTLING_SECONDS = 90
_MOST_PAUSE_SECONDS = 0.5


class RacedScheduler(NamedTuple):
    name: str
    api: WorkloadApi
    pids: Sequence[int] | None
    """Of its processes, or None for a Berth that the race is to start."""


class Runner:
    def __init__(
        self,
        lab: RaceLab,
        site: Fleet | LargeCluster,
        scheduler: RacedScheduler,
        limit_seconds: float,
    ) -> None:
        self._lab, self._site, self._scheduler = lab, site, scheduler
        self._limit_seconds = limit_seconds
        self._api, self._storage = APIS[scheduler.api], Storage(lab.etcd_url)
        self._gpus_by_node = {
            node["metadata"]["name"]: int(node["status"]["capacity"].get(names.GPU_RESOURCE, 0))
            for node in site.nodes
        }

    def results(self, cases: Sequence[RaceCase], repeats: int) -> Iterator[RaceResult]:
        """Yield each result as it comes, and leave the lab as `berth lab race` starts it."""
        cluster, pids = self._lab.cluster, self._scheduler.pids
        self._remove_jobs()
        self._replace_nodes(self._site.nodes)
        queues = self._api.create_queues(cluster, quotas(sum(self._gpus_by_node.values())))
        for case in cases:
            # The API server lists from its cache only if a pod has changed since etcd's compaction.
            self._storage.put(self._manifests([first_job(self._site.nodes[0])])[0])
            self._remove_jobs()
            with berth_running(self._lab) if pids is None else nullcontext(pids) as processes:
                memory = PeakMemory(processes)
                for trial in self._site.trials(case):
                    result = self._repeat(trial, repeats, memory)
                    yield result
                    if result.failure == _NOT_READY:
                        break
        self._remove_jobs()
        self._replace_nodes([])
        for queue in queues:
            cluster.delete(queue)

    def _repeat(self, trial: Trial, repeats: int, memory: PeakMemory) -> RaceResult:
        pods = sum(len(job.pods) for job in trial.submitted())
        result = RaceResult(self._scheduler.name, self._scheduler.api, trial.title, pods)
        while len(result.seconds) < repeats and not result.failure:
            outcome = self._run(trial, memory)
            result.bound, result.evicted = (outcome.bound, outcome.evicted) if outcome else (0, 0)
            if outcome and outcome.overbooked:
                result.failure = f"Overbooked {outcome.overbooked[0]}"
            elif outcome and outcome.seconds is not None:
                result.seconds.append(round(outcome.seconds, 4))
            elif memory.ended:
                result.failure = f"Process {memory.ended} ended"
            elif outcome:
                result.failure = f"Over {self._limit_seconds:g} s"
            else:
                result.failure = _NOT_READY
        result.peak_mebibytes = memory.mebibytes()
        return result

    def _run(self, trial: Trial, memory: PeakMemory) -> Outcome | None:
        """Return None if the scheduler does not even bind the pod that shows it to be ready."""
        running, their_groups = self._manifests(trial.running())
        submitted, groups = self._manifests(trial.submitted())
        first, its_group = self._manifests([first_job(self._site.nodes[-1])])
        self._remove_jobs()
        for items in (their_groups, running, groups, its_group):
            self._storage.put(items)
        # Watches keep their order. So a scheduler that binds this pod has seen all of the above.
        if not self._time(first, _READY_SECONDS, memory).bound:
            return None
        self._storage.wait_until_quiet(_MOST_SETTLING_SECONDS)
        # Otherwise the pods would always arrive at the same point of a scheduler's cycle.
        time.sleep(random.uniform(0, _MOST_PAUSE_SECONDS))
        return self._time(submitted, self._limit_seconds, memory)

    def _time(self, pods: list[Json], limit_seconds: float, memory: PeakMemory) -> Outcome:
        for pod in pods:
            for key in ("uid", "creationTimestamp", "managedFields"):
                pod["metadata"].pop(key, None)
        kubeconfig = self._lab.kubeconfig
        return asyncio.run(
            time_bindings(kubeconfig, pods, self._gpus_by_node, limit_seconds, memory)
        )

    def _manifests(self, jobs: list[Job]) -> tuple[list[Json], list[Json]]:
        """Return the pods and their PodGroups, with names and UIDs that no earlier run has used."""
        prefix, now, groups = secrets.token_hex(3), timestamp(time.time()), []
        pods = [pod for job in jobs for pod in job.pods]
        for pod in pods:
            metadata = pod["metadata"]
            metadata |= {"name": f"{prefix}-{metadata['name']}", "uid": str(uuid.uuid4())}
            metadata.setdefault("creationTimestamp", now)
            # With no grace period, the API server removes a victim without waiting for a kubelet.
            pod["spec"]["terminationGracePeriodSeconds"] = 0
            pod["spec"]["schedulerName"] = self._scheduler.name
        for job in jobs:
            metadata = job.pods[0]["metadata"]
            for group in self._api.describe(job, metadata["name"]):
                group["metadata"]["creationTimestamp"] = metadata["creationTimestamp"]
                group["metadata"] |= {"uid": str(uuid.uuid4()), "generation": 1}
                groups.append(group)
        return pods, groups

    def _remove_jobs(self) -> None:
        for folder in ("pods", *self._api.folders):
            self._storage.delete_under(f"{folder}/default")

    def _replace_nodes(self, nodes: list[Json]) -> None:
        """The large cluster's nodes are the lab's, and stay."""
        if not self._lab.large_nodes:
            self._storage.delete_under("minions")
            self._storage.put(nodes)

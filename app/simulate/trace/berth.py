"""A trace under the real `Scheduler`."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from msgspec.structs import replace

from app.dialects.core.pods import PodReader
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import PodObject
from app.errors import UserError
from app.settings.core_config import core_config
from app.simulate.builders import pod_manifest
from app.simulate.day.rules import put_cluster
from app.simulate.day.script import as_job
from app.simulate.trace.cluster import TraceCluster
from app.simulate.trace.jobs import Run, TraceJob
from extender.model.pod import Pod
from extender.model.preemption import EvictionEffect, Recovery
from extender.replay.replay import ReplayedJob
from extender.scheduler import Scheduler

_BEGINS_AT = 1_800_000_000
"""The Unix time of the first submission, as the scheduler sees it."""


class BerthReplay:
    """Submits each job as pods at its time. Its user is their namespace too."""

    def __init__(self, cluster: TraceCluster, jobs: Sequence[TraceJob]) -> None:
        self._cluster, self._jobs, settings = cluster, jobs, cluster.setup.settings
        self.scheduler = scheduler = Scheduler(core_config(settings))
        self._origin = math.floor(jobs[0].submit)
        scheduler.set_epoch(_BEGINS_AT)
        put_cluster(scheduler, cluster.script)
        for name, queue in cluster.script.queues.items():
            scheduler.put_queue(name, replace(queue, namespaces=None))
        for name, condition in scheduler.queues.not_ready().items():
            if not cluster.script.queues[name].uid:
                raise UserError(f"Queue {name}: {condition.message}")
        scheduler.mark_synced(0)
        self._replay = scheduler.replay(0)
        self.submitted: list[ReplayedJob] = []
        self._template = cache(partial(_template, cluster))

    def steps(self, advance: Callable[[], None]) -> Iterator[float]:
        """Yield each time at which the scheduler has decided. `advance` is called for each job."""
        replay = self._replay
        for saved in self._cluster.script.jobs:
            pods = [replace(pod, uid=f"saved {pod.uid}") for pod in saved.pods]
            replay.submit(pods, saved.seconds)
        for number, job in enumerate(self._jobs):
            replay.at(job.submit - self._origin, partial(self._submit, number, advance))
        while replay.step():
            yield replay.now

    def play(self, advance: Callable[[], None]) -> list[list[Run]]:
        """Return each job's runs."""
        deque(self.steps(advance), maxlen=0)
        return [
            [
                Run(run.start + self._origin, run.end + self._origin, run.nodes, run.is_evicted)
                for run in each.runs
            ]
            for each in self.submitted
        ]

    def first_pod(self, number: int) -> Pod:
        return self.scheduler.pods.by_uid[next(iter(self.submitted[number].uids))]

    def why_it_waits(self, number: int) -> str:
        return self.scheduler.explainer.summarize(self.first_pod(number), self._replay.now)

    def _submit(self, number: int, advance: Callable[[], None]) -> None:
        job = self._jobs[number]
        size, gpus = self._cluster.pods_of(job)
        template, name = self._template(gpus), f"job-{number:09}"
        traits = replace(
            template.traits,
            queue=job.queue if self._cluster.script.queues else "",
            user=job.user,
            runtime_seconds=math.ceil(job.runtime),
        )
        pod = replace(template, namespace=job.user or "default", traits=traits)
        pods = [replace(pod, uid=f"{name}-{n}", name=f"{name}-{n}") for n in range(size)]
        self.submitted.append(self._replay.submit(as_job(name, pods), job.duration))
        advance()


def _template(cluster: TraceCluster, gpus: int) -> Pod:
    """Return a pod that asks for nothing to speak of but GPUs, and that its controller replaces."""
    settings, manifest = cluster.setup.settings, pod_manifest("job", gpus, cpu="1m", memory="1Mi")
    manifest["spec"] |= {
        "schedulerName": settings.scheduler_names[0],
        "tolerations": [{"key": key, "operator": "Exists"} for key in cluster.tolerated],
    }
    pod = PodReader(settings).read(convert(manifest, PodObject))
    return replace(pod, traits=replace(pod.traits, if_evicted=EvictionEffect(Recovery.REPLACED)))

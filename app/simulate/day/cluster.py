"""The clock, the controllers and the kubelets: all of a cluster but its scheduler."""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Protocol

from msgspec.structs import replace

from app.simulate.day.claims import claims_for
from app.simulate.day.machines import Machines
from app.simulate.day.rules import ClusterRules
from app.simulate.day.scenario import Assumptions
from app.simulate.day.script import DAY_SECONDS, STEP_SECONDS, Floats, Script, SimulatedJob
from app.simulate.day.usage import SimulatedUsage
from extender.index.devices.links import GpuLinkCache
from extender.model.gpu_links import LinkClass
from extender.model.pod import Pod
from extender.model.volumes import PersistentVolume

MIDNIGHT = 20_000 * DAY_SECONDS
"""The Unix time at which the day begins."""
GRACE_SECONDS = 30
_LEAST_BATCH_MILLICORES = 2000


class SimulatedScheduler(Protocol):
    """What the simulated cluster needs of a scheduler."""

    def put(self, pod: Pod) -> None:
        """Note a pod that is new, has been bound, or has begun to terminate."""

    def remove(self, pod: Pod) -> None: ...

    def put_volume(self, volume: PersistentVolume) -> None:
        """Note a volume that has been bound to a claim."""

    def measure(self) -> None:
        """Take in new readings of use."""

    def act(self) -> None:
        """Bind and evict. This follows every event."""


@dataclass(eq=False)
class JobRun:
    """The progress of one job."""

    job: SimulatedJob
    members: dict[str, int] = field(default_factory=dict)
    """By UID, for the pods that are not terminating."""
    placed: dict[str, Pod] = field(default_factory=dict)
    speed: float = 0
    """0 while it waits."""
    changed_at: int = 0
    turn: int = 0
    """An event that was set in an earlier turn is void."""
    done: float = 0
    waited: float = 0
    lost: float = 0
    """Seconds of work that had to be done again."""
    evictions: int = 0
    linked: list[bool] = field(default_factory=list)
    local: list[bool] = field(default_factory=list)
    """At each start: for each pod with several GPUs, and for each with data."""
    slowdown: float = 1
    ended_at: int | None = None


class SimulatedCluster:
    """A cluster that plays a script event by event, and tells a scheduler of each change."""

    scheduler: SimulatedScheduler

    def __init__(self, script: Script, assumptions: Assumptions) -> None:
        self.script, self.assumptions, self.now = script, assumptions, 0
        self.machines = Machines(script.nodes, (pod for job in script.jobs for pod in job.pods))
        self.rules = ClusterRules(script)
        self.usage = SimulatedUsage(script)
        self.pods: dict[str, Pod] = {}
        self.run_of: dict[str, JobRun] = {}
        """By UID, for the pods that are not terminating."""
        self.runs: list[JobRun] = []
        self.present: dict[JobRun, None] = {}
        self._load_curves: dict[str, int] = {}
        self._events: list[tuple[int, int, Callable[[], object]]] = []
        self._numbers, self._gpu_links = count(), GpuLinkCache()

    def play(self, scheduler: SimulatedScheduler) -> Iterator[None]:
        """Play the day, and yield at the end of each step."""
        self.scheduler = scheduler
        for job in self.script.jobs:
            self.at(job.arrives, partial(self._arrive, job))
        for step in range(0, self.script.seconds, STEP_SECONDS):
            self.at(step, scheduler.measure)
            while self._events and self._events[0][0] < step + STEP_SECONDS:
                self.now = self._events[0][0]
                while self._events and self._events[0][0] == self.now:
                    heapq.heappop(self._events)[2]()
                scheduler.act()
            self.now = step + STEP_SECONDS - 1
            yield
        self.now = self.script.seconds
        for run in self.present:
            self._settle(run)

    def at(self, time: float, event: Callable[[], object] = lambda: None) -> None:
        if time < self.script.seconds:
            heapq.heappush(self._events, (math.ceil(round(time, 6)), next(self._numbers), event))

    def bind(self, pod: Pod) -> None:
        """Start a pod on the node that it names."""
        if self.machines.rows[pod.node] not in self.machines.fitting(pod):
            raise RuntimeError(f"pod {pod.name} was bound to {pod.node}, where it does not fit")
        self._start(pod if pod.shape.share else replace(pod, recorded_gpus=0))

    def assume(self, pod: Pod) -> None:
        """Count a pod for the rules on the node that it names, and bind its claims there."""
        for volume in self.rules.put(pod):
            self.scheduler.put_volume(volume)

    def evict(self, uid: str) -> None:
        """Evict a pod, which takes its grace period to go. Its controller replaces it at once."""
        if run := self.run_of.get(uid):
            run.evictions += 1
            self._restart(run, uid)

    def delete(self, uid: str) -> None:
        if pod := self.pods.pop(uid, None):
            self.run_of.pop(uid, None)
            self.rules.remove(uid)
            if pod.node:
                self.machines.remove(pod)
                self.usage.count(pod, self.machines.rows[pod.node], self._load_curves.pop(uid), -1)
            self.scheduler.remove(pod)

    def throttle(self, ceilings: Floats) -> None:
        """Slow each node's batch pods, so that its CPU use is now at most so many millicores."""
        allowed = (ceilings - self.usage.services(self.now)[:, 0]).clip(_LEAST_BATCH_MILLICORES)
        shares = (allowed / self.usage.borrowed[:, 0].clip(1)).clip(max=1)
        changed = (shares != self.usage.throttle).nonzero()[0]
        self.usage.throttle = shares
        for row in changed.tolist():
            for uid, pod in self.machines.pods[row].items():
                if pod.shape.qos.batch and uid in self.run_of and self.run_of[uid].speed:
                    self._pace(self.run_of[uid])

    def has_data_of(self, pod: Pod, row: int) -> bool:
        held = set(self.script.nodes[row].local_data)
        return not any(held.isdisjoint(each.local_names) for each in pod.shape.data)

    def _arrive(self, job: SimulatedJob) -> None:
        self.runs.append(run := JobRun(job, changed_at=self.now))
        self.present[run] = None
        self.at(job.leaves, partial(self._end, run))
        for member, template in enumerate(job.pods):
            self._create(run, member, template.node)

    def _create(self, run: JobRun, member: int, node: str = "") -> None:
        uid = f"{next(self._numbers):012}"
        at = MIDNIGHT + self.now
        names = {"uid": uid, "name": f"{run.job.workload}-{uid}", "created": at, "since": at}
        template = run.job.pods[member]
        pod = replace(template, node=node, volume_claims=claims_for(template, uid), **names)
        run.members[uid], self.run_of[uid] = member, run
        if node:
            self._start(pod)
        else:
            self._put(replace(pod, recorded_gpus=0))

    def _put(self, pod: Pod) -> None:
        self.pods[pod.uid] = pod
        if pod.node:
            self.assume(pod)
        self.scheduler.put(pod)

    def _start(self, pod: Pod) -> None:
        row, run = self.machines.rows[pod.node], self.run_of.get(pod.uid)
        gpus = pod.recorded_gpus if pod.shape.share else self.machines.pick_gpus(pod, row)
        pod = replace(pod, recorded_gpus=gpus, since=MIDNIGHT + self.now)
        self.machines.add(pod)
        self._load_curves[pod.uid] = load_curve = run.job.load_curve if run else 0
        self.usage.count(pod, row, load_curve, +1)
        self._put(pod)
        if run:
            run.placed[pod.uid] = pod
            self._review(run)

    def _review(self, run: JobRun) -> None:
        """Start a job whose pods are all placed, or set the timeout of an incomplete gang."""
        if len(run.placed) == len(run.job.pods):
            pods, assumed = run.placed.values(), self.assumptions
            linked = [self._is_linked(pod) for pod in pods if pod.shape.gpus > 1]
            local = [self.has_data_of(p, self.machines.rows[p.node]) for p in pods if p.shape.data]
            run.linked, run.local = run.linked + linked, run.local + local
            run.slowdown = 1 if all(linked) else assumed.unlinked_slowdown
            run.slowdown *= 1 if all(local) else assumed.remote_slowdown
            self._pace(run)
        elif run.placed:
            timeout = self.now + self.assumptions.gang_timeout_minutes * 60
            self.at(timeout, partial(self._time_out, run, run.turn))

    def _pace(self, run: JobRun) -> None:
        self._settle(run)
        rows = [self.machines.rows[p.node] for p in run.placed.values() if p.shape.qos.batch]
        run.speed = float(self.usage.throttle[rows].min(initial=1)) / run.slowdown
        left = max((run.job.seconds - run.done) / run.speed, 1)
        self.at(self.now + left, partial(self._finish, run, run.turn))

    def _settle(self, run: JobRun) -> None:
        elapsed, run.changed_at = self.now - run.changed_at, self.now
        run.done += elapsed * run.speed
        run.waited += 0 if run.speed else elapsed
        run.turn += 1

    def _restart(self, run: JobRun, uid: str) -> None:
        self._settle(run)
        if run.speed and not run.job.kind.is_service:
            unsaved = run.done % run.job.checkpoint_seconds
            run.done, run.lost = round(run.done - unsaved, 6), run.lost + unsaved
        run.speed = 0
        del run.placed[uid], self.run_of[uid]
        gone_at = self.now + GRACE_SECONDS
        leaving = {
            "terminating": True,
            "grace_seconds": GRACE_SECONDS,
            "gone_by": MIDNIGHT + gone_at,
        }
        self._put(replace(self.pods[uid], **leaving))
        self.at(gone_at, partial(self.delete, uid))
        self._create(run, run.members.pop(uid))
        self._review(run)

    def _time_out(self, run: JobRun, turn: int) -> None:
        if run.turn == turn:
            for uid in list(run.placed):
                self._restart(run, uid)

    def _finish(self, run: JobRun, turn: int) -> None:
        if run.turn == turn:
            self._end(run)

    def _end(self, run: JobRun) -> None:
        self._settle(run)
        run.ended_at = self.now
        del self.present[run]
        for uid in run.members:
            self.delete(uid)

    def _is_linked(self, pod: Pod) -> bool:
        links = self._gpu_links.number(self.script.nodes[self.machines.rows[pod.node]].gpu_links)
        return (self._gpu_links.link_class(links, pod.recorded_gpus) or 0) >= LinkClass.CONNECTED

"""Holds the engine, gives it the time, and carries out its actions."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from app.dialects.core.pods import PodReader
from app.dialects.decoding.objects import PodObject
from app.dialects.gpus.dcgm import health_policy
from app.dialects.queues import resource_name
from app.dialects.schedulers.koordinator_profiles import ColocationProfiles
from app.kube.leadership import Leadership
from app.metrics import Metrics
from app.pacing import ChangeNotifier, Pacer
from app.runtime.backend import Backend
from app.runtime.grouping import Grouping
from app.settings import Settings
from app.settings.core_config import (
    ANSWER_SHARE,
    core_config,
)
from extender.engine import events
from extender.engine.allocate.nomination import is_nearly_complete
from extender.engine.cycle import has_work
from extender.engine.evict.causes import PREEMPT_VERB
from extender.engine.evict.evictor import DRY_RUN_REASON, eviction_failed
from extender.engine.metric_events import put_policy
from extender.engine.verbs import bind as gate
from extender.model.gpu_links import indices_of
from extender.model.node import Node
from extender.model.pod import Pod
from extender.state.actions import (
    Action,
    Bind,
    Binding,
    ClearNomination,
    DeleteHolderPod,
    Evict,
    FinishBind,
    PatchGpuAnnotation,
    Reattach,
    RecordEvent,
    RecordQueueTime,
    Wake,
    log_fields,
)
from extender.state.state import SchedulerState

if TYPE_CHECKING:
    from app.kube.reviews import Reviewer

log = logging.getLogger(__name__)
_PATIENCE_SECONDS = 2
_TAKEOVER_SECONDS = 3
"""A quiet watch shows that it has caught up in about 2 s. A refused pod would be backed off."""
_GANG_WAIT_SECONDS, _HEAD_START_SECONDS = 1, 0.25
_READERS_SHARE = 1 / 3
_STOPPING = "Berth is shutting down"


class Runtime:
    backend: Backend
    now: Callable[[], float] = staticmethod(time.monotonic)

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.leadership = Leadership()
        self.reviewer: Reviewer | None = None
        self.reader = PodReader(settings)
        self.engine = SchedulerState(core_config(settings))
        self.profiles = ColocationProfiles(self.engine.queues.namespaces)
        self.grouping = Grouping(self.reader, self.engine, lambda: self.now())
        if settings.telemetry.gpu_health.enabled:
            put_policy(self.engine, health_policy(settings.telemetry))
        self.sync_clock()
        self.metrics = Metrics(
            self.engine,
            lambda: not self.not_ready_reason(),
            None if settings.shadow else lambda: not self.leadership.standby_reason(),
            resource_name,
            lambda: self.now(),
        )
        self.pacer = Pacer(_READERS_SHARE)
        self.snapshot_lock = asyncio.Lock()
        """Each snapshot lists the whole cluster, so there is one at a time."""
        self.clock_is_frozen = False
        self.cycle_wanted = asyncio.Event()
        self.changed = ChangeNotifier()
        self._waiters: dict[str, asyncio.Future[str]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._nominating: set[asyncio.Task[None]] = set()
        self._stopping = False

    def sync_clock(self) -> None:
        """Pods' ages come from the API server's timestamps, so the engine needs the date too."""
        self.engine.epoch = time.time() - self.now()

    def freeze_clock(self, unix_time: float) -> None:
        """Stop the clock, so that nothing ages or expires."""
        self.now, self.engine.epoch, self.clock_is_frozen = lambda: unix_time, 0, True

    def not_ready_reason(self) -> str:
        """Say why Berth is not ready, or return ""."""
        return _STOPPING if self._stopping else self.backend.not_ready_reason()

    def is_leading(self) -> bool:
        return not (self.not_ready_reason() or self.leadership.standby_reason())

    def flush(self) -> None:
        """Carry out what the engine has asked for. Call this after anything that changes it."""
        self.changed.notify()
        if not self.engine.synced and self.leadership.standby_reason():
            # The replica that acts sees the same. If none does, these wait for one.
            if self.leadership.other_leader():
                self.engine.take_actions()
            return
        for action in self.engine.take_actions():
            self._carry_out(action)
        if has_work(self.engine, self.now()):
            self.cycle_wanted.set()

    def put_node(self, node: Node | None) -> None:
        if node:
            events.put_node(self.engine, node)
            self.flush()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    async def bind(self, arrival: gate.BindRequest, hung_up: asyncio.Future[Any]) -> str:
        """Wait at the gate and for the write. Returns the error, or "" once the pod is bound."""
        if self._stopping:
            return _STOPPING
        if self.settings.shadow:
            return "Berth is in shadow mode and binds nothing; remove its bindVerb"
        uid = arrival.uid
        waiter: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        answer = gate.early_answer(self.engine, arrival) if uid in self._waiters else None
        if answer and answer.error:
            return answer.error
        self.answer(uid, "a newer /bind call for this pod took over")
        self._waiters[uid] = waiter
        try:
            gate.bind(self.engine, arrival, self.now())
            self.flush()
            seconds = self.settings.bind_timeout_seconds * ANSWER_SHARE
            await asyncio.wait([waiter, hung_up], timeout=seconds, return_when="FIRST_COMPLETED")
        finally:
            if self._waiters.get(uid) is waiter:
                del self._waiters[uid]
                gate.cancel_bind(self.engine, uid)
                self.changed.notify()
        if waiter.done():
            return waiter.result()
        return "the caller hung up" if hung_up.done() else "not bound within bindTimeoutSeconds"

    async def read_pod_with_gang(self, source: PodObject) -> Pod:
        """Read a pod, waiting a moment for the first list of a kind that decides its gang."""

        def is_undecided(pod: Pod) -> bool:
            return bool(pod.gang and pod.gang.blocked_by and self.reader.grouper.catalog.listing)

        if not is_undecided(pod := self.reader.read(source)):
            return pod
        await self.wait_while(lambda: is_undecided(self.reader.read(source)))
        return self.reader.read(source)

    async def wait_for_gang(self, pod: Pod) -> None:
        if pod.gang:
            await self.wait_while(
                lambda: is_nearly_complete(self.engine, pod, self.now()), _GANG_WAIT_SECONDS
            )

    async def wait_for_nominations(self, pod: Pod, offered: int) -> None:
        """kube-scheduler scanned for a pod that was being nominated, and would for the next."""
        if offered > 1 and pod.uid in self.engine.lookahead.nominees:
            await self.wait_while(lambda: bool(self._nominating), _HEAD_START_SECONDS)

    async def wait_for_leadership(self) -> str:
        """Say why the verbs are not answered. kube-scheduler calls as soon as it has the Lease."""
        if self.leadership.standby_reason():
            await self.leadership.changed.wait_while(
                lambda: bool(self.leadership.standby_reason()) and not self._stopping,
                _TAKEOVER_SECONDS,
            )
        return self.leadership.standby_reason()

    async def wait_while(
        self, is_lacking: Callable[[], bool], seconds: float = _PATIENCE_SECONDS
    ) -> None:
        """Give a watch a moment to show what a request depends on."""
        await self.changed.wait_while(is_lacking, seconds)

    def is_awaited(self, uid: str) -> bool:
        return uid in self._waiters

    def answer(self, uid: str, error: str) -> None:
        if waiter := self._waiters.pop(uid, None):
            waiter.set_result(error)

    def bind_succeeded(self, binding: Binding) -> None:
        fields = {"pod": binding.pod.key, "node": binding.node, "gpus": indices_of(binding.gpus)}
        log.info("bound", extra=fields)
        gate.bind_succeeded(self.engine, binding.pod.uid)
        self.flush()

    def bind_failed(self, uid: str, cause: str, *, back_off: bool) -> None:
        gate.bind_failed(self.engine, uid, cause, self.now(), penalize=back_off)
        self.flush()

    def eviction_failed(self, uid: str, refused: bool) -> None:
        eviction_failed(self.engine, uid, self.now(), refused=refused)
        self.flush()

    def begin_stopping(self) -> None:
        self._stopping = True
        self.fail_held_binds(_STOPPING)
        self.leadership.changed.notify()

    def fail_held_binds(self, why: str) -> None:
        """Fail the binds that wait at the gate. Those being written are left to finish."""
        for uid in [uid for uid in self._waiters if uid in self.engine.plans.by_member]:
            gate.cancel_bind(self.engine, uid)
            self.answer(uid, why)

    async def close(self) -> None:
        self._stopping = True
        for uid in list(self._waiters):
            self.answer(uid, self.leadership.standby_reason() or _STOPPING)
        while tasks := [task for task in self._tasks if task.cancel()]:
            await asyncio.wait(tasks)

    def _carry_out(self, action: Action) -> None:
        match action:
            case FinishBind(uid, error):
                self.answer(uid, error)
            case Bind(bindings):
                self.spawn(self.backend.bind(bindings))
            case Wake(pod, node):
                self._wake(pod, node)
            case ClearNomination(pod):
                self.spawn(self.backend.clear_nomination(pod))
            case Evict():
                self.spawn(self.backend.evict(action))
            case Reattach(pod):
                self.spawn(self.backend.reattach(pod))
            case RecordQueueTime(pod):
                self.spawn(self.backend.record_queue_time(pod))
            case DeleteHolderPod(holder):
                self.spawn(self.backend.delete_holder_pod(holder))
            case PatchGpuAnnotation(pod, gpus):
                self.spawn(self.backend.patch_gpu_annotation(pod, gpus))
            case _:
                self._report(action)

    def _wake(self, pod: Pod, node: str) -> None:
        log.debug("waking", extra={"pod": pod.key})
        waking = self.spawn(self.backend.wake(pod, node))
        if node:
            self._nominating.add(waking)
            waking.add_done_callback(self._nominated)

    def _nominated(self, task: asyncio.Task[None]) -> None:
        self._nominating.discard(task)
        self.changed.notify()

    def _report(self, report: RecordEvent) -> None:
        level = logging.INFO if report.normal else logging.WARNING
        log.log(
            level, report.message, extra={"reason": report.reason, **log_fields(report.subject)}
        )
        self.spawn(self.backend.record_event(report))
        if report.reason == DRY_RUN_REASON:
            self.metrics.dry_run_evictions.inc()
        elif report.reason == PREEMPT_VERB.reason:
            # A victim of /preempt. The evictor reports and counts Berth's own.
            self.metrics.evictions.labels(report.reason).inc()

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and task.exception():
            log.error("a task failed", exc_info=task.exception())

"""Runs the `Scheduler` on the event loop: its clock, its tasks and the dispatch of its actions.

`app/server/wiring.py` builds one `Runtime` for each term as standby and leader, and gives it a
backend: a live cluster or a snapshot. The routes, the watches and the writers all reach the
scheduler through it.

What must hold:

- Everything runs on one event loop, so calls to the scheduler never overlap.
- Whoever changes the scheduler calls `flush` before the next `await`, or the change's actions and
  the tasks that wait for it are delayed until the next cycle.
- Background tasks start with `spawn`, so that none outlives `close`.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from app.dialects.core.pods import PodReader
from app.dialects.gpus.dcgm import health_policy
from app.dialects.queues import resource_name
from app.dialects.schedulers.koordinator_profiles import ColocationProfiles
from app.forks import CutShortError, ForkLimits, Forks
from app.kube.leadership import Leadership
from app.metrics import Metrics
from app.pacing import ChangeNotifier
from app.runtime.backend import Backend
from app.runtime.bind_calls import BindCalls
from app.runtime.grouping import Grouping
from app.settings import Settings
from app.settings.core_config import ANSWER_SHARE, core_config
from extender.model.node import Node
from extender.model.pod import Pod
from extender.scheduler import (
    DRY_RUN_REASON,
    PREEMPT_VERB,
    Action,
    Bind,
    Evict,
    FinishBind,
    RecordEvent,
    Scheduler,
    SearchOnCopy,
    Wake,
    log_fields,
)

if TYPE_CHECKING:
    from app.kube.reviews import Reviewer

log = logging.getLogger(__name__)

STOPPING = "Berth is shutting down"

_WATCH_LAG_SECONDS = 2
_SEARCH_SECONDS = 120


class Runtime:
    """One scheduler, with all that the routes, the watches and the writers share."""

    backend: Backend
    now: Callable[[], float] = staticmethod(time.monotonic)

    def __init__(
        self, settings: Settings, leadership: Leadership | None = None, *, is_live: bool = False
    ) -> None:
        self.settings = settings
        self.leadership = leadership or Leadership()
        self.reviewer: Reviewer | None = None
        self.scheduler = scheduler = Scheduler(core_config(settings, has_forks=is_live))
        if settings.telemetry.gpu_health.enabled:
            scheduler.put_policy(health_policy(settings.telemetry))
        self.sync_clock()
        self.clock_is_frozen = False
        self.is_stopping = False

        def now() -> float:  # `self.now` may be replaced.
            return self.now()

        self.reader = PodReader(settings)
        self.profiles = ColocationProfiles(scheduler.queues.namespace_labels)
        self.grouping = Grouping(self.reader, scheduler, now)
        self.bind_calls = BindCalls(
            scheduler, now, self.flush, settings.bind_timeout_seconds * ANSWER_SHARE
        )
        self.metrics = Metrics(
            scheduler,
            lambda: not self.not_ready_reason(),
            None if settings.shadow else lambda: not self.leadership.standby_reason(),
            resource_name,
            now,
        )
        self.questions = Forks(ForkLimits(at_once=2))
        """The copies of the state on which the read-only routes answer."""
        self.periodic = Forks(ForkLimits(at_once=3))
        """Those for metrics, Events and scale-ups, which no number of questions holds up."""
        self._searches = Forks(ForkLimits(at_once=1, seconds=_SEARCH_SECONDS))
        self.snapshot_lock = asyncio.Lock()
        """Each snapshot lists the whole cluster, so there is one at a time."""
        self.cycle_wanted = asyncio.Event()
        self.changed = ChangeNotifier()
        """Notified by `flush`, when a watch's first list ends, and when a nomination is written."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._nominations: set[asyncio.Task[None]] = set()

    def sync_clock(self) -> None:
        """Tell the scheduler the date, which it needs for the API server's timestamps."""
        self.scheduler.set_epoch(time.time() - self.now())

    def freeze_clock(self, unix_time: float) -> None:
        """Stop the clock, so that nothing ages or expires."""
        self.now, self.clock_is_frozen = lambda: unix_time, True
        self.scheduler.set_epoch(0)

    def not_ready_reason(self) -> str:
        """Say why Berth is not ready, or return ""."""
        return STOPPING if self.is_stopping else self.backend.not_ready_reason()

    def is_leading(self) -> bool:
        return not (self.not_ready_reason() or self.leadership.standby_reason())

    def is_nominating(self) -> bool:
        """Say whether a nomination is being written."""
        return bool(self._nominations)

    def flush(self) -> None:
        """Carry out the scheduler's actions, and wake the tasks that wait for it to change."""
        self.changed.notify()
        scheduler = self.scheduler
        if not scheduler.synced and self.leadership.standby_reason():
            # The leader has the same actions. While there is none, they are kept for a takeover.
            if self.leadership.other_leader():
                scheduler.take_actions()
            return
        for action in scheduler.take_actions():
            self._carry_out(action)
        if scheduler.has_work(self.now()):
            self.cycle_wanted.set()

    def put_node(self, node: Node | None) -> None:
        """Pass on what a `NodeAssembler` returned."""
        if node:
            self.scheduler.put_node(node)
            self.flush()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that is logged if it fails, and cancelled by `close`."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_done)
        return task

    async def wait_while(
        self, condition: Callable[[], bool], seconds: float = _WATCH_LAG_SECONDS
    ) -> None:
        """Give the watches a moment to show what a request depends on."""
        await self.changed.wait_while(condition, seconds)

    def begin_stopping(self) -> None:
        """Turn unready and refuse `/bind`. Bindings that are being written are left to finish."""
        self.is_stopping = True
        self.bind_calls.fail_waiting(STOPPING)
        self.leadership.changed.notify()

    async def close(self) -> None:
        self.is_stopping = True
        self.bind_calls.fail_all(self.leadership.standby_reason() or STOPPING)
        while tasks := [task for task in self._tasks if task.cancel()]:
            await asyncio.wait(tasks)

    def _carry_out(self, action: Action) -> None:
        match action:
            case FinishBind(uid, error):
                self.bind_calls.finish(uid, error)
            case Bind(bindings):
                self.spawn(self.backend.bind(bindings))
            case Wake(pod, node):
                self._wake(pod, node)
            case Evict():
                self.spawn(self.backend.evict(action))
            case SearchOnCopy():
                self.spawn(self._search_on_copy(action))
            case RecordEvent():
                self._record_event(action)
            case _:
                self.spawn(self.backend.request_for_pod(action))

    async def _search_on_copy(self, action: SearchOnCopy) -> None:
        answer = None
        try:
            answer = await self._searches.run(action.search)
        except CutShortError as error:
            log.warning("a search for victims on a copy was cut short", extra={"cause": error})
        finally:
            if not self.is_stopping:
                self.scheduler.search_finished(answer, self.now())
                self.flush()

    def _wake(self, pod: Pod, node: str) -> None:
        log.debug("waking", extra={"pod": pod.key})
        task = self.spawn(self.backend.wake(pod, node))
        if node:
            self._nominations.add(task)
            task.add_done_callback(self._nomination_done)

    def _nomination_done(self, task: asyncio.Task[None]) -> None:
        self._nominations.discard(task)
        self.changed.notify()

    def _record_event(self, event: RecordEvent) -> None:
        level = logging.INFO if event.normal else logging.WARNING
        log.log(level, event.message, extra={"reason": event.reason, **log_fields(event.subject)})
        self.backend.record_event(event)
        if event.reason == DRY_RUN_REASON:
            self.metrics.dry_run_evictions.inc()
        elif event.reason == PREEMPT_VERB.reason:
            # A victim of /preempt. `EvictionWriter` reports and counts those that Berth evicts.
            self.metrics.evictions.labels(event.reason).inc()

    def _task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and task.exception():
            log.error("a task failed", exc_info=task.exception())

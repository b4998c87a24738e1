"""The `/bind` calls that are open.

A call stays open while its pod waits for the rest of its gang, and then for its Binding to be
written. It ends with the scheduler's `FinishBind`, when kube-scheduler hangs up, or at a deadline
shortly before kube-scheduler's own. The writers ask `is_open` before they write: once a call has
ended, kube-scheduler no longer counts the pod's room as taken.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from extender.model.gpu_links import indices_of
from extender.scheduler import Binding, BindRequest, Scheduler

log = logging.getLogger(__name__)


class BindCalls:
    """The open calls, at most one for each pod, and the outcomes of their Bindings."""

    def __init__(
        self,
        scheduler: Scheduler,
        now: Callable[[], float],
        flush: Callable[[], None],
        timeout_seconds: float,
    ) -> None:
        self._scheduler, self._now, self._flush = scheduler, now, flush
        self._timeout_seconds = timeout_seconds
        self._answers: dict[str, asyncio.Future[str]] = {}
        """By the pod's UID."""

    async def call(self, request: BindRequest, hung_up: asyncio.Future[Any]) -> str:
        """Wait for the pod's gang and for the write. Return the error, or "" once it is bound."""
        uid = request.uid
        if uid in self._answers:
            # A bad request must not displace the open call.
            early = self._scheduler.early_bind_answer(request)
            if early and early.error:
                return early.error
        self.finish(uid, "a newer /bind call for this pod took over")
        answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._answers[uid] = answer
        try:
            self._scheduler.bind(request, self._now())
            self._flush()
            await asyncio.wait(
                [answer, hung_up], timeout=self._timeout_seconds, return_when="FIRST_COMPLETED"
            )
        finally:
            if self._answers.get(uid) is answer:
                del self._answers[uid]
                self._scheduler.cancel_bind(uid)
                self._flush()
        if answer.done():
            return answer.result()
        return "the caller hung up" if hung_up.done() else "not bound within bindTimeoutSeconds"

    def is_open(self, uid: str) -> bool:
        return uid in self._answers

    def finish(self, uid: str, error: str) -> None:
        """End the pod's call, if one is open. An empty error is success."""
        if answer := self._answers.pop(uid, None):
            answer.set_result(error)

    def succeeded(self, binding: Binding) -> None:
        fields = {"pod": binding.pod.key, "node": binding.node, "gpus": indices_of(binding.gpus)}
        log.info("bound", extra=fields)
        self._scheduler.bind_succeeded(binding.pod.uid)
        self._flush()

    def failed(self, uid: str, cause: str, *, back_off: bool) -> None:
        """Report a Binding that is certain not to exist."""
        self._scheduler.bind_failed(uid, cause, self._now(), back_off=back_off)
        self._flush()

    def fail_waiting(self, error: str) -> None:
        """Fail the calls that wait for their gang. Those being written are left to finish."""
        for uid in [uid for uid in self._answers if self._scheduler.pods.has_plan(uid)]:
            self._scheduler.cancel_bind(uid)
            self.finish(uid, error)

    def fail_all(self, error: str) -> None:
        for uid in list(self._answers):
            self.finish(uid, error)

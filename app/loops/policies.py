"""Watch queues and disruption budgets. A cluster may lack them, or keep them from Berth."""

import asyncio
import logging
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from app.dialects.budgets import read_budget
from app.dialects.objects import BudgetObject, Named, QueueObject
from app.dialects.queue_status import read_usage
from app.dialects.queues import BERTH, KAI, read_queue
from app.kube.client import ApiError, KubeClient
from app.kube.informer import Informer
from app.runtime import Runtime
from extender.engine.actions import Report
from extender.engine.queueing import put_budget, put_queue
from extender.model.queue import Queue

log = logging.getLogger(__name__)

_Object = TypeVar("_Object", bound=Named)

_RETRY_SECONDS = 3
_FORBIDDEN, _NOT_SERVED = 403, 404


class PolicyWatch(ABC, Generic[_Object]):
    """A refusal drops nothing: an API server that is starting refuses what it will soon allow."""

    def __init__(
        self, runtime: Runtime, client: KubeClient, api: str, plural: str, kind: type[_Object]
    ) -> None:
        self.settled = False
        """It has been listed, or refused."""
        self.objects: dict[str, _Object] = {}
        """By UID."""
        self._runtime, self._engine = runtime, runtime.engine
        self._refusal = 0
        silence = runtime.settings.watch_silence_seconds
        self._informer = Informer(client, f"/apis/{api}/{plural}", kind, self, silence)
        self._informer.resource = f"{plural}.{api.partition('/')[0]}"

    @property
    def trouble(self) -> str:
        behind = not self.settled or (self.objects if self._refusal else self._informer.trouble)
        return f"{self._informer.resource}: {self._informer.trouble}" if behind else ""

    async def run(self) -> None:
        while True:
            try:
                await self._informer.run(fatal=(_FORBIDDEN, _NOT_SERVED))
            except ApiError as error:
                if error.status == _FORBIDDEN != self._refusal:
                    fields = {"resource": self._informer.resource, "cause": str(error)}
                    log.warning("cannot read a kind", extra=fields)
                if error.status == _FORBIDDEN or self.objects:
                    self.failed(str(error.status))
                self.settled, self._refusal = True, error.status
            await asyncio.sleep(_RETRY_SECONDS)

    def put(self, source: _Object, fault: str) -> None:
        self.objects[source.metadata.uid] = source
        self._apply(source, fault, present=True)

    def remove(self, source: _Object) -> None:
        if self.objects.pop(source.metadata.uid, None):
            self._apply(source, "", present=False)

    def listed(self, uids: set[str], began_at: float) -> None:
        self._runtime.metrics.lists.labels(self._informer.resource).inc()
        for uid in self.objects.keys() - uids:
            self.remove(self.objects[uid])
        self.settled, self._refusal = True, 0

    def failed(self, cause: str) -> None:
        self._runtime.metrics.watch_failures.labels(self._informer.resource, cause).inc()

    @abstractmethod
    def _apply(self, source: _Object, fault: str, *, present: bool) -> None: ...


class BudgetWatch(PolicyWatch[BudgetObject]):
    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        super().__init__(runtime, client, "policy/v1", "poddisruptionbudgets", BudgetObject)

    def _apply(self, source: BudgetObject, fault: str, *, present: bool) -> None:
        put_budget(self._engine, read_budget(source), present=present)


class QueueWatch(PolicyWatch[QueueObject]):
    def __init__(
        self, runtime: Runtime, client: KubeClient, api: str, read: dict[tuple[str, str], Queue]
    ) -> None:
        """`read` is shared by the watches of both kinds of Queue."""
        super().__init__(runtime, client, api, "queues", QueueObject)
        self._api, self._read = api, read

    def _apply(self, source: QueueObject, fault: str, *, present: bool) -> None:
        engine, name, uid = self._engine, source.metadata.name, source.metadata.uid
        old = self._read.get((self._api, name))
        if present:
            self._read[self._api, name] = read_queue(self._api, source, fault)
        elif old and old.uid == uid:
            del self._read[self._api, name]
        ours, theirs = (self._read.get((api, name)) for api in (BERTH, KAI))
        if ours and theirs and old is None:
            message = f"it is ignored, as a Queue of {BERTH} has the same name"
            engine.outbox.append(Report(theirs, "QueueShadowed", message))
        queue, before = ours or theirs, engine.queues.by_name.get(name)
        put_queue(engine, name, queue)
        if queue and (before is None or before.uid != queue.uid):
            engine.usage.restore(name, read_usage(source) if queue.uid == uid else None)
        self._runtime.flush()

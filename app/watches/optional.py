"""The watch of a kind that a cluster may not serve, or may not let Berth read."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from app.dialects.decoding.objects import ApiObject
from app.kube.client import ApiError, KubeClient
from app.kube.informer import Informer
from app.runtime.runtime import Runtime

log = logging.getLogger(__name__)

_Object = TypeVar("_Object", bound=ApiObject)

_RETRY_SECONDS = 3
_FORBIDDEN, _NOT_SERVED = 403, 404


class OptionalWatch(ABC, Generic[_Object]):
    """An informer that keeps asking for its kind while that is refused. Subclasses apply objects.

    A refusal drops nothing, as an API server that is starting refuses what it will soon allow.
    """

    def __init__(
        self,
        runtime: Runtime,
        client: KubeClient,
        apis: Sequence[str],
        plural: str,
        kind: type[_Object],
    ) -> None:
        """`apis` are the versions that Berth can read, the preferred one first."""
        self.first_list_done = False
        """Whether the kind has been listed, or refused."""
        self.objects: dict[str, _Object] = {}
        """By UID."""
        self._runtime, self._scheduler = runtime, runtime.scheduler
        self._refused_with = 0
        """The HTTP status with which the kind is being refused, or 0."""
        silence = runtime.settings.watch_silence_seconds
        group = apis[0].rpartition("/")[0]
        root = "/apis" if group else "/api"
        self._informers = [
            Informer(client, f"{root}/{a}/{plural}", kind, self, silence) for a in apis
        ]
        self.informer = self._informers[0]
        for informer in self._informers:
            informer.resource = f"{plural}.{group}" if group else plural

    @property
    def stale_reason(self) -> str:
        """Why the objects may be out of date, or "". A refused kind that had none is not."""
        behind = not self.first_list_done or (
            self.objects if self._refused_with else self.informer.stale_reason
        )
        return f"{self.informer.resource}: {self.informer.stale_reason}" if behind else ""

    @property
    def is_current(self) -> bool:
        """Whether an object that is missing does not exist: the kind is watched, or not served."""
        return not self.stale_reason and self._refused_with != _FORBIDDEN

    async def run(self) -> None:
        while True:
            try:
                await self._watch_any_version()
            except ApiError as error:
                if error.status == _FORBIDDEN and self._refused_with != _FORBIDDEN:
                    fields = {"resource": self.informer.resource, "cause": str(error)}
                    log.warning("cannot read a kind", extra=fields)
                if error.status == _FORBIDDEN or self.objects:
                    self.failed(str(error.status))
                self.first_list_done, self._refused_with = True, error.status
                self._runtime.changed.notify()
            await asyncio.sleep(_RETRY_SECONDS)

    def put(self, source: _Object, error: str) -> None:
        self.objects[source.metadata.uid] = source
        self._apply(source, error, present=True)

    def remove(self, source: _Object) -> None:
        if self.objects.pop(source.metadata.uid, None):
            self._apply(source, "", present=False)

    def agrees(self, source: _Object, error: str) -> bool:
        return self.objects.get(source.metadata.uid) == source

    def uids(self) -> set[str]:
        return set(self.objects)

    def listed(self, uids: set[str], began_at: float) -> None:
        self._runtime.metrics.lists.labels(self.informer.resource).inc()
        for uid in self.objects.keys() - uids:
            self._runtime.metrics.drift.labels(self.informer.resource).inc()
            self.remove(self.objects[uid])
        self.first_list_done, self._refused_with = True, 0
        self._runtime.changed.notify()

    def failed(self, cause: str) -> None:
        self._runtime.metrics.watch_failures.labels(self.informer.resource, cause).inc()

    async def _watch_any_version(self) -> None:
        for informer in self._informers:
            self.informer = informer
            try:
                await informer.run(fatal=(_FORBIDDEN, _NOT_SERVED))
            except ApiError as error:
                if error.status == _FORBIDDEN or informer is self._informers[-1]:
                    raise

    @abstractmethod
    def _apply(self, source: _Object, error: str, *, present: bool) -> None: ...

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
_Record = TypeVar("_Record")

_RETRY_SECONDS = 3
_FORBIDDEN, _NOT_SERVED = 403, 404


class OptionalKind(ABC, Generic[_Object, _Record]):
    """A record of each object of a kind, from an informer that keeps asking while it is refused.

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
        self.objects: dict[str, _Record] = {}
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
        return not (self.stale_reason or self.is_forbidden)

    @property
    def is_forbidden(self) -> bool:
        return self._refused_with == _FORBIDDEN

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
                self._on_list_done()
                self._runtime.changed.notify()
            await asyncio.sleep(_RETRY_SECONDS)

    @abstractmethod
    def put(self, source: _Object, error: str) -> None: ...

    def remove(self, source: _Object) -> None:
        self._drop(source.metadata.uid)

    def agrees(self, source: _Object, error: str) -> bool:
        return self.objects.get(source.metadata.uid) == self._record_of(source)

    def uids(self) -> set[str]:
        return set(self.objects)

    def listed(self, uids: set[str], began_at: float) -> None:
        self._runtime.metrics.lists.labels(self.informer.resource).inc()
        for uid in self.objects.keys() - uids:
            self._runtime.metrics.drift.labels(self.informer.resource).inc()
            self._drop(uid)
        self.first_list_done, self._refused_with = True, 0
        self._on_list_done()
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

    def _on_list_done(self) -> None:
        """Follow a list, or its refusal."""

    @abstractmethod
    def _record_of(self, source: _Object) -> _Record: ...

    @abstractmethod
    def _drop(self, uid: str) -> None: ...


class OptionalWatch(OptionalKind[_Object, _Object]):
    """An optional kind whose objects are kept as they were decoded. Subclasses apply them."""

    def put(self, source: _Object, error: str) -> None:
        self.objects[source.metadata.uid] = source
        self._apply(source, error, present=True)

    def _record_of(self, source: _Object) -> _Object:
        return source

    def _drop(self, uid: str) -> None:
        if source := self.objects.pop(uid, None):
            self._apply(source, "", present=False)

    @abstractmethod
    def _apply(self, source: _Object, error: str, *, present: bool) -> None: ...

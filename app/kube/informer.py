"""The one list-and-watch loop, for any kind of object, like client-go's informer.

It lists the kind a page at a time, watches from the list's version, and lists again when the server
no longer has that version. A page that fails is asked for again, and each retry honours
`Retry-After`. It keeps no objects: each goes to an `EventHandler`.

The API server is asked to end each watch well inside the silence deadline. A healthy watch
therefore speaks or ends in time even when nothing happens, and silence always means a fault.
"""

import asyncio
import logging
import math
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Container, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from typing import Generic, Protocol, TypeVar

import msgspec

from app.dialects.decoding.lenient import decode_json, salvage
from app.dialects.decoding.objects import ApiObject
from app.kube.client import ApiError, KubeClient, SilenceError
from app.pacing import ChangeNotifier

log = logging.getLogger(__name__)

PAGE_SIZE = 500
_TURN_SECONDS = 0.0003
"""How long objects are applied between yields. A verb needs several turns of the event loop."""
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.1, 5.0
_PAGE_ATTEMPTS = 10
_CATCH_UP_SECONDS = 5
_RELIST_STATUSES = (410, 504)
"""The watch's version is too old for the server or, after its etcd was restored, too new."""

_Object = TypeVar("_Object", bound=ApiObject)
_Handled = TypeVar("_Handled", bound=ApiObject, contravariant=True)


class EventHandler(Protocol[_Handled]):
    """What an `Informer` calls."""

    def put(self, source: _Handled, error: str) -> None:
        """Take a new or changed object. `error` says what could not be read of it."""

    def remove(self, source: _Handled) -> None: ...

    def listed(self, uids: set[str], began_at: float) -> None:
        """End a full list. Whatever was known before it began, and is not in `uids`, is gone."""

    def failed(self, cause: str) -> None: ...


class _ListMetadata(msgspec.Struct):
    version: str = msgspec.field(default="", name="resourceVersion")
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Informer(Generic[_Object]):
    """The list and watch of one path."""

    def __init__(
        self,
        client: KubeClient,
        path: str,
        kind: type[_Object],
        handler: EventHandler[_Object],
        silence_seconds: float,
        selectors: Mapping[str, str] | None = None,
    ) -> None:
        self.resource = path.rpartition("/")[2]
        self.stale_reason = "not listed yet"
        """Why the cache may be behind, or "" while the watch is live."""
        self.progress = ChangeNotifier()
        """Notified after each full list, and each event of the watch."""
        self._client = client
        self._path = path
        self._selectors = selectors or {}
        self._kind = kind
        self._handler = handler
        self._silence_seconds = silence_seconds
        self._version = ""
        self._heard_at = time.monotonic()
        self._turn_ends_at = 0.0
        self.listed_from = -math.inf
        """When the latest list began, on the steady clock."""
        self._list_after = 0.0
        self._goal = 0
        """The version that someone waits for the watch to reach."""
        self._watching: asyncio.Timeout | None = None
        self._changed: set[str] | None = None

    def age_seconds(self) -> float:
        return time.monotonic() - self._heard_at

    def pages(self) -> AsyncIterator[_Page]:
        return pages(self._client, self._path, self._selectors)

    def read(self, raw: msgspec.Raw) -> tuple[_Object, str]:
        return decode(raw, self._kind)

    @contextmanager
    def noting_changes(self) -> Iterator[set[str]]:
        """Collect the UIDs of all that the handler is told of meanwhile."""
        self._changed = set()
        try:
            yield self._changed
        finally:
            self._changed = None

    def relist(self) -> None:
        self._list_after = time.monotonic()
        self._interrupt()

    async def catch_up(self, since: float) -> None:
        """Return once the handler has every change made before `since`, on the steady clock.

        A large list takes long, so the watch gets a moment to show that it has come as far.
        """
        if self.listed_from >= since:
            return
        first = await anext(self.pages())
        if first.metadata.next_page and first.metadata.version.isdecimal():
            self._goal = int(first.metadata.version)
            self._interrupt()
            await self.progress.wait_while(self._is_short_of_goal, _CATCH_UP_SECONDS)
            if not self._is_short_of_goal():
                return
        self.relist()
        await self.progress.wait_while(lambda: self.listed_from < since)

    async def run(self, fatal: Container[int] = ()) -> None:
        """Keep the handler current until cancelled, or refused with a `fatal` status."""
        failures = 0
        while True:
            try:
                just_listed = not self._version or self.listed_from < self._list_after
                if just_listed:
                    await self._list()
                await self._watch_until_interrupted(just_listed)
                failures = 0
            except Exception as error:
                if isinstance(error, ApiError) and error.status in fatal:
                    self.stale_reason, self._version = str(error), ""
                    raise
                failures = failures + 1 if self.stale_reason else 1
                self._note_failure(error)
                await asyncio.sleep(_pause_after(error, failures))

    async def _list(self) -> None:
        began_at, uids = time.monotonic(), set()
        coming = pages(self._client, self._path, self._selectors, self._note_failure)
        async with aclosing(_one_ahead(coming)) as listed:
            async for page in listed:
                for raw in page.items or ():
                    uids.add((await self._apply("ADDED", raw)).metadata.uid)
        self._handler.listed(uids, began_at)
        self._version, self._heard_at = page.metadata.version, time.monotonic()
        self.listed_from, self._goal = began_at, 0
        self.progress.notify()

    def _is_short_of_goal(self) -> bool:
        return self._goal > (int(self._version) if self._version.isdecimal() else 0)

    def _interrupt(self) -> None:
        if self._watching and not self._watching.expired():
            self._watching.reschedule(0)

    async def _watch_until_interrupted(self, just_listed: bool) -> None:
        if self.listed_from < self._list_after:
            return
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._watching:
                    await self._watch(just_listed)
        finally:
            self._watching = None

    async def _watch(self, just_listed: bool) -> None:
        # After a failure an open connection proves nothing, so ask for one that ends soon.
        # Such a watch also gets a bookmark soon, which shows how far it has come.
        trusted = (just_listed or not self.stale_reason) and not self._is_short_of_goal()
        query = {
            **self._selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": max(int(self._silence_seconds * 2 / 3), 1) if trusted else 1,
        }
        opened_at = time.monotonic()
        async with self._client.stream(self._path, query, self._silence_seconds) as chunks:
            if just_listed:
                self._heard()
            async for line in _lines(chunks):
                event: _Event = decode_json(line, _Event)
                if event.type == "ERROR":
                    raise ApiError.from_status(500, bytes(event.object))
                source = await self._apply(event.type, event.object)
                self._version = source.metadata.resource_version or self._version
                self._heard()
        if self._heard_at <= opened_at and time.monotonic() - opened_at < _FIRST_RETRY_SECONDS:
            raise ApiError(0, "the watch was closed as soon as it opened")
        self._heard()

    async def _apply(self, change: str, raw: msgspec.Raw) -> _Object:
        source, error = decode(raw, self._kind)
        if self._changed is not None:
            self._changed.add(source.metadata.uid)
        try:
            if change == "DELETED":
                self._handler.remove(source)
            elif change != "BOOKMARK" and source.metadata.name:
                self._handler.put(source, error)
        except Exception:
            # Failing the watch would replay this object for ever, and hide all those behind it.
            log.exception("cannot apply an object", extra={self.resource: source.metadata.name})
        if time.monotonic() > self._turn_ends_at:
            await asyncio.sleep(0)
            self._turn_ends_at = time.monotonic() + _TURN_SECONDS
        return source

    def _heard(self) -> None:
        if self.stale_reason:
            log.info("watch is live", extra={"resource": self.resource})
        self.stale_reason, self._heard_at = "", time.monotonic()
        self.progress.notify()

    def _note_failure(self, error: Exception) -> None:
        expected = isinstance(error, ApiError)
        if isinstance(error, ApiError):
            silent = isinstance(error, SilenceError)
            cause = "silence" if silent else str(error.status or "connection")
            relist = error.status in _RELIST_STATUSES
        else:
            cause, relist = "unreadable", True
        if relist:
            self._version = ""
        self.stale_reason = str(error) or cause
        self._handler.failed(cause)
        fields = {"resource": self.resource, "cause": self.stale_reason, "relist": relist}
        log.warning("watch failed", extra=fields, exc_info=not expected)


async def pages(
    client: KubeClient,
    path: str,
    selectors: Mapping[str, str] | None = None,
    on_retry: Callable[[ApiError], None] = lambda error: None,
) -> AsyncIterator[_Page]:
    """Yield a list's pages. One that fails is tried again, so that those before it are not lost.

    The first is tried again only if the server asks for that.
    """
    query, failures = {"limit": PAGE_SIZE, "continue": "", **(selectors or {})}, 0
    while True:
        try:
            body = await client.request_once("GET", path, query=query, seconds=60)
        except ApiError as error:
            failures += 1
            may_retry = error.retry_after_seconds or (error.is_transient and query["continue"])
            if not may_retry or failures == _PAGE_ATTEMPTS:
                raise
            on_retry(error)
            await asyncio.sleep(_pause_after(error, failures))
            continue
        page: _Page = decode_json(body, _Page)
        yield page
        if not page.metadata.next_page:
            return
        query["continue"], failures = page.metadata.next_page, 0


def _pause_after(error: Exception, failures: int) -> float:
    """Return the seconds before a retry: a back-off with jitter, and at least `Retry-After`."""
    back_off = min(_FIRST_RETRY_SECONDS * 2.0 ** min(failures - 1, 16), _LAST_RETRY_SECONDS)
    asked = error.retry_after_seconds if isinstance(error, ApiError) else 0
    return max(back_off * random.uniform(0.5, 1), asked)


async def _one_ahead(listed: AsyncIterator[_Page]) -> AsyncGenerator[_Page, None]:
    """Yield the pages, while the API server works on the next one."""
    coming = asyncio.ensure_future(anext(listed, None))
    try:
        while page := await coming:
            coming = asyncio.ensure_future(anext(listed, None))
            yield page
    finally:
        if not (coming.cancel() or coming.cancelled()):
            coming.exception()


def decode(raw: msgspec.Raw, kind: type[_Object]) -> tuple[_Object, str]:
    """Return the object, and what could not be read of it."""
    try:
        return decode_json(raw, kind), ""
    except msgspec.ValidationError:
        return salvage(decode_json(raw), kind)


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Split a stream into lines of any length. aiohttp's own reader has a limit."""
    started: list[bytes] = []
    async for chunk in chunks:
        *complete, rest = chunk.split(b"\n")
        for line in complete:
            if whole := b"".join([*started, line]).strip():
                yield whole
            started.clear()
        started.append(rest)
    if any(started):
        raise ApiError(0, "the watch ended in the middle of an event")

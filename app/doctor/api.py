"""A client that gives whole API objects as plain JSON, for commands that run once."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from app.kube.client import ApiError, KubeClient
from app.kube.informer import pages

Json = dict[str, Any]

_POLL_SECONDS = 0.2

_Result = TypeVar("_Result")


class JsonApi:
    """A `KubeClient` whose replies are decoded to dicts."""

    def __init__(self, client: KubeClient) -> None:
        self.client = client

    async def call(self, method: str, path: str, body: object = None, **query: str) -> Json:
        reply: Json = json.loads(await self.client.request(method, path, body, query))
        return reply

    async def find(self, path: str, **query: str) -> Json | None:
        """Get an object, or return None if there is none."""
        try:
            return await self.call("GET", path, None, **query)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def each(self, path: str, **selectors: str) -> AsyncIterator[Json]:
        async for page in pages(self.client, path, selectors):
            for raw in page.items or ():
                yield json.loads(bytes(raw))


def key_of(item: Json) -> str:
    return "/".join(filter(None, map(item["metadata"].get, ("namespace", "name"))))


async def poll(ask: Callable[[], Awaitable[_Result]], seconds: float) -> _Result | None:
    """Return the first answer that is true, or None if none comes in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not (answer := await ask()):  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)
            return answer
    return None

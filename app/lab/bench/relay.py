"""Stand between Berth and the API server, and make up the watch on pods.

An API server on a small machine cannot take a thousand writes a second. All else is passed on.
Run as `python -m app.lab.bench.relay PORT NODES SERVER CERTIFICATE [constrained]`.
"""

import asyncio
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice

import aiohttp
import uvloop
from aiohttp import web

from app.lab.bench.population import PODS_PER_NODE, Population
from app.lab.bench.realistic_objects import CREATED
from app.lab.control_plane.processes import LOOPBACK

EVENTS_PER_POD = 5

_PASSED = ("Authorization", "Accept", "Accept-Encoding", "Content-Type", "Content-Encoding")
_GONE = b'{"type":"ERROR","object":{"code":410,"message":"too old resource version"}}\n'
_BOOKMARK = b'{"type":"BOOKMARK","object":{}}\n'
_ENDING = f'"metadata":{{"deletionTimestamp":"{CREATED}","deletionGracePeriodSeconds":30,'.encode()
_TICK_SECONDS, _MOST_PER_TICK = 0.005, 200


def rollouts(population: Population) -> Iterator[bytes]:
    """Replace one pod after another, for ever. The cluster keeps its size."""
    living = sorted(population.services + population.gpu_pods, key=lambda pod: hash(pod.name))

    def event(change: str, pod: bytes) -> bytes:
        return b'{"type":"%s","object":%s}\n' % (change.encode(), pod)

    for number in count():
        old = living[number % len(living)]
        new = living[number % len(living)] = old._replace(name=f"{old.workload.name}-r{number}")
        ending, running = (population.text_of(each) for each in (old, new))
        ending = ending.replace(b'"metadata":{', _ENDING, 1)
        yield event("MODIFIED", ending)
        yield event("DELETED", ending)
        yield event("ADDED", population.text_of(new._replace(node="", devices="")))
        yield event("MODIFIED", running.replace(b'"phase":"Running"', b'"phase":"Pending"'))
        yield event("MODIFIED", running)


class _Relay:
    def __init__(self, population: Population, server: str, certificate: str) -> None:
        self._events = rollouts(population)
        self._server, self._tls = server, ssl.create_default_context(cafile=certificate)
        self._session: aiohttp.ClientSession | None = None
        self._lines: asyncio.Queue[bytes] = asyncio.Queue(1)

    async def expire(self, _: web.Request) -> web.Response:
        await self._send(_GONE)
        return web.Response()

    async def play(self, request: web.Request) -> web.Response:
        """Send so many events, at no more than a rate, and answer when they have gone."""
        events, rate = int(request.query["events"]), float(request.query["rate"])
        began, sent = time.monotonic(), 0
        while sent < events:
            due = min(int((time.monotonic() - began) * rate), events, sent + _MOST_PER_TICK)
            await self._send(b"".join(islice(self._events, due - sent)))
            await asyncio.sleep(_TICK_SECONDS if due - sent < _MOST_PER_TICK else 0)
            sent = due
        return web.Response(text=str(events / (time.monotonic() - began)))

    async def answer(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse()
        with suppress(ConnectionError):
            if request.path == "/api/v1/pods" and "watch" in request.query:
                await self._watch(request, response)
            else:
                await self._pass_on(request, response)
        return response

    async def _send(self, lines: bytes) -> None:
        await self._lines.put(lines)
        await self._lines.join()

    async def _watch(self, request: web.Request, response: web.StreamResponse) -> None:
        await response.prepare(request)
        lines = b""
        while lines != _GONE:
            try:
                lines = await asyncio.wait_for(self._lines.get(), 1)
                self._lines.task_done()
            except TimeoutError:
                lines = _BOOKMARK
            await response.write(lines)

    async def _pass_on(self, request: web.Request, response: web.StreamResponse) -> None:
        patient = aiohttp.ClientTimeout()
        self._session = self._session or aiohttp.ClientSession(
            auto_decompress=False, timeout=patient
        )
        async with self._session.request(
            request.method,
            self._server + request.path_qs,
            headers={key: request.headers[key] for key in _PASSED if key in request.headers},
            data=await request.read() or None,
            ssl=self._tls,
        ) as reply:
            response.set_status(reply.status)
            response.headers.update({k: reply.headers[k] for k in _PASSED if k in reply.headers})
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)


if __name__ == "__main__":
    port, nodes = map(int, sys.argv[1:3])
    population = Population(nodes, nodes * PODS_PER_NODE, constrained=bool(sys.argv[5:]))
    relay = _Relay(population, *sys.argv[3:5])
    site = web.Application()
    site.router.add_post("/relay/expire", relay.expire)
    site.router.add_post("/relay/play", relay.play)
    site.router.add_route("*", "/{path:.*}", relay.answer)
    web.run_app(site, host=LOOPBACK, port=port, access_log=None, loop=uvloop.new_event_loop())

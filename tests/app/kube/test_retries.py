"""What is sent again after a refusal, and after how long a pause."""

import asyncio
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from aiohttp import web

from app.dialects.decoding.objects import ApiObject
from app.kube.client import ApiError
from app.kube.informer import Informer, pages
from app.settings import Settings
from app.writers import binder
from tests.app.kube.servers import client_of, refusal

BUDGET = {"causes": [{"reason": "DisruptionBudget"}], "retryAfterSeconds": 10}


@pytest.fixture
def pauses(monkeypatch):
    """The pauses that were asked for. Each moves the steady clock on, and takes no time."""
    asked, sleep, monotonic = [], asyncio.sleep, time.monotonic

    async def note(seconds):
        if seconds:
            asked.append(seconds)
        await sleep(0)

    clock = SimpleNamespace(monotonic=lambda: monotonic() + sum(asked))
    for module in ("app.kube.client", "app.kube.informer", "app.writers.binder"):
        monkeypatch.setattr(f"{module}.time", clock)
    monkeypatch.setattr(asyncio, "sleep", note)
    return asked


def in_turn(*refusals):
    """Answer with each of these, and from then on with success."""
    left = list(refusals)
    return lambda request: left.pop(0) if left else web.json_response({})


REQUESTS = {
    "a throttled read": ("GET", [refusal(429, 8)], [8], 200),
    "a throttled write": ("PATCH", [refusal(429, 2), refusal(429, 4)], [2, 4], 200),
    "flow control's own reply": (
        "POST",
        [web.Response(status=429, text="Too many requests", headers={"Retry-After": "3"})],
        [3],
        200,
    ),
    "a read of a server that is starting": ("GET", [refusal(503, 5)], [5], 200),
    "a write that may have been made": ("POST", [refusal(504, 1)], [], 504),
    "a budget's refusal": ("POST", [refusal(429, 10, **BUDGET)], [], 429),
    "no pause named": ("GET", [refusal(429)], [], 429),
    "a pause that is no number": ("GET", [refusal(429, "soon")], [], 429),
    "a pause past the deadline": ("GET", [refusal(429, 20), refusal(429, 20)], [20], 429),
    "a refusal for good": ("GET", [refusal(403, 1)], [], 403),
    "throttled without end": ("GET", [refusal(429, 1) for _ in range(10)], [1] * 9, 429),
}


@pytest.mark.parametrize(("method", "replies", "paused", "status"), REQUESTS.values(), ids=REQUESTS)
def test_a_request_honours_retry_after(tmp_path, pauses, method, replies, paused, status):
    async def run():
        async with client_of(in_turn(*replies), tmp_path) as client:
            try:
                return await client.request(method, "/x") and 200
            except ApiError as error:
                return error.status

    assert (asyncio.run(run()), pauses) == (status, paused)


class Listing:
    """Three pages of one object each, with refusals by page or for the watch."""

    def __init__(self, refusals):
        self.asked, self._refusals = [], refusals

    def __call__(self, request):
        page = "watch" if "watch" in request.query else int(request.query["continue"] or 0)
        self.asked.append(page)
        if self._refusals.get(page):
            return self._refusals[page].pop(0)
        if page == "watch":
            return refusal(403)
        metadata = {"resourceVersion": "7", "continue": str(page + 1) if page < 2 else ""}
        item = {"metadata": {"name": f"n{page}", "uid": f"u{page}"}}
        return web.json_response({"metadata": metadata, "items": [item]})


def inform(folder, listing):
    """Run an informer until its watch is forbidden, and return its handler."""

    async def run():
        async with client_of(listing, folder) as client:
            await Informer(client, "/things", ApiObject, handler, 30).run(fatal=[403])

    handler = Mock()
    with pytest.raises(ApiError):
        asyncio.run(run())
    return handler


IN_STREAM = '{"type":"ERROR","object":{"code":429,"details":{"retryAfterSeconds":6}}}\n'
LISTS = {
    "a throttled page": ({1: [refusal(429, 8)]}, [0, 1, 1, 2, "watch"], 8, "429"),
    "a throttled first page": ({0: [refusal(429, 8)]}, [0, 0, 1, 2, "watch"], 8, "429"),
    "a page that fails": ({2: [refusal(500)]}, [0, 1, 2, 2, "watch"], 0.05, "500"),
    "a list that has expired": ({1: [refusal(410)]}, [0, 1, 0, 1, 2, "watch"], 0.05, "410"),
    "a throttled watch": ({"watch": [refusal(429, 9)]}, [0, 1, 2, "watch", "watch"], 9, "429"),
    "throttled within the watch": (
        {"watch": [web.Response(text=IN_STREAM)]},
        [0, 1, 2, "watch", "watch"],
        6,
        "429",
    ),
    "an absurd pause": ({1: [refusal(429, 10**400)]}, [0, 1, 1, 2, "watch"], 60, "429"),
}


@pytest.mark.parametrize(("refusals", "asked", "least", "cause"), LISTS.values(), ids=LISTS)
def test_an_informer_repeats_only_what_failed(tmp_path, pauses, refusals, asked, least, cause):
    listing = Listing(refusals)

    handler = inform(tmp_path, listing)

    [pause] = pauses
    assert listing.asked == asked
    assert least <= pause <= least + 0.05
    handler.failed.assert_called_once_with(cause)
    assert [each.args[0] for each in handler.listed.call_args_list] == [{"u0", "u1", "u2"}]


@pytest.mark.parametrize(("page", "attempts"), [(0, 1), (1, 10)])
def test_a_list_gives_up_on_a_server_that_stays_down(tmp_path, pauses, page, attempts):
    listing = Listing({page: [refusal(500) for _ in range(20)]})

    async def run():
        async with client_of(listing, tmp_path) as client:
            return [each async for each in pages(client, "/things")]

    with pytest.raises(ApiError):
        asyncio.run(run())
    assert listing.asked.count(page) == attempts


def bind(folder, monkeypatch, answer, is_open):
    """Bind one pod, and return the calls that its outcome is reported to."""
    monkeypatch.setattr(binder, "_body", lambda *_: {})
    runtime = Mock(settings=Settings(), spawn=asyncio.create_task)
    runtime.bind_calls.is_open = is_open
    pod = SimpleNamespace(namespace="default", name="p", key="default/p", uid="u")
    binding = Mock(pod=pod, node="n", ordered=False, holder_pods=())

    async def run():
        async with client_of(answer, folder) as client:
            await binder.Binder(runtime, client, Mock()).bind((binding,))

    asyncio.run(run())
    return runtime.bind_calls


def test_a_throttled_binding_waits_as_asked_and_is_not_given_up(tmp_path, monkeypatch, pauses):
    answer = in_turn(*(refusal(429, 2) for _ in range(6)))

    calls = bind(tmp_path, monkeypatch, answer, lambda uid: True)

    assert sum(pauses) == pytest.approx(12, abs=1)
    assert (calls.succeeded.call_count, calls.failed.call_count) == (1, 0)


def test_a_throttled_binding_frees_its_room_once_its_call_ends(tmp_path, monkeypatch, pauses):
    answer = Mock(side_effect=in_turn(refusal(429, 30)))

    calls = bind(tmp_path, monkeypatch, answer, lambda uid: sum(pauses) < 1)

    assert (answer.call_count, sum(pauses)) == (1, 1)
    assert (calls.succeeded.call_count, calls.failed.call_count) == (0, 1)

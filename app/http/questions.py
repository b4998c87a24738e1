"""Answers a question on a copy of the state, so that the verbs do not wait for it."""

from collections.abc import Callable

from fastapi import Response
from pydantic import BaseModel

from app.dialects.workloads.catalog import GroupKind
from app.http.wire import BadRequestError
from app.runtime.runtime import Runtime
from extender.scheduler import NOT_SYNCED


def require_sync(runtime: Runtime) -> None:
    if not runtime.scheduler.synced:
        raise BadRequestError(runtime.leadership.standby_reason() or NOT_SYNCED, 503)


async def ask(runtime: Runtime, question: Callable[[], BaseModel]) -> Response:
    """Return the question's reply as JSON. Raises `BadRequestError` or `CutShortError`.

    Berth watches only the kinds that pods refer to. If the question needs another, its watch is
    started, and the question is asked once more when it has been listed.
    """
    require_sync(runtime)
    catalog = runtime.reader.grouper.catalog

    def answer() -> tuple[str | BadRequestError, set[GroupKind]]:
        needed: set[GroupKind] = set()
        catalog.on_unlisted_kind = needed.add
        try:
            reply: str | BadRequestError = question().model_dump_json(by_alias=True)
        except BadRequestError as refusal:
            reply = refusal
        return reply, needed

    listed = set(catalog.listed)
    reply, needed = await runtime.questions.run(answer)
    for kind in needed:
        catalog.on_unlisted_kind(kind)
    if needed & (catalog.listing | (catalog.listed - listed)):
        await runtime.wait_while(lambda: not needed.isdisjoint(catalog.listing))
        reply, _ = await runtime.questions.run(answer)
    if isinstance(reply, BadRequestError):
        raise reply
    return Response(reply, media_type="application/json")

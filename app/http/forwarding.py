"""Forwards read-only requests from a standby to the leader, since a Service picks any replica."""

import httpx
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from app.http.access import PUBLIC_ROUTES
from app.http.wire import json_response
from app.kube.leadership import Leadership
from app.registration import TOKEN_HEADER

_FORWARDED = "berth-forwarded"
_REQUEST_HEADERS = ("accept", "content-length", "content-type", "if-none-match")
_CALLER_HEADERS = (TOKEN_HEADER, "authorization", "x-forwarded-for")
"""The leader checks the caller again."""
_HOP_HEADERS = ("connection", "date", "transfer-encoding")
_DEADLINES = httpx.Timeout(120, connect=3)


class ForwardToLeader:
    """ASGI middleware. It answers probes and metrics itself, and forwards a request only once."""

    def __init__(self, api: ASGIApp, leadership: Leadership, port: int) -> None:
        self._api, self._leadership, self._port = api, leadership, port

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        is_own = scope["path"] in PUBLIC_ROUTES or _FORWARDED in request.headers
        if is_own or not (address := await self._leadership.other_leader_address()):
            return await self._api(scope, receive, send)
        async with httpx.AsyncClient(timeout=_DEADLINES, trust_env=False, verify=False) as client:
            response = await self._forward(client, address, request)
            return await response(scope, receive, send)

    async def _forward(self, client: httpx.AsyncClient, address: str, request: Request) -> Response:
        target = b"?".join(filter(None, map(request.scope.get, ("raw_path", "query_string"))))
        passed_on = (*_REQUEST_HEADERS, *_CALLER_HEADERS)
        headers = {key: request.headers[key] for key in passed_on if key in request.headers}
        try:
            forwarded = client.build_request(
                request.method,
                httpx.URL(scheme="http", host=address, port=self._port, raw_path=target),
                headers=headers | {_FORWARDED: "1"},
                content=request.stream() if request.method == "POST" else None,
            )
            reply = await client.send(forwarded, stream=True)
        except (httpx.InvalidURL, UnicodeError, ClientDisconnect) as error:
            return json_response({"Error": f"cannot read the request: {error!r}"}, 400)
        except httpx.HTTPError as error:
            words = (
                f"{self._leadership.standby_reason()}, and cannot reach it at {address}: {error!r}"
            )
            return json_response({"Error": words}, 503)
        kept = {key: value for key, value in reply.headers.items() if key not in _HOP_HEADERS}
        return StreamingResponse(reply.aiter_raw(), reply.status_code, kept)

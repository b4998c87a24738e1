"""Access control for the read-only routes: local callers, and those whom RBAC allows."""

from collections.abc import Sequence
from ipaddress import IPv6Address, ip_address
from typing import TYPE_CHECKING

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from app.http.wire import json_response
from app.registration import TOKEN_AUDIENCE, TOKEN_HEADER

if TYPE_CHECKING:
    from app.kube.reviews import Reviewer

PUBLIC_ROUTES = ("/healthz", "/readyz", "/metrics")
ANONYMOUS = "berth.anonymous"
"""A key of the scope, which is true if a public route's caller may be anyone."""

_ONLY_PUBLIC = "only /healthz, /readyz and /metrics answer"
_CLOSED = (
    f"{_ONLY_PUBLIC} other machines; ask on loopback,"
    " or give berth serve --status-service so that it can check tokens"
)
_WAY_IN = (
    "the chart's status.readers can use berth status, explain, snapshot and ui,"
    f" or send a bearer token with the audience {TOKEN_AUDIENCE}"
)


class ReadersOnly:
    """ASGI middleware that checks remote callers' tokens. Without a `reviewer`, none is enough."""

    def __init__(self, api: ASGIApp, reviewer: "Reviewer | None") -> None:
        self._api, self._reviewer = api, reviewer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, refusal = Headers(scope=scope), None
        is_proxied = any(name.startswith("x-forwarded-") for name in headers)
        if not is_local(scope) or (self._reviewer and is_proxied):
            if scope["path"] in PUBLIC_ROUTES:
                scope[ANONYMOUS] = True
            else:
                refusal = await self._refusal(_token_in(headers), scope["method"])
        await (refusal or self._api)(scope, receive, send)

    async def _refusal(self, token: str, method: str) -> Response | None:
        if not self._reviewer:
            return _error(403, _CLOSED)
        if not token:
            return _error(401, f"without a token, {_ONLY_PUBLIC}")
        denial = await self._reviewer.denial(token, "get" if method == "GET" else "create")
        return _error(*denial) if denial else None


def is_local(scope: Scope) -> bool:
    """Say whether both ends are loopback. A mesh's sidecar calls the pod's IP from 127.0.0.6."""
    ends: list[Sequence[str] | None] = [scope.get("client"), scope.get("server")]
    return all(end and is_loopback(end[0]) for end in ends)


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return False
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_loopback


def _token_in(headers: Headers) -> str:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    bearer = credentials.strip() if scheme.lower() == "bearer" else ""
    return headers.get(TOKEN_HEADER) or bearer


def _error(status: int, message: str) -> Response:
    if status != 401:
        return json_response({"Error": message}, status)
    response = json_response({"Error": f"{message}; {_WAY_IN}"}, status)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response

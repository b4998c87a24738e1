"""Checks a bearer token with the API server: whose it is, and whether they may use a Service."""

import asyncio
import hashlib
import logging
from typing import Any, NamedTuple, TypeVar

import msgspec
from cachetools import TTLCache

from app.kube.client import ACCESS_REVIEWS, TOKEN_REVIEWS, ApiError, KubeClient

log = logging.getLogger(__name__)

_MAX_TOKEN_BYTES = 8192
_CACHED_REVIEWS, _CACHE_SECONDS = 1024, 10
_CONCURRENT_REVIEWS = 4
"""Anyone can cause a review, and Bindings need the same client's connections."""
_REVIEW_SECONDS = 5
"""The deadline of a review, with the wait for its turn."""

_Status = TypeVar("_Status")


class Denial(NamedTuple):
    status: int
    message: str


class _User(msgspec.Struct):
    username: str = ""
    uid: str = ""
    groups: list[str] = []
    extra: dict[str, list[str]] = {}


class _Authentication(msgspec.Struct):
    authenticated: bool = False
    audiences: list[str] = []
    user: _User = msgspec.field(default_factory=_User)


class _Authorization(msgspec.Struct):
    allowed: bool = False


class _Review(msgspec.Struct):
    status: msgspec.Raw


class Reviewer:
    """A check that admits those whom RBAC lets through the API server's proxy to a Service port."""

    def __init__(self, client: KubeClient, audience: str, namespace: str, target: str) -> None:
        """`target` is `SERVICE:PORT`, as in a rule's `resourceNames`."""
        self._client, self._audience = client, audience
        self._namespace, self._target = namespace, target
        self._denials = TTLCache[tuple[bytes, str], Denial | None](_CACHED_REVIEWS, _CACHE_SECONDS)
        self._slots = asyncio.Semaphore(_CONCURRENT_REVIEWS)
        self._last_failure = ""

    async def denial(self, token: str, verb: str) -> Denial | None:
        """Return None only if the API server has said yes to both questions."""
        if len(token) > _MAX_TOKEN_BYTES or not token.isascii():
            return Denial(401, f"a token is ASCII, and has at most {_MAX_TOKEN_BYTES} bytes")
        key = (hashlib.sha256(token.encode()).digest(), verb)
        try:
            return self._denials[key]
        except KeyError:
            pass
        try:
            async with asyncio.timeout(_REVIEW_SECONDS), self._slots:
                denial = self._denials[key] = await self._review(token, verb)
        except (ApiError, TimeoutError, msgspec.DecodeError) as error:
            return self._failed(str(error) or "no answer in time")
        self._last_failure = ""
        return denial

    async def _review(self, token: str, verb: str) -> Denial | None:
        spec: dict[str, Any] = {"token": token, "audiences": [self._audience]}
        found = await self._ask(TOKEN_REVIEWS, spec, _Authentication)
        # An authenticator that knows no audiences says yes to any token that is good for the API.
        if not (found.authenticated and self._audience in found.audiences):
            return Denial(401, f"the token is invalid, expired, or not for {self._audience}")
        user = found.user
        spec = {"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra}
        spec["resourceAttributes"] = {
            "verb": verb,
            "resource": "services",
            "subresource": "proxy",
            "namespace": self._namespace,
            "name": self._target,
        }
        if (await self._ask(ACCESS_REVIEWS, spec, _Authorization)).allowed:
            return None
        return Denial(403, f"the token's owner may not {verb} services/proxy of Berth's Service")

    async def _ask(self, path: str, spec: dict[str, Any], kind: type[_Status]) -> _Status:
        reply = await self._client.request("POST", path, {"spec": spec})
        return msgspec.json.decode(msgspec.json.decode(reply, type=_Review).status, type=kind)

    def _failed(self, cause: str) -> Denial:
        """Deny for now. The cause names Berth's account, so it goes only to the log."""
        if cause != self._last_failure:
            log.warning("cannot review a token", extra={"cause": cause})
        self._last_failure = cause
        return Denial(503, "Berth cannot check the token now; its log and berth doctor say why")

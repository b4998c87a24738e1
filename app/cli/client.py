"""What the commands need of a Berth, and the client that asks one directly over HTTP."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import httpx

from app.errors import UserError

TIMEOUT_SECONDS = 120

Query = Mapping[str, str | int]


class RefusedError(UserError):
    """An error reply, with its HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class BerthClient(Protocol):
    """A connection to Berth's read-only routes."""

    namespace: str

    async def request(self, path: str, query: Query, body: object = None) -> bytes:
        """GET a path, or POST if there is a body. Raises `UserError`."""


@dataclass(frozen=True)
class Target:
    """The options that say how to reach Berth."""

    kubeconfig: Path | None = None
    context: str | None = None
    service: str | None = None
    url: str | None = None
    snapshot: Path | None = None
    config: Path | None = None


def error_in(body: bytes) -> str:
    """Return the message of an error reply, or "" if the reply is not from Berth."""
    try:
        return str(json.loads(body)["Error"])
    except (ValueError, LookupError, TypeError):
        return ""


class DirectClient:
    """A `BerthClient` for a URL, or for routes in this process."""

    namespace = "default"

    def __init__(self, url: str, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self._url = url
        try:
            self._http = httpx.AsyncClient(
                base_url=url, transport=transport, timeout=TIMEOUT_SECONDS, trust_env=False
            )
        except httpx.InvalidURL as error:
            raise UserError(f"--url is {url!r}: {error}") from None

    async def __aenter__(self) -> "DirectClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def request(self, path: str, query: Query, body: object = None) -> bytes:
        try:
            reply = await self._http.request(
                "GET" if body is None else "POST", path, params=query, json=body
            )
        except (httpx.HTTPError, httpx.InvalidURL, OverflowError) as error:
            raise UserError(
                f"cannot reach Berth at {self._url}: {error or 'it does not answer'}"
            ) from None
        if not reply.is_success:
            words = (
                error_in(reply.content) or f"{self._url} answers {reply.status_code}; is it Berth?"
            )
            raise RefusedError(reply.status_code, words)
        return reply.content


async def request_json(berth: BerthClient, path: str, query: Query, body: object = None) -> Any:
    return decode_reply(await berth.request(path, query, body))


def decode_reply(content: bytes) -> dict[str, Any]:
    try:
        if isinstance(reply := json.loads(content), dict):
            return reply
    except ValueError:
        pass
    raise UserError(f"the reply is cut short, or is not from Berth: {content[:60]!r}")

"""Reach a Berth: through the API server as kubectl would, at an address, or over a file."""

import json
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import httpx

from app.errors import UserError
from app.settings import Settings, load_settings

TIMEOUT_SECONDS = 120

Query = Mapping[str, str | int]


class RefusedError(UserError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class BerthClient(Protocol):
    namespace: str

    async def request(self, path: str, query: Query, body: object = None) -> bytes:
        """With a body it is a POST. Raises `UserError`."""

    async def eviction_event(self, namespace: str, pod: str) -> dict[str, Any] | None:
        """Return the Event of a pod's eviction, which outlasts a restart of Berth."""


@dataclass(frozen=True)
class Target:
    kubeconfig: Path | None = None
    context: str | None = None
    service: str | None = None
    url: str | None = None
    snapshot: Path | None = None
    config: Path | None = None


@asynccontextmanager
async def connect(where: Target) -> AsyncIterator[BerthClient]:
    """A snapshot or an address comes before the kubeconfig, as the latter is always there."""
    if where.config and not where.snapshot:
        raise UserError("--config needs --snapshot: a running Berth has its own settings")
    if where.snapshot:
        async with _DirectClient(*_over_a_file(where.snapshot, where.config)) as berth:
            yield berth
    elif where.url:
        url = where.url.rstrip("/").removesuffix("/ui")
        async with _DirectClient(url if "://" in url else f"http://{url}") as berth:
            yield berth
    else:
        # The client library takes seconds to import.
        from app.cli.proxy_client import through_the_api_server

        async with through_the_api_server(where) as proxied:
            yield proxied


def error_in(body: bytes) -> str:
    """Return "" if the reply is not from Berth."""
    try:
        return str(json.loads(body)["Error"])
    except (ValueError, LookupError, TypeError):
        return ""


class _DirectClient:
    namespace = "default"

    def __init__(self, url: str, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self._url = url
        try:
            self._http = httpx.AsyncClient(
                base_url=url, transport=transport, timeout=TIMEOUT_SECONDS, trust_env=False
            )
        except httpx.InvalidURL as error:
            raise UserError(f"--url is {url!r}: {error}") from None

    async def __aenter__(self) -> "_DirectClient":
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

    async def eviction_event(self, namespace: str, pod: str) -> None:
        return None


def _over_a_file(path: Path, config: Path | None) -> tuple[str, httpx.AsyncBaseTransport]:
    """The same routes answer as for a cluster, in this process."""
    from app.snapshot.format import read_snapshot

    snapshot = read_snapshot(path)
    settings = load_settings(config) if config else snapshot.settings or Settings()
    from app.http.api import build_read_only_api
    from app.runtime.runtime import Runtime
    from app.snapshot.backend import SnapshotBackend

    handler = logging.StreamHandler()
    # The faults of single objects are told to whoever asks about those.
    handler.addFilter(lambda record: not hasattr(record, "reason"))
    logging.basicConfig(format="berth: %(message)s", handlers=[handler])
    runtime = Runtime(settings)
    runtime.backend = SnapshotBackend(runtime, snapshot)
    logging.disable(logging.WARNING)
    return "http://snapshot", httpx.ASGITransport(build_read_only_api(runtime))

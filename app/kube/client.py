"""Requests to the API server. kubernetes-asyncio authenticates and carries them.

Bodies stay raw bytes: building the library's model objects costs sixty times as much CPU as
decoding the few fields that Berth reads.
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from kubernetes_asyncio.client.configuration import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject
from kubernetes_asyncio.config import (
    list_kube_config_contexts,
    load_incluster_config,
    load_kube_config,
)
from kubernetes_asyncio.config.incluster_config import SERVICE_TOKEN_FILENAME

from app.errors import UserError
from app.kube.leadership import Leadership
from app.kube.proxies import proxy_for

log = logging.getLogger(__name__)

NOT_SENT = 499
TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"

_CONNECTIONS = 128
_LAST_LOOK_SECONDS = 0.2
_USER_AGENT = f"berth/{version('berth-scheduler')}"


class ApiError(Exception):
    """A request that failed. `status` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, status: int, message: str, body: bytes = b"") -> None:
        super().__init__(message)
        self.status, self.body = status, body

    @classmethod
    def from_status(cls, status: int, body: bytes) -> "ApiError":
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            parsed = msgspec.json.decode(body, type=_Status)
            if parsed.message or parsed.code:
                return cls(parsed.code or status, parsed.message or f"status {parsed.code}")
        return cls(status, f"HTTP {status}: {body[:200].decode(errors='replace')}", body)


class SilenceError(ApiError):
    """A connection that stayed open past its deadline with nothing on it."""


class WithheldError(ApiError):
    """A write that was not sent, as this replica does not lead or is in shadow mode."""

    def __init__(self, why: str) -> None:
        super().__init__(NOT_SENT, why)


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class KubeClient:
    """A connection to the API server. Each write first asks `leadership` whether it may be sent."""

    def __init__(
        self, kubeconfig: Path | None, context: str | None, configuration: Configuration
    ) -> None:
        self.leadership = Leadership()
        self._kubeconfig, self._context = kubeconfig, context
        self._configuration = configuration
        # Left to itself, aiohttp reads the proxy variables and ~/.netrc again for every request.
        configuration.trust_env = False
        configuration.proxy = configuration.proxy or proxy_for(str(configuration.host))
        self._transport: Any = RESTClientObject(configuration, maxsize=_CONNECTIONS)
        self._reloading = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        kubeconfig: Path | None,
        context: str | None = None,
        options: str = "--kubeconfig or --snapshot",
    ) -> AsyncIterator["KubeClient"]:
        """Use the given kubeconfig, else the pod's service account, else what kubectl would."""
        try:
            client = cls(kubeconfig, context, await _load(kubeconfig, context))
        except Exception as error:  # The loader raises whatever a damaged file leads it into.
            if kubeconfig:
                raise UserError(f"cannot use the kubeconfig {kubeconfig}: {error}") from error
            raise UserError(f"found no cluster ({error}); give {options}") from error
        try:
            yield client
        finally:
            await client._transport.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, object] | None = None,
        seconds: float = 30,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        timeout = aiohttp.ClientTimeout(total=seconds)
        async with self._open(method, path, body, query, timeout, headers) as response:
            return await response.read()

    @asynccontextmanager
    async def stream(
        self, path: str, query: Mapping[str, object], silence_seconds: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Open a long GET and yield its chunks, failing once it has been silent for too long."""
        with _as_api_errors():
            async with (
                asyncio.timeout(silence_seconds) as opening,
                self._open("GET", path, None, query, aiohttp.ClientTimeout()) as response,
            ):
                opening.reschedule(None)
                yield _chunks(response.content, silence_seconds)

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        body: object,
        query: Mapping[str, object] | None,
        deadlines: aiohttp.ClientTimeout,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        with _as_api_errors():
            for may_retry in (True, False):
                token = await self._token()
                # A review is a POST, but stores nothing.
                if method != "GET" and path not in (TOKEN_REVIEWS, ACCESS_REVIEWS):
                    await self.leadership.until_confirmed(deadlines.total or 0)
                    deadlines = self._within_lease(deadlines)
                response = await self._transport.request(
                    method,
                    f"{self._configuration.host}{path}",
                    query_params=query,
                    headers=_headers(method, token) | dict(headers or {}),
                    body=body,
                    _preload_content=False,
                    _request_timeout=deadlines,
                )
                async with response:
                    if response.status < 300:
                        yield response
                        return
                    refusal = ApiError.from_status(response.status, await response.read())
                if not (response.status == 401 and may_retry and await self._renew(token)):
                    raise refusal

    def _within_lease(self, deadlines: aiohttp.ClientTimeout) -> aiohttp.ClientTimeout:
        """Shorten a write's deadline to what is left of the Lease, or withhold the write."""
        if (seconds := self.leadership.seconds_left()) <= 0:
            raise WithheldError(self.leadership.standby_reason() or "Berth is in shadow mode")
        # aiohttp would round a long deadline up to a whole second.
        total = min(deadlines.total or seconds, seconds)
        return aiohttp.ClientTimeout(total=total, ceil_threshold=total + 1)

    async def _token(self) -> str:
        token = await self._configuration.get_api_key_with_prefix("BearerToken")
        return (token or "").strip()

    async def _renew(self, refused: str) -> bool:
        """Read the credentials again, and say whether there is now another token to try."""
        async with self._reloading:
            if await self._token() == refused:
                try:
                    self._configuration = await _load(self._kubeconfig, self._context)
                except Exception as error:
                    log.warning("cannot reload credentials", extra={"cause": str(error)})
            return await self._token() != refused


@contextmanager
def _as_api_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise SilenceError(0, "the API server did not answer in time") from error
    except (aiohttp.ClientError, OSError) as error:
        raise ApiError(0, f"cannot reach the API server: {error}") from error


async def _chunks(content: aiohttp.StreamReader, silence_seconds: float) -> AsyncIterator[bytes]:
    """Yield a stream's chunks. A deadline also passes while Berth is busy, so it looks again."""
    while True:
        try:
            async with asyncio.timeout(silence_seconds):
                chunk = await content.readany()
        except TimeoutError:
            async with asyncio.timeout(_LAST_LOOK_SECONDS):
                chunk = await content.readany()
        if not chunk:
            return
        yield chunk


def namespace_of(kubeconfig: Path | None, context: str | None) -> str:
    """Return the namespace that kubectl would use. The kubeconfig must have been loaded."""
    if _is_in_pod(kubeconfig, context):
        with suppress(OSError):
            return Path(SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()
        return "default"
    every, current = list_kube_config_contexts(str(kubeconfig) if kubeconfig else None)
    chosen = next((each for each in every if each["name"] == context), current or {})
    return str(chosen.get("context", {}).get("namespace") or "default")


def _is_in_pod(kubeconfig: Path | None, context: str | None) -> bool:
    told = kubeconfig or context or "KUBECONFIG" in os.environ
    return "KUBERNETES_SERVICE_HOST" in os.environ and not told


async def _load(kubeconfig: Path | None, context: str | None) -> Configuration:
    configuration = Configuration()
    if _is_in_pod(kubeconfig, context):
        load_incluster_config(configuration)
        return configuration
    if kubeconfig and not await asyncio.to_thread(kubeconfig.is_file):
        raise FileNotFoundError("no such file")
    path = str(kubeconfig) if kubeconfig else None
    await load_kube_config(path, context, client_configuration=configuration, persist_config=False)
    return configuration


def _headers(method: str, token: str) -> dict[str, str]:
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Accept": "application/json", "Content-Type": kind, "User-Agent": _USER_AGENT}
    return headers | {"Authorization": token} if token else headers


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}"

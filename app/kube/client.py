"""Requests to the API server.

Bodies stay raw bytes: building kubernetes-asyncio's model objects costs sixty times as much CPU as
decoding the few fields that Berth reads.
"""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote, urlencode

import aiohttp
import msgspec

from app.errors import UserError
from app.kube.kubeconfig import Connection, load_configuration
from app.kube.leadership import Leadership
from app.kube.transport import CONNECTION_ERRORS, open_session

log = logging.getLogger(__name__)

NOT_SENT = 499
TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"

_ATTEMPTS = 10
_MAX_RETRY_AFTER_SECONDS = 60
_LAST_LOOK_SECONDS = 0.2
_USER_AGENT = f"berth/{version('berth-scheduler')}"


class ApiError(Exception):
    """A request that failed. `status` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, status: int, message: str, body: bytes = b"") -> None:
        super().__init__(message)
        self.status, self.body = status, body
        self.retry_after_seconds = 0.0
        """The pause that the server has asked for before the request is sent again."""

    @classmethod
    def from_status(cls, status: int, body: bytes, retry_after: str = "") -> "ApiError":
        """Read a refusal. `retry_after` is that header, which an error within a watch lacks."""
        parsed = _Status()
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            parsed = msgspec.json.decode(body, type=_Status)
        if parsed.message or parsed.code:
            error = cls(parsed.code or status, parsed.message or f"status {parsed.code}")
        else:
            error = cls(status, f"HTTP {status}: {body[:200].decode(errors='replace')}", body)
        details = parsed.details or _Details()
        # A budget's refusal is an answer about the pod. Another victim is then the better try.
        if error.is_transient and all(each.reason != "DisruptionBudget" for each in details.causes):
            seconds = float(retry_after) if retry_after.isdecimal() else details.retry_after_seconds
            error.retry_after_seconds = min(max(seconds, 0), _MAX_RETRY_AFTER_SECONDS)
        return error

    @property
    def is_in_doubt(self) -> bool:
        """Whether the server may have carried the request out all the same."""
        return self.status == 0 or self.status >= 500

    @property
    def is_transient(self) -> bool:
        return self.is_in_doubt or self.status == 429


class SilenceError(ApiError):
    """A connection that stayed open past its deadline with nothing on it."""


class WithheldError(ApiError):
    """A write that was not sent, as this replica does not lead or is in shadow mode."""

    def __init__(self, why: str) -> None:
        super().__init__(NOT_SENT, why)


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct, rename="camel"):
    causes: tuple[_Cause, ...] = ()
    retry_after_seconds: float = 0


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""
    details: _Details | None = None


class KubeClient:
    """A connection to the API server. Each write first asks `leadership` whether it may be sent."""

    def __init__(
        self, kubeconfig: Path | None, context: str | None, configuration: Connection
    ) -> None:
        self.leadership = Leadership()
        self._kubeconfig, self._context = kubeconfig, context
        self._configuration = configuration
        self._session = open_session(configuration)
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
            client = cls(kubeconfig, context, await load_configuration(kubeconfig, context))
        except UserError:
            raise
        except Exception as error:  # The loader raises whatever a damaged file leads it into.
            if kubeconfig:
                raise UserError(f"cannot use the kubeconfig {kubeconfig}: {error}") from error
            raise UserError(f"found no cluster ({error}); give {options}") from error
        try:
            yield client
        finally:
            await client._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, object] | None = None,
        seconds: float = 30,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        """Send a request, and again after each `Retry-After` that ends within its `seconds`.

        A write that is in doubt is not repeated, as only its caller knows whether that is safe.
        """
        deadline = time.monotonic() + seconds
        for _ in range(_ATTEMPTS - 1):
            try:
                return await self.request_once(method, path, body, query, seconds, headers)
            except ApiError as error:
                pause = error.retry_after_seconds
                seconds = deadline - time.monotonic() - pause
                is_safe = method == "GET" or not error.is_in_doubt
                if not (pause and is_safe and seconds > 0):
                    raise
            await asyncio.sleep(pause)
        return await self.request_once(method, path, body, query, seconds, headers)

    async def request_once(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, object] | None = None,
        seconds: float = 30,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        """Send a request for a caller that has its own retries, which must honour `Retry-After`."""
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
        target = f"{path}?{urlencode(query)}" if query else path
        with _as_api_errors():
            for may_retry in (True, False):
                token = await self._token()
                # A review is a POST, but stores nothing.
                if method != "GET" and path not in (TOKEN_REVIEWS, ACCESS_REVIEWS):
                    await self.leadership.until_confirmed(deadlines.total or 0)
                    deadlines = self._within_lease(deadlines)
                own = _headers(method, token) | dict(headers or {})
                response = await self._session.request(
                    method,
                    f"{self._configuration.host}{target}",
                    headers=[*own.items(), *self._configuration.impersonation],
                    data=None if body is None else json.dumps(body),
                    timeout=deadlines,
                )
                async with response:
                    if response.status < 300:
                        yield response
                        return
                    refusal = ApiError.from_status(
                        response.status,
                        await response.read(),
                        response.headers.get("Retry-After", ""),
                    )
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
                    self._configuration = await load_configuration(self._kubeconfig, self._context)
                except Exception as error:
                    log.warning("cannot reload credentials", extra={"cause": str(error)})
            return await self._token() != refused


@contextmanager
def _as_api_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise SilenceError(0, "the API server did not answer in time") from error
    except aiohttp.ClientHttpProxyError as error:
        # Its own text has the proxy's URL, with any password.
        words = f"the proxy answers {error.status} {error.message}"
        raise ApiError(0, f"cannot reach the API server: {words}") from None
    except CONNECTION_ERRORS as error:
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


def _headers(method: str, token: str) -> dict[str, str]:
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Accept": "application/json", "Content-Type": kind, "User-Agent": _USER_AGENT}
    return headers | {"Authorization": token} if token else headers


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}"

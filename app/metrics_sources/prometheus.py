"""Queries to Prometheus."""

import asyncio
import math
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp
import msgspec
import numpy as np

from app.dialects.promql import Query
from app.errors import UserError
from app.files import read_text
from app.kube.proxies import proxy_for
from app.metrics_sources.node_lookup import NodeLookup, SeriesLabels
from app.metrics_sources.replies import SourceError, decode_in_batches, source_timeout
from extender.model.gpus import GpuId
from extender.model.telemetry import PollErrorCause
from extender.telemetry.readings import Floats, Poll

_MAX_REPLY_BYTES = 32 << 20
_RANGE_SECONDS = 120
_POINTS_PER_TURN = 5000


class Endpoint(NamedTuple):
    """Where Prometheus is, and how to authenticate to it."""

    url: str
    token_file: Path | None = None
    """Read for every query, so that it may be rotated."""
    authority: Path | None = None


class QueryRange(NamedTuple):
    """The points of a range query: Unix times, with both ends, and the step between them."""

    first: int
    last: int
    seconds: int


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: list[msgspec.Raw] | None = None


class _Reply(msgspec.Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None


class _Sample(msgspec.Struct, gc=False):
    metric: SeriesLabels = SeriesLabels()
    value: tuple[float, str] = (0, "NaN")
    """A native histogram has none."""


class _Line(msgspec.Struct, gc=False):
    metric: SeriesLabels = SeriesLabels()
    values: list[tuple[float, str]] = []


class _Vector(NamedTuple):
    nodes: list[str]
    values: list[float]
    gpus: list[GpuId]
    series: int
    """How many there were, with those that name no node."""
    warnings: list[str]


class Prometheus:
    """A client of Prometheus's HTTP API. A failure is raised as a `SourceError`."""

    def __init__(self, endpoint: Endpoint, timeout_seconds: float) -> None:
        _check(endpoint)
        self._url = endpoint.url.rstrip("/").removesuffix("/api/v1/query") + "/api/v1/"
        self._token_file, self._timeout_seconds = endpoint.token_file, timeout_seconds
        self._proxy = proxy_for(endpoint.url)
        try:
            context = ssl.create_default_context(cafile=endpoint.authority)
        except OSError as error:
            raise UserError(f"cannot use {endpoint.authority} as a PEM CA: {error}") from None
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=context))

    async def close(self) -> None:
        await self._session.close()

    async def poll(self, query: Query, lookup: NodeLookup) -> Poll | int:
        """Return the nodes' readings or, if no series names a node, how many series there were."""
        found = await self._vector(query.values, lookup, per_gpu=query.per_gpu)
        ages, warnings = [0.0] * len(found.nodes), found.warnings
        if found.nodes and query.ages:
            dated, oldest = await self._vector(query.ages, lookup), dict[str, float]()
            for node, age in zip(dated.nodes, dated.values, strict=True):
                oldest[node] = max(age, oldest.get(node, age))
            ages = [oldest.get(node, math.inf) for node in found.nodes]
            warnings += dated.warnings
        if not (found.nodes or warnings):
            return found.series
        error = _partial(warnings).failure if warnings else None
        return Poll(found.nodes, found.values, ages, error, found.gpus)

    async def by_pod(self, query: str, lookup: NodeLookup) -> dict[str, float]:
        """Return sums by `node/namespace/name`, less the node for a series that names none."""
        used: dict[str, float] = {}
        with _reading():
            series = _unless_partial(*await self._ask("query", query, self._timeout_seconds))
            async for samples in decode_in_batches(series, _Sample):
                for sample in samples:
                    labels = sample.metric
                    key = f"{lookup.node_of(labels)}/{labels.namespace}/{labels.pod}".lstrip("/")
                    used[key] = used.get(key, 0) + float(sample.value[1])
        return used

    async def gpus(self, query: str, lookup: NodeLookup) -> list[tuple[str, GpuId, str]]:
        """Return the node, the GPU and any pod of each series that names the first two."""
        found = []
        with _reading():
            series = _unless_partial(*await self._ask("query", query, self._timeout_seconds))
            async for samples in decode_in_batches(series, _Sample):
                for labels in (sample.metric for sample in samples):
                    if (node := lookup.node_of(labels)) and labels.gpu_id.is_known:
                        found.append((node, labels.gpu_id, labels.pod_key))
        return found

    async def over_time(
        self, query: str, steps: QueryRange, lookup: NodeLookup
    ) -> dict[str, Floats]:
        """Return each node's highest value at each step, with NaN where it has none."""
        found: dict[str, Floats] = {}
        length = (steps.last - steps.first) // steps.seconds + 1
        span = {"start": steps.first, "end": steps.last, "step": steps.seconds}
        async with source_timeout(_RANGE_SECONDS):
            series = _unless_partial(*await self._ask("query_range", query, _RANGE_SECONDS, **span))
        with _reading():
            async for lines in decode_in_batches(
                series, _Line, max(_POINTS_PER_TURN // (length + 20), 1)
            ):
                for line in lines:
                    if node := lookup.node_of(line.metric):
                        places = [int(at - steps.first) // steps.seconds for at, _ in line.values]
                        own = found.setdefault(node, np.full(length, np.nan))
                        own[places] = np.fmax(own[places], [float(v) for _, v in line.values])
        return found

    async def _vector(self, query: str, lookup: NodeLookup, *, per_gpu: bool = False) -> _Vector:
        series, warnings = await self._ask("query", query, self._timeout_seconds)
        vector = _Vector([], [], [], len(series), warnings)
        with _reading():
            async for samples in decode_in_batches(series, _Sample):
                for sample in samples:
                    labels, value = sample.metric, sample.value[1]
                    if node := lookup.node_of(labels):
                        if per_gpu:
                            vector.gpus.append(labels.gpu_id)
                            value = labels.xid or value
                        vector.nodes.append(node)
                        vector.values.append(float(value))
        return vector

    async def _ask(
        self, route: str, query: str, seconds: float, **span: int
    ) -> tuple[list[msgspec.Raw], list[str]]:
        """Return the series and the warnings."""
        status, body = await self._post(route, {"query": query, "timeout": f"{seconds:g}", **span})
        with _reading(status):
            reply = msgspec.json.decode(body, type=_Reply)
        if reply.status != "success" or reply.data is None or status != 200:
            cause = PollErrorCause.TIMEOUT if "timed out" in reply.error else PollErrorCause.REFUSED
            raise SourceError(cause, f"Prometheus refused the query: {reply.error or status}")
        if (kind := reply.data.result_type) != (wanted := "matrix" if span else "vector"):
            raise SourceError(
                PollErrorCause.UNREADABLE, f"the query gives a {kind}, and not a {wanted}"
            )
        return reply.data.result or [], reply.warnings or []

    async def _post(self, route: str, form: Mapping[str, object]) -> tuple[int, bytearray]:
        """Return the status and the body. No redirect is followed: the token is for this server."""
        body = bytearray()
        try:
            async with self._session.post(
                self._url + route,
                data=form,
                headers=await self._headers(),
                allow_redirects=False,
                proxy=self._proxy,
            ) as response:
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > _MAX_REPLY_BYTES:
                        words = f"the answer is over {_MAX_REPLY_BYTES >> 20} MiB; use a signal"
                        raise SourceError(PollErrorCause.UNREADABLE, words)
                return response.status, body
        except aiohttp.ClientConnectorCertificateError as error:
            words = "Prometheus's certificate is not trusted; see --prometheus-ca"
            raise SourceError(PollErrorCause.UNREACHABLE, words) from error
        except (aiohttp.ClientError, OSError) as error:
            raise SourceError(PollErrorCause.UNREACHABLE, "Prometheus cannot be reached") from error

    async def _headers(self) -> dict[str, str]:
        if self._token_file is None:
            return {}
        try:
            token = await asyncio.to_thread(_read_token, self._token_file)
        except UserError as error:
            raise SourceError(
                PollErrorCause.REFUSED, "the token for Prometheus cannot be read"
            ) from error
        return {"Authorization": f"Bearer {token}"}


@contextmanager
def _reading(status: int = 200) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, msgspec.DecodeError, RecursionError):
        if status != 200:
            raise SourceError(
                PollErrorCause.REFUSED, f"Prometheus answered HTTP {status}"
            ) from None
        raise SourceError(
            PollErrorCause.UNREADABLE, "the answer is not one of Prometheus's"
        ) from None


def _partial(warnings: list[str]) -> SourceError:
    return SourceError(PollErrorCause.PARTIAL, f"Prometheus's answer is partial: {warnings[0]}")


def _unless_partial(series: list[msgspec.Raw], warnings: list[str]) -> list[msgspec.Raw]:
    if warnings:
        raise _partial(warnings)
    return series


def _check(endpoint: Endpoint) -> None:
    try:
        parts = urlsplit(endpoint.url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.query or parts.fragment:
        raise UserError("--prometheus-url is no address; give one like http://prometheus:9090")
    if endpoint.authority and parts.scheme != "https":
        raise UserError("--prometheus-ca needs a --prometheus-url that begins with https://")
    if endpoint.token_file and parts.username is not None:
        raise UserError("give a user in --prometheus-url or --prometheus-token-file, not both")
    if endpoint.token_file:
        _read_token(endpoint.token_file)


def _read_token(path: Path) -> str:
    token = read_text(path).strip()
    if not (token.isascii() and token.isprintable() and token):
        raise UserError(f"{path} must hold a bearer token, on one line")
    return token

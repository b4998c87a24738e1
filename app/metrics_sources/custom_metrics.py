"""Nodes' metrics from the custom metrics API, in whichever version the cluster serves."""

import time
from urllib.parse import quote

import msgspec

from app.dialects.decoding.objects import ApiStruct
from app.dialects.decoding.times import unix_time
from app.kube.client import ApiError, KubeClient
from app.kube.discovery import versions_of
from app.metrics_sources.replies import (
    RawList,
    SourceError,
    api_error,
    decode_in_batches,
    number_in,
)
from extender.model.telemetry import PollErrorCause
from extender.telemetry.readings import Poll

_GROUP = "custom.metrics.k8s.io"


class _Described(ApiStruct):
    name: str = ""


class _Item(ApiStruct):
    described_object: _Described
    value: str | float = ""
    timestamp: str | None = None


class CustomMetrics:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._version = ""

    async def poll(self, metric: str) -> Poll | None:
        """Return None if the cluster has no such API, and no series if that has no such metric."""
        try:
            self._version = self._version or next(iter(await versions_of(self._client, _GROUP)), "")
            if not self._version:
                return None
            path = f"/apis/{self._version}/nodes/*/{quote(metric, safe='')}"
            return await _read(await self._client.request("GET", path))
        except ApiError as error:
            served, self._version = self._version, ""
            if error.status == 404:
                return Poll() if served else None
            raise api_error("the custom metrics API", error.status) from error
        except msgspec.DecodeError as error:
            words = "the custom metrics API's answer is no MetricValueList"
            raise SourceError(PollErrorCause.UNREADABLE, words) from error


async def _read(body: bytes) -> Poll:
    nodes, values, ages, now = list[str](), list[float](), list[float](), time.time()
    async for items in decode_in_batches(
        msgspec.json.decode(body, type=RawList).items or [], _Item
    ):
        for item in items:
            nodes.append(item.described_object.name)
            ages.append(now - (unix_time(item.timestamp) or now))
            values.append(number_in(item.value))
    return Poll(nodes, values, ages)

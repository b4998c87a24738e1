"""What nodes and batch pods use, from the resource metrics API. It keeps no history."""

import math
import time
from collections.abc import AsyncIterator, Mapping

import msgspec

from app.dialects.decoding.objects import UsageObject
from app.dialects.decoding.times import unix_time
from app.dialects.schedulers.koordinator import BEST_EFFORT, QOS
from app.kube.client import ApiError, KubeClient
from app.metrics_sources.replies import (
    RawList,
    SourceError,
    api_error,
    decode_in_batches,
    number_in,
)
from extender.colocation.node_usage import UsagePoll
from extender.model.node import Node
from extender.model.resources import CPU, MEMORY, MILLI
from extender.model.telemetry import PollErrorCause
from extender.telemetry.readings import Poll

_ROOT = "/apis/metrics.k8s.io/v1beta1"


class MetricsServer:
    """The `UsageSource` for a cluster without Prometheus. Its memory is the working set."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client

    async def read(self, nodes: Mapping[str, Node]) -> UsagePoll:
        items = [item async for item in self._list("nodes", {}) if item[0] in nodes]
        if not items:
            raise SourceError(
                PollErrorCause.NO_SERIES, "metrics-server has no readings of these nodes"
            )
        names, ages, *values = zip(*items, strict=True)
        batch = {"labelSelector": f"{QOS}={BEST_EFFORT}"}
        pods = [item async for item in self._list("pods", batch)]
        by_pod = [{key: used[at] for key, _, *used in pods} for at in range(len(values))]
        polls = [Poll(names, each, ages) for each in values]
        return UsagePoll(polls, by_pod, includes_cache=True)

    async def _list(
        self, plural: str, query: Mapping[str, str]
    ) -> AsyncIterator[tuple[str, float, float, float]]:
        """Yield each object's key, the age of its sample, its millicores and its bytes."""
        try:
            body = await self._client.request("GET", f"{_ROOT}/{plural}", query=query)
            async for items in decode_in_batches(
                msgspec.json.decode(body, type=RawList).items or [], UsageObject
            ):
                for item in items:
                    parts = [each.usage for each in item.containers] or [item.usage]
                    cpu, memory = (
                        sum(number_in(p.get(n, "")) for p in parts) for n in (CPU, MEMORY)
                    )
                    sampled_at = unix_time(item.timestamp) or -math.inf
                    key = f"{item.metadata.namespace}/{item.metadata.name}".lstrip("/")
                    yield key, time.time() - sampled_at, cpu * MILLI, memory
        except ApiError as error:
            if error.status == 404:
                words = "the cluster has no metrics-server; install it, or give --prometheus-url"
                raise SourceError(PollErrorCause.NO_SOURCE, words) from error
            raise api_error("metrics-server", error.status) from error
        except msgspec.DecodeError as error:
            raise SourceError(
                PollErrorCause.UNREADABLE, "metrics-server's answer is no list"
            ) from error

"""Play node-exporter and cAdvisor for the simulated nodes that say what their services use."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import httpx
from prometheus_client import Metric
from prometheus_client.registry import Collector

from app.dialects.core.nodes import read_node
from app.dialects.core.requests import pod_requests
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import NodeObject, PodObject
from app.dialects.schedulers.koordinator import BATCH_RESOURCES
from app.lab.control_plane.api_client import Cluster
from app.lab.control_plane.processes import LabError
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, MILLI

LOAD = "lab.berth.dev/load"
"""Read from a node: the percentages of its CPU and memory that services use, such as `20,30`."""

_REFRESH_SECONDS = 0.25
_Labels = tuple[tuple[str, str], ...]


class _Use(NamedTuple):
    cores: float
    used_bytes: float
    size_bytes: int = 0
    """Of a node."""


class UsageExporter(Collector):
    """The usage metrics of fake nodes. A batch pod uses its request, if the node has that left."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster.another()
        self._uses: dict[_Labels, _Use] = {}
        self._seconds, self._ages = (defaultdict[_Labels, float](float) for _ in range(2))
        self._counted_at = time.time()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._cluster.http.close()

    def collect(self) -> Iterator[Metric]:
        """Return the metrics.

        The counters bring their own timestamps, so that a late scrape does not bend a rate.
        """
        families: dict[str, Metric] = {}

        def add(name: str, labels: _Labels, value: float, at: float | None = None) -> None:
            family = families.setdefault(name, Metric(name, "Made up.", "gauge"))
            family.add_sample(name, dict(labels), value, at)

        now = time.time()
        elapsed, self._counted_at = now - self._counted_at, now
        for labels, use in self._uses.items():
            self._ages[labels] += elapsed
            self._seconds[labels] = seconds = self._seconds[labels] + use.cores * elapsed
            if use.size_bytes:
                # Core 0 only keeps time, and one other does all the work.
                for cpu, mode, own in (("0", "idle", self._ages[labels]), ("1", "user", seconds)):
                    add("node_cpu_seconds_total", (*labels, ("cpu", cpu), ("mode", mode)), own, now)
                add("node_memory_MemTotal_bytes", labels, use.size_bytes)
                add("node_memory_MemAvailable_bytes", labels, use.size_bytes - use.used_bytes)
            else:
                add("container_cpu_usage_seconds_total", labels, seconds, now)
                add("container_memory_rss", labels, use.used_bytes, now)
        return iter(families.values())

    def cores_of(self, uid: str, requested: float) -> float:
        """Return the cores that a batch pod would use on an empty node."""
        return requested

    def _follow(self) -> None:
        while not self._closed.wait(_REFRESH_SECONDS):
            with suppress(LabError, httpx.HTTPError):
                self._uses = dict(self._measure())

    def _measure(self) -> Iterator[tuple[_Labels, _Use]]:
        for item in self._cluster.call("GET", "/api/v1/nodes")["items"]:
            node = salvage(item, NodeObject)[0]
            with suppress(KeyError, ValueError):
                cpu, memory = (float(n) / 100 for n in node.metadata.annotations[LOAD].split(","))
                yield from self._measure_node(node, cpu, memory)

    def _measure_node(
        self, node: NodeObject, cpu: float, memory: float
    ) -> Iterator[tuple[_Labels, _Use]]:
        name, (millicores, size) = node.metadata.name, read_node(node).size
        cores, used = cpu * millicores / MILLI, memory * size
        selector = f"status.phase=Running,spec.nodeName={name}"
        for item in self._cluster.call("GET", "/api/v1/pods", fieldSelector=selector)["items"]:
            pod = salvage(item, PodObject)[0]
            asked, own = pod_requests(pod, []).totals, pod.metadata
            if not BATCH_RESOURCES.isdisjoint(asked):
                use = _Use(
                    min(
                        self.cores_of(own.uid, asked.get(BATCH_CPU, 0) / MILLI),
                        max(millicores / MILLI - cores, 0),
                    ),
                    min(asked.get(BATCH_MEMORY, 0), max(size - used, 0)),
                )
                cores, used = cores + use.cores, used + use.used_bytes
                where = {"node": name, "namespace": own.namespace, "pod": own.name}
                cgroup = {"container": "main", "id": f"/kubepods/besteffort/pod{own.uid}"}
                yield tuple((where | cgroup).items()), use
        yield (("instance", f"{name}:9100"),), _Use(cores, used, size)

"""Every feature of Berth's that is off by default, switched on and given something to do."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from app.dialects import names
from app.dialects.gpus.dcgm import TEMPERATURE
from app.lab.control_plane.api_client import Json
from app.lab.control_plane.crds import serve_kinds
from app.lab.control_plane.lab import Lab
from app.lab.control_plane.monitoring import Monitoring
from app.simulate.builders import policy_manifest, queue_manifest

TEAMS = ("vision", "speech", "search", "ads")
CLAIMANT, LIMITED = "serving", "sweeps"
POLICY_NAME = "steady"
POLICY = policy_manifest(
    POLICY_NAME,
    scheduleonmetric=[{"metricname": "node_load1", "operator": "LessThan"}],
    dontschedule=[{"metricname": "node_load1", "operator": "GreaterThan", "target": 100}],
)
SETTINGS: Json = {
    "usageHalfLifeSeconds": 86400,
    "telemetry": {"gpuHealth": {"enabled": True}, "allowedMetrics": ["node_load1"]},
    "colocation": {
        "enabled": True,
        "pools": [{"nodeSelector": {"network.topology.nvidia.com/spine": "spine-0"}}],
        "queries": {"nodeCpu": "cores_used", "nodeMemory": "bytes_used"},
    },
}

_SCRAPE_SECONDS = 15


def queues(gpus: int) -> list[Json]:
    """Return the usual Queues: four teams, the claimant, and one whose limit is no GPU."""
    return [*unlimited_queues(gpus, TEAMS), queue_manifest(LIMITED, 0, 0)]


def unlimited_queues(gpus: int, teams: Sequence[str]) -> list[Json]:
    return [queue_manifest(name, quota) for name, quota in quotas(gpus, teams).items()]


def quotas(gpus: int, teams: Sequence[str] = TEAMS) -> dict[str, int]:
    """Return each queue's guaranteed GPUs: a quarter for the teams, and half for the claimant."""
    return dict.fromkeys(teams, gpus // 4 // len(teams)) | {CLAIMANT: gpus // 2}


@contextmanager
def switched_on(lab: Lab, nodes: Sequence[Json]) -> Iterator[str]:
    """Create the Queues and the policy, and give the URL of a Prometheus with their readings."""
    with monitored(nodes) as monitoring:
        yield switch_on(lab, monitoring, queues(sum(map(_gpus_of, nodes))))


@contextmanager
def monitored(nodes: Sequence[Json]) -> Iterator[Monitoring]:
    """Run a Prometheus for these nodes. It needs seconds to read them, so start it early."""
    rng = random.Random(0)
    # A small fleet is scraped sooner, so that it need not wait long for its first readings.
    with Monitoring.running(min(_SCRAPE_SECONDS, max(1, len(nodes) // 64))) as monitoring:
        for node in nodes:
            readings = {"node_load1": rng.uniform(0, 20), "cores_used": 12, "bytes_used": 1 << 36}
            if _gpus_of(node):
                readings[TEMPERATURE] = rng.uniform(40, 70)
            for metric, value in readings.items():
                monitoring.exporter.set(metric, value, node=node["metadata"]["name"])
        yield monitoring


def switch_on(lab: Lab, monitoring: Monitoring, queue_manifests: Sequence[Json]) -> str:
    """Create the Queues and the policy, and return Prometheus's URL once it has readings."""
    serve_kinds(lab.cluster, [*queue_manifests, POLICY])
    monitoring.wait_for("node_load1")
    return monitoring.url


def labels(queue: str) -> dict[str, str]:
    """Return the labels of a pod that is in this Queue, and under the policy."""
    return {names.QUEUE: queue, names.TAS_POLICY: POLICY_NAME}


def _gpus_of(node: Json) -> int:
    return int(node["status"]["capacity"].get(names.GPU_RESOURCE, 0))

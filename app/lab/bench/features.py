"""Every feature of Berth's that is off by default, switched on and given something to do."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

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
    """Return the Queues. The teams are guaranteed a quarter of the GPUs, and the claimant half."""
    return [
        *(queue_manifest(team, gpus // 4 // len(TEAMS)) for team in TEAMS),
        queue_manifest(CLAIMANT, gpus // 2),
        queue_manifest(LIMITED, 0, 0),
    ]


@contextmanager
def switched_on(lab: Lab, nodes: Sequence[Json]) -> Iterator[str]:
    """Create the Queues and the policy, and give the URL of a Prometheus with their readings."""
    rng, gpus = random.Random(0), 0
    # A small fleet is scraped sooner, so that it need not wait long for its first readings.
    with Monitoring.running(min(_SCRAPE_SECONDS, max(1, len(nodes) // 64))) as monitoring:
        for node in nodes:
            readings = {"node_load1": rng.uniform(0, 20), "cores_used": 12, "bytes_used": 1 << 36}
            if own := int(node["status"]["capacity"].get("nvidia.com/gpu", 0)):
                readings[TEMPERATURE], gpus = rng.uniform(40, 70), gpus + own
            for metric, value in readings.items():
                monitoring.exporter.set(metric, value, node=node["metadata"]["name"])
        serve_kinds(lab.cluster, [*queues(gpus), POLICY])
        monitoring.wait_for("node_load1")
        yield monitoring.url

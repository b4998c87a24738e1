"""`Case`, and the helpers that all tables of cases share."""

from collections.abc import Callable
from typing import NamedTuple

from app.lab.builders import ZONE
from app.simulate.builders import node_manifest
from extender.diagnosis.result import ExternalCause
from extender.model.refusal import Refusal
from tests.support.manifest_cluster import ManifestCluster


class Case(NamedTuple):
    manifests: list
    cause: Refusal | ExternalCause
    sentence: str
    actions: str
    """Of each suggestion, with `+` between its changes."""
    then: Callable = lambda cluster: None
    by_hand: Callable | None = None
    """Makes a change whose details only the user knows."""
    new_nodes: tuple[str, list] | None = None
    """How the words of `add_nodes` end, and objects that do as they say."""
    config: dict = {}  # noqa: RUF012


def cluster_for(case):
    cluster = ManifestCluster(*case.manifests, **case.config)
    case.then(cluster)
    for metric, by_node in cluster.readings.items():
        cluster.poll(metric, **by_node)
    return cluster


def refused(message, pods):
    condition = {"type": "PodScheduled", "reason": "Unschedulable", "message": message}
    return [pod | {"status": {"conditions": [condition]}} for pod in pods]


def recreate_as_new(cluster):
    cluster.edit_job(lambda pod: pod.pop("status"))


def zones(gpus=8, **sizes):
    """Nodes such as `a0`, of which each keyword gives a zone and their number."""
    names = ((zone, f"{zone}{n}") for zone, size in sizes.items() for n in range(size))
    return [node_manifest(name, gpus, labels={ZONE: zone}) for zone, name in names]

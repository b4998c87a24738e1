"""The demo's Queues, and two pods that share a GPU once the comparison is over."""

from app.dialects import names
from app.dialects.gpus.fractions import FRACTION
from app.lab.control_plane.api_client import Cluster
from app.lab.control_plane.crds import serve_kinds
from app.lab.control_plane.processes import wait_for
from app.lab.demo.workloads import manifests
from app.simulate.builders import pod_manifest

SHARERS = {"editor-1": "0.5", "editor-2": "0.25"}


def create_queues(cluster: Cluster) -> None:
    serve_kinds(cluster, manifests("Queue"))


def share_a_gpu(cluster: Cluster) -> None:
    """Create two pods that share a GPU, and wait until they are bound."""
    for name, fraction in SHARERS.items():
        annotations = {FRACTION: fraction, names.USER: "bob"}
        pod = pod_manifest(name, 0, annotations=annotations, labels={names.QUEUE: "notebooks"})
        cluster.create(pod)
    wait_for(
        lambda: all("nodeName" in cluster.pods()[name]["spec"] for name in SHARERS), "the sharers"
    )

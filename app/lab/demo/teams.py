"""The demo's Queues, and two pods that share a GPU once the comparison is over."""

from functools import partial

from app.dialects import names
from app.dialects.fractions import FRACTION, variable, wiring_for
from app.dialects.queues import BERTH
from app.lab.builders import pod_manifest
from app.lab.cluster import Cluster
from app.lab.demo.workloads import manifests
from app.lab.processes import answers, wait_for
from extender.model.gpus import Share

SHARERS = {"editor-1": "0.5", "editor-2": "0.25"}


def create_queues(cluster: Cluster) -> None:
    serve_queues(cluster)
    for queue in manifests("Queue"):
        cluster.create(queue)


def serve_queues(cluster: Cluster) -> None:
    """The chart is not part of the package, so this CRD stands in for its own."""
    group, version = BERTH.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    spec = {"group": group, "scope": "Cluster", "names": {"kind": "Queue", "plural": "queues"}}
    cluster.create(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"queues.{group}"},
            "spec": spec | {"versions": [served | {"schema": schema}]},
        }
    )
    wait_for(partial(answers, cluster.http, f"/apis/{BERTH}/queues"), "Queues to be served")


def share_a_gpu(cluster: Cluster) -> None:
    """The demo has no webhook, so they are wired by hand."""
    for name, fraction in SHARERS.items():
        pod = pod_manifest(
            name, 0, annotations={FRACTION: fraction}, labels={names.QUEUE: "notebooks"}
        )
        pod["spec"]["containers"][0]["env"] = [
            variable(*each) for each in wiring_for(Share()).items()
        ]
        cluster.create(pod)
    wait_for(
        lambda: all("nodeName" in cluster.pods()[name]["spec"] for name in SHARERS), "the sharers"
    )

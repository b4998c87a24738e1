"""The chart is not part of the package, so these CRDs stand in for its own."""

from collections.abc import Sequence
from functools import partial

from app.lab.control_plane.api_client import Cluster, Json, collection_of, plural_of
from app.lab.control_plane.processes import answers, wait_for


def serve_kinds(cluster: Cluster, items: Sequence[Json]) -> None:
    """Define the kinds of these objects, and create them."""
    for example in {item["kind"]: item for item in items}.values():
        cluster.create(_definition(example))
        served = partial(answers, cluster.http, collection_of(example))
        wait_for(served, f"{example['kind']} to be served")
    for item in items:
        cluster.create(item)


def _definition(example: Json) -> Json:
    (group, version), kind = example["apiVersion"].split("/"), example["kind"]
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural_of(kind)}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if "/namespaces/" in collection_of(example) else "Cluster",
            "names": {"kind": kind, "plural": plural_of(kind)},
            "versions": [served | {"schema": schema}],
        },
    }

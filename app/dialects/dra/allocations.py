"""The allocation that Berth writes on a ResourceClaim, as kube-scheduler would have it."""

from collections.abc import Mapping, Sequence

from app.dialects.decoding.values import Json, entries, text
from extender.model.dra import DeviceName

FINALIZER = "resource.kubernetes.io/delete-protection"
"""With it, Kubernetes' controller deallocates a claim once the pods that reserved it have gone."""


def classes_of(claim: Json) -> dict[str, str]:
    """Return the name of each request's DeviceClass, by the request's name."""
    return {
        text(each, "name"): text(each, "exactly.deviceClassName") or text(each, "deviceClassName")
        for each in entries(claim, "spec.devices.requests")
    }


def allocation_of(
    claim: Json, classes: Mapping[str, Json], node: str, devices: Sequence[tuple[str, DeviceName]]
) -> Json:
    """Return `status.allocation`. The driver reads its configuration from there alone."""
    config = [
        each | {"source": "FromClass", "requests": [request]}
        for request, name in classes_of(claim).items()
        for each in entries(classes[name], "spec.config")
    ]
    config += (each | {"source": "FromClaim"} for each in entries(claim, "spec.devices.config"))
    results = [{"request": request, **name._asdict()} for request, name in devices]
    on_node = {"key": "metadata.name", "operator": "In", "values": [node]}
    return {
        "devices": {"results": results, "config": config},
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [on_node]}]},
    }

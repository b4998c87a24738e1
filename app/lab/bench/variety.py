"""The GPU shares and volumes that some of the benchmarks' pods have, unless the run is bare."""

from collections.abc import Iterable, Sequence
from itertools import chain

from app.lab.bench.constraints import csi_nodes
from app.lab.builders import ZONE, bound_claim, claim_volumes
from app.lab.control_plane.api_client import Json
from app.simulate.builders import pod_manifest

DATASET = "dataset"
"""A claim that any number of pods can mount, on any node."""

_ZONES = 3
_PERIOD, _WITH_A_SHARE, _WITH_A_VOLUME = 10, 3, 7


def has_share(number: int) -> bool:
    """Return whether the pod of this number asks for a share, as one in ten does."""
    return number % _PERIOD == _WITH_A_SHARE


def has_volume(number: int) -> bool:
    """Return whether the pod of this number has a volume, as another one in ten does."""
    return number % _PERIOD == _WITH_A_VOLUME


def sharing_pod(name: str, fraction: float, labels: dict[str, str], scheduler: str) -> Json:
    """Return a pod that asks for a part of a GPU, and leaves its wiring to the webhook."""
    share = {"gpu-fraction": str(fraction)}
    return pod_manifest(
        name, 0, annotations=share, labels=labels, wired=False, schedulerName=scheduler
    )


def mount(pod: Json, claim: str) -> None:
    """Give a pod the volume of a claim."""
    pod["spec"]["volumes"] = claim_volumes(claim)


def put_in_zones(nodes: Sequence[Json]) -> None:
    """Label nodes that are yet to be created with the zones, in turn."""
    for number, node in enumerate(nodes):
        node["metadata"]["labels"][ZONE] = _zone(number)


def storage(nodes: list[str], claims: Iterable[str] = ()) -> list[Json]:
    """Return the nodes' attach limits, the dataset, and these claims, each bound in one zone."""
    zonal = (bound_claim(name, (ZONE, _zone(number))) for number, name in enumerate(claims))
    return list(chain(csi_nodes(nodes), bound_claim(DATASET, mode="ReadWriteMany"), *zonal))


def _zone(number: int) -> str:
    return f"zone-{number % _ZONES}"

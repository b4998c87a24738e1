"""The volumes, anti-affinity and spread that the benchmarks give to pods."""

from enum import StrEnum

from app.lab.builders import (
    HOST,
    ZONE,
    affinity_term,
    apart,
    claim_volumes,
    csi_node_manifest,
    spread_constraint,
)
from app.lab.control_plane.api_client import Json

_ATTACH_LIMIT = 25


class Constraint(StrEnum):
    NONE = "No constraint"
    VOLUME = "A volume"
    ANTI_AFFINITY = "Anti-affinity"
    SPREAD = "Spread"

    def pod_fields(self, app: str, claim: str) -> Json:
        """Return the fields of a pod's spec. The rules between pods select those of its `app`."""
        own = {"app": app}
        fields: dict[Constraint, Json] = {
            Constraint.VOLUME: {"volumes": claim_volumes(claim)},
            Constraint.ANTI_AFFINITY: {"affinity": apart(affinity_term(HOST, own))},
            Constraint.SPREAD: {"topologySpreadConstraints": [spread_constraint(ZONE, own)]},
        }
        return fields.get(self, {})


def csi_nodes(names: list[str]) -> list[Json]:
    return [csi_node_manifest(name, _ATTACH_LIMIT) for name in names]

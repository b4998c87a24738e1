"""What each reader of workloads or conventions says about one pod."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from extender.model.gang import GroupSpec, TopologyRequest


@dataclass(slots=True)
class MembershipSpec:
    groups: tuple[GroupSpec, ...]
    """From the gang down to the pod's own subgroup. Only the grouper needs the gang's name."""
    key: str = ""
    revision: str = ""
    """Tells the pods of a restart or a rollout from those that they replace."""
    role: str = ""
    replicas: int = 0
    """How many pods the gang may grow to, or 0 if that is not known."""
    role_replicas: int = 0
    index: int | None = None
    """The pod's number within its role."""
    topology_requests: tuple[TopologyRequest, ...] = ()
    templates: tuple[tuple[str, int, Mapping[str, str]], ...] = ()
    """Scopes, with their sizes and the annotations that may give them a topology."""
    segment: tuple[int, int] | None = None
    """The number and size of the pod's segment, where the workload cuts them itself."""
    grace_seconds: float | None = None


def flat_gang(pods: int, name: str = "") -> MembershipSpec:
    return MembershipSpec((GroupSpec(name, pods),))


def with_name(
    convention: str, namespace: str, name: str, gang_spec: MembershipSpec
) -> MembershipSpec:
    """Conventions do not share names. Neither a namespace nor a convention has a slash or colon."""
    gang_spec.key = f"{convention}:{namespace}/{name}" if convention else f"{namespace}/{name}"
    gang_spec.groups = (
        replace(gang_spec.groups[0], name=f"{namespace}/{name}"),
        *gang_spec.groups[1:],
    )
    return gang_spec

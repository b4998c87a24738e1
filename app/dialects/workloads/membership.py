"""What a reader of workloads or conventions returns, and the checked fields that it reads."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from app.dialects.decoding.values import (
    duration_seconds,
    entries,
)
from extender.model.gang import GroupSpec, TopologyRequest


@dataclass(slots=True)
class MembershipSpec:
    """A pod's place in its gang, as far as it has been read. The grouper completes it."""

    groups: tuple[GroupSpec, ...]
    """The path from the gang down to the pod's own subgroup. `with_name` names the gang."""
    key: str = ""
    revision: str = ""
    """What tells the pods of a restart or a rollout from those that they replace."""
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


def flat_gang(pods: int) -> MembershipSpec:
    """Return a gang with this minimum and no subgroups."""
    return MembershipSpec((GroupSpec("", pods),))


def with_name(
    convention: str, namespace: str, name: str, gang_spec: MembershipSpec
) -> MembershipSpec:
    """Set the gang's name and key, in place. Two conventions never share a key.

    Neither a namespace nor a convention has a slash or a colon.
    """
    gang_spec.key = f"{convention}:{namespace}/{name}" if convention else f"{namespace}/{name}"
    gang_spec.groups = (
        replace(gang_spec.groups[0], name=f"{namespace}/{name}"),
        *gang_spec.groups[1:],
    )
    return gang_spec


MAX_GANG_SIZE = 8192
MAX_LEVELS = 16


class GangError(Exception):
    """The error for a gang that cannot be read. Its text is shown on the pod."""


def network_levels(value: Any, path: str, owner: object) -> list[Any]:
    """Read a list of the network's levels. `owner` names the object for the message."""
    levels = entries(value, path)
    if len(levels) > MAX_LEVELS:
        raise GangError(f"{path} of {owner} has {len(levels)} levels; the limit is {MAX_LEVELS}")
    return levels


def pod_count(value: Any, what: str, *, least: int = 1, default: int | None = None) -> int:
    """Read a number of pods. `what` names the place for the message."""
    if value is None and default is not None:
        return default
    if value is None:
        raise GangError(f"{what} is missing")
    digits = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,9}", digits) or not least <= int(digits) <= MAX_GANG_SIZE:
        expected = f"a whole number from {least} to {MAX_GANG_SIZE}"
        raise GangError(f"{what} is {str(value)[:40]!r}; use {expected}")
    return int(digits)


def grace_seconds(value: str) -> float | None:
    """Read a grace period. A negative one means never, and a bad one gives None."""
    seconds = duration_seconds(value)
    return math.inf if seconds and seconds < 0 else seconds

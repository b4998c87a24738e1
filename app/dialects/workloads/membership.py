"""What a reader of workloads or conventions returns, and the checked fields that it reads."""

import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from msgspec.structs import replace

from app.dialects.decoding.values import (
    duration_seconds,
    entries,
)
from extender.model.gang import GroupSpec, TopologyRequest


class Replica(NamedTuple):
    """One pod of a workload. `labels` are those that its controller adds to the template's."""

    name: str
    template: Any
    labels: dict[str, str]
    claim_templates: Sequence[Any] = ()
    """Its controller makes a claim from each, and adds a volume for it."""


class Stage(NamedTuple):
    """Pods of one template that are created only once others of their gang run."""

    number: int
    """How many of them the gang needs."""
    replicas: Iterator[Replica]
    controller: tuple[str, str]
    """The API version and kind of the object that will own them."""
    job: Any = None
    """That object's template, if it is a Job from which they inherit."""
    annotations: Mapping[str, str] = {}
    """Those that their controller adds."""


class LaterPods(NamedTuple):
    """The stages that come after a pod's own, yet to be expanded."""

    key: Hashable
    """Equal for the pods of a gang that have the same stages after them."""
    expand: Callable[[], Iterator[Stage]]


class GivesWay(Enum):
    """When a gang that a pod names is set aside for the gang of its workload."""

    NEVER = auto()
    TO_STAGES = auto()
    """If the workload starts in stages. A controller may have named the gang, for all of them."""
    TO_A_SIZE = auto()
    """If an annotation gives the workload a minimum. The named group has none."""
    ALWAYS = auto()
    """The group is one that a controller makes for any pod that names none."""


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
    may_be_too_large: bool = False
    """The workload has shrunk, and the minimum could not be lowered to match."""
    may_run_short: bool = False
    """Its workload is healthy below the minimum, so no grace period applies."""
    finished: int = 0
    """How many finished pods the minimum has been lowered by. They are members no longer."""
    is_staged: bool = False
    """Some pods of the gang are created only once others run, or have ended."""
    later: LaterPods | None = None
    gives_way: GivesWay = GivesWay.NEVER
    made_for: str = ""
    """The UID of the owner of the PodGroup that the pod names, if it has one."""
    is_joint: bool = False
    """The gang is made of several named gangs."""
    never_preempts: bool = False

    def keep_rules_of(self, other: "MembershipSpec") -> None:
        """Take over what still applies of a named gang that has given way to this one."""
        self.topology_requests += other.topology_requests
        self.never_preempts |= other.never_preempts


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

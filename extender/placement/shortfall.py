"""The planner's answer when pods do not fit: which shape lacks room, and by how much."""

from typing import NamedTuple

from extender.model.pod import PodShape
from extender.model.refusal import PodRefusal, Refusal
from extender.placement.key import PlacementKey
from extender.queues.limits import LimitExceeded

_LACK_OF_GPUS = frozenset({Refusal.GPUS_BUSY, Refusal.HELD})
_SAID_ALREADY = frozenset({Refusal.TOO_FEW_GPUS, Refusal.OUTSIDE_DOMAIN, Refusal.ANTI_AFFINITY})
_BY_TELEMETRY = frozenset({Refusal.NO_READING, Refusal.POLICY_VIOLATED, Refusal.GPU_SICK})
"""A node with one of these has room, so it is worth a mention even if others are busy."""


class Shortfall(NamedTuple):
    """A failed placement: there is room for only `room` of the `wanted` members of one shape."""

    key: PlacementKey
    wanted: int
    room: int
    level: str = ""
    """The label whose best domain is meant, if they must share one."""
    crowded: bool = False
    """Other members had been given their room first."""
    refusals: frozenset[Refusal] = frozenset()
    """Why nodes had no room at all."""
    rejection: PodRefusal | None = None
    """A queue forbids it, so no node was tried."""
    limit_exceeded: LimitExceeded | None = None
    """The limit behind the rejection, if that is its cause."""
    used_up_models: tuple[LimitExceeded, ...] = ()
    """Models that were left out, as a queue may not have that many more."""

    @property
    def has_anti_affinity(self) -> bool:
        """Whether anti-affinity, their own or another pod's, concerns these members."""
        relations = self.key.relations
        return bool(relations and (relations.own.anti_affinity or relations.barred_by))

    def pod_refusal(self) -> PodRefusal:
        """Put the shortfall into words."""
        if self.rejection:
            return self.rejection
        shape = self.key.shape
        figures = f"there is room for {self.room} of the {self.wanted} members"
        figures += f" with {_gpus_of(shape)}"
        if shape.ports:
            figures += " and a host port"
        if self.has_anti_affinity:
            figures += " and anti-affinity"
        if self.level:
            figures += f" within one {self.level}"
        if self.crowded:
            figures += ", once the other members have theirs"
        busy = self.refusals & _LACK_OF_GPUS
        others = self.refusals & _BY_TELEMETRY if busy else self.refusals - _SAID_ALREADY
        if others:
            # Higher numbers mostly belong to later rules, and so to nodes that came closer.
            figures += f"; {'elsewhere' if self.room else 'at best'}: {max(others).text}"
        return PodRefusal(Refusal.GANG_DOES_NOT_FIT, figures=figures)


def _gpus_of(shape: PodShape) -> str:
    if shape.share:
        return "a share of a GPU" if shape.share.gpu_count == 1 else "shares of GPUs"
    number = shape.gpus + sum(each.number for each in shape.counted_gpus)
    claimed = shape.claims.other_devices if shape.claims else 0
    number, noun = number + claimed, "GPU device" if claimed else "GPU"
    noun += "" if number == 1 else "s"
    return f"{number} linked {noun}" if shape.needs_links else f"{number or 'no'} {noun}"

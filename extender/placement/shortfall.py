"""What a gang that does not fit is short of."""

from typing import NamedTuple

from extender.model.pod import PodShape
from extender.model.refusal import PodRefusal, Refusal
from extender.placement.key import PlacementKey
from extender.queues.limits import LimitExceeded

_LACK_OF_GPUS = frozenset({Refusal.GPUS_BUSY, Refusal.HELD})
_SAID_ALREADY = frozenset({Refusal.TOO_FEW_GPUS, Refusal.OUTSIDE_DOMAIN, Refusal.ANTI_AFFINITY})
_BY_TELEMETRY = frozenset({Refusal.NO_READING, Refusal.POLICY_VIOLATED, Refusal.GPU_SICK})
"""Such a node has room, so that it is blocked is news even where others are busy."""


class Shortfall(NamedTuple):
    """There is room for only `room` of the `wanted` members of one shape."""

    key: PlacementKey
    wanted: int
    room: int
    level: str = ""
    """The label whose best domain is meant, if they must share one."""
    crowded: bool = False
    """Other members had been given their room first."""
    has_anti_affinity: bool = False
    """They have anti-affinity with other members."""
    refusals: frozenset[Refusal] = frozenset()
    """Why nodes had no room at all."""
    rejection: PodRefusal | None = None
    """A queue forbids it, so no node was tried."""
    limit_exceeded: LimitExceeded | None = None
    """The ceiling behind that, if it is one."""
    used_up_models: tuple[LimitExceeded, ...] = ()
    """Models that were left out, as a queue may not have that many more."""

    def pod_refusal(self) -> PodRefusal:
        if self.rejection:
            return self.rejection
        shape = self.key.shape
        traits = [
            _gpus_of(shape),
            *["a host port"] * bool(shape.ports),
            *["anti-affinity"] * self.has_anti_affinity,
        ]
        figures = f"there is room for {self.room} of the {self.wanted} members with "
        figures += " and ".join(traits)
        if self.level:
            figures += f" within one {self.level}"
        if self.crowded:
            figures += ", once the other members have theirs"
        busy = self.refusals & _LACK_OF_GPUS
        if others := self.refusals & _BY_TELEMETRY if busy else self.refusals - _SAID_ALREADY:
            # The later the rule, the closer a node came.
            figures += f"; {'elsewhere' if self.room else 'at best'}: {max(others).text}"
        return PodRefusal(Refusal.GANG_DOES_NOT_FIT, figures=figures)


def _gpus_of(shape: PodShape) -> str:
    if shape.share:
        return "a share of a GPU" if shape.share.gpu_count == 1 else "shares of GPUs"
    number = shape.gpus + sum(each.number for each in shape.counted_gpus)
    return f"{number or 'no'} {'linked ' * shape.needs_links}GPU{'s' * (number != 1)}"

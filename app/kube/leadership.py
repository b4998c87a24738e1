"""Whether this Berth may act on the cluster. Every write asks just before it is sent."""

import asyncio
import math
from typing import NamedTuple

from app.pacing import ChangeNotifier


class LeaseName(NamedTuple):
    """The Lease that a replica follows."""

    namespace: str
    name: str
    host: str
    """The host name under which the kube-scheduler beside this Berth holds it."""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Leadership:
    """The leadership of a Berth that follows no Lease, and so always leads. See `LeaseFollower`."""

    skips_writes = False
    """Whether best-effort writes that are withheld count as done."""

    def __init__(self) -> None:
        self.changed = ChangeNotifier()
        """Notified when the Lease changes, and when this replica starts or stops leading."""

    def seconds_left(self) -> float:
        """Return the time within which a write that is sent now must be over."""
        return math.inf

    async def until_confirmed(self, seconds: float) -> None:
        """If this replica led and its Lease is in doubt, wait at most so long for a renewal."""

    def standby_reason(self) -> str:
        """Say why the decisions are not this replica's to make now, or return ""."""
        return ""

    def other_leader(self) -> str:
        """Return the host name of the replica that acts in this one's place, if there is one."""
        return ""

    async def other_leader_address(self) -> str:
        """Return the IP address of that replica, or ""."""
        return ""

    async def until_deposed(self) -> None:
        """Return once another replica may have acted, so that what this one holds is void."""
        await asyncio.Event().wait()


class ShadowMode(Leadership):
    """The leadership of a Berth that decides, but writes nothing."""

    skips_writes = True

    def seconds_left(self) -> float:
        return 0

"""The table of causes: every reason for which Berth ends a pod, and the safeguards of each.

For all causes, the evictor applies the `evictions` mode, `evictionsPerMinute` and do-not-disrupt
annotations, and evicts nothing while a watch is not live. The API server enforces disruption
budgets on every eviction besides. docs/design/adding-an-eviction-cause.md shows how to add a row.
"""

from typing import NamedTuple


class EvictionCause(NamedTuple):
    """One row of the table. The defaults are the safe ones."""

    reason: str
    """Of the victims' Events, and of their count in `berth_evictions_total`."""
    check_victims: bool = True
    """Deny for a pod that is invalid or not Berth's, or whose budget or last refusal forbids it."""
    only_if_replaced: bool = True
    """Deny for a pod that might not come back, such as one with no controller."""
    batch_only: bool = False
    all_or_none: bool = True
    """No pod of a set goes unless the API server would let each go."""
    has_preemptor: bool = False
    """A unit waits for the room, so even a single victim keeps its turn at the rate limit."""
    pause_after_denial: bool = False
    """Do not ask for the same pod again for a while after a denial or a dry run."""
    deleted_by_scheduler: bool = False
    """kube-scheduler deletes the pods itself, and Berth only allows it."""


# `preemption/policy.py` has checked these victims, and their minimum runtime too. Each has its own
# reason: Preempted, Reclaimed, Consolidated, Overrun, Idle or GangBelowMinimum.
PREEMPTION = EvictionCause(
    "Preempted", check_victims=False, only_if_replaced=False, has_preemptor=True
)
PREEMPT_VERB = PREEMPTION._replace(deleted_by_scheduler=True)
# `stale_gangs.py` has checked these.
STALE_GANG = EvictionCause("GangBelowMinimum", check_victims=False)
# These pods are of no use as they are, so each goes as soon as the API server lets it.
HOLDER_LOST = EvictionCause(
    "HolderLost",
    check_victims=False,
    only_if_replaced=False,
    all_or_none=False,
    pause_after_denial=True,
)
DRIVER_UPGRADE = HOLDER_LOST._replace(reason="DriverUpgrade")
CLAIM_LOST = HOLDER_LOST._replace(reason="ClaimLost")
# This pod may yet get the device, so it goes only if it comes back.
DEVICE_CONFLICT = HOLDER_LOST._replace(reason="DeviceConflict", only_if_replaced=True)
# The node is the trouble here, so a pod goes even if it is then lost. Its Event says so.
DESCHEDULING = EvictionCause("Descheduled", only_if_replaced=False)
RESERVED = EvictionCause("Reserved", only_if_replaced=False)
NODE_PRESSURE = EvictionCause("GivenBack", only_if_replaced=False, batch_only=True)
START_TIMEOUT = EvictionCause("GangDidNotStart")
# These pods have no node, so no disruption budget applies to them.
QUOTA_SPLIT = EvictionCause("GangYieldedQuota", check_victims=False, pause_after_denial=True)

"""Chooses the batch pods that a node under pressure has to lose. The engine evicts them.

Once use is above the `evict` threshold, enough pods go to bring it back to `lend`. Of starved pods,
enough go to leave the rest twice the share below which they starve. Pods that are leaving or have
left count as gone, whatever the reading still shows of them, so that no spike evicts twice.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from extender.colocation.lending import Lending
from extender.index.allocations import AllocationState
from extender.index.node_info import NodeInfo
from extender.index.node_load import can_be_throttled, expected_use
from extender.model.pod import Pod
from extender.telemetry.readings import Floats

_NAMES = ("CPU", "memory")
_NEAR = 0.8
"""A pod counts as throttled if its share of its request is so near to the highest on its node."""


class PressureVictim(NamedTuple):
    """A batch pod, with the members of its gang on the node that would go too."""

    pod: Pod
    use: Floats
    """What they use, with 0 for a resource that is not short."""
    overuses: bool
    """Pods that exceed their requests cause the pressure, and one of these does so by more than the
    gap between `lend` and `evict`."""


class PressureVictims:
    """The choice of victims on one node: call `consider`, then `next_victim` while it gives one."""

    def __init__(self, lending: Lending, node_info: NodeInfo) -> None:
        row, node_usage = node_info.row, lending.node_usage
        allocations = (
            each for each in node_info.allocations.values() if each.state is AllocationState.BOUND
        )
        self._pods = [
            each.pod for each in allocations if each.pod.shape.qos.batch and not each.leaving
        ]
        self._uses = {pod.uid: node_usage.batch_usage.use_of(pod) for pod in self._pods}
        self._size, self._total = node_usage.size.values[row], node_usage.total.values[row]
        self._lend = lending.thresholds.lend.values[row] * self._size
        self._evict = lending.thresholds.evict.values[row] * self._size
        staying = node_usage.least_service.values[row] + sum(self._uses.values())
        self._used = np.minimum(staying, self._total)
        pressure, self._starved_at = lending.pressure, 0.0
        self._has_agent = lending.thresholds.has_agent.values[row]
        self._short = pressure.under_pressure.values[row] & (self._used > self._evict)
        if self._has_agent and not self._short[1]:
            if pressure.starved.values[row]:
                self._keep_starved(pressure.batch_quota.values[row], lending.config.starved_share)
            elif not pressure.agent_fails.values[row]:
                self._pods = [pod for pod in self._pods if not can_be_throttled(pod.shape)]
        self._worst = 1 if self._short[1] else 0
        """The resource to go by: memory if that is short, and otherwise CPU."""
        self._candidates: list[PressureVictim] = []

    @property
    def is_needed(self) -> bool:
        return bool((self._short & (self._used > self._evict)).any())

    @property
    def message(self) -> str:
        if share := self._starved_at:
            return f"its batch pods stay throttled to {share:.0%} of the CPU that they request"
        used, allowed = (
            max(each[self._worst], 0) / self._size[self._worst]
            for each in (self._total, self._evict)
        )
        words = f"its {_NAMES[self._worst]} is at {used:.0%}, above the {allowed:.0%} allowed"
        is_throttled = self._has_agent and self._worst == 0
        return f"{words}, and throttling does not bring it down" if is_throttled else words

    def consider(self, group_of: Callable[[Pod], Sequence[Pod]]) -> None:
        """List the candidates. `group_of` gives all that go with a pod, or none if it stays."""
        overuse = {p.uid: (self._uses[p.uid] - expected_use(p.shape)).clip(0) for p in self._pods}
        blamed = self._short & (self._used - sum(overuse.values()) <= self._evict)
        counted: set[str] = set()
        for pod in self._pods:
            group = () if pod.uid in counted else group_of(pod)
            if uids := [each.uid for each in group if each.uid in overuse]:
                counted.update(uids)
                beyond = np.array([overuse[uid] for uid in uids]) > self._evict - self._lend
                use = np.sum([self._uses[uid] for uid in uids], axis=0) * self._short
                self._candidates.append(PressureVictim(pod, use, bool((blamed & beyond).any())))
        self._candidates.sort(key=self._eviction_order)

    def next_victim(self) -> PressureVictim | None:
        """Remove and return the next victim, or None if no more are needed or left.

        Candidates are taken in order until they free enough, and those that then prove needless are
        put back.
        """
        need, enough = (self._used - self._lend) * self._short, []
        for place, each in enumerate(self._candidates):
            if (need > 0).any():
                enough.append(place)
                need = need - each.use
        for place in enough[::-1]:
            each = self._candidates[place]
            if not each.overuses and (need + each.use <= 0).all():
                enough.remove(place)
                need = need + each.use
        return self._candidates.pop(enough[0]) if enough else None

    def count_as_gone(self, victim: PressureVictim) -> None:
        self._used -= victim.use

    def _keep_starved(self, quota: float, starved_share: float) -> None:
        """Consider only the throttled pods, by their requests: what one uses, the others take."""
        shares = {p.uid: self._uses[p.uid][0] / expected_use(p.shape)[0] for p in self._pods}
        level = max(shares.values(), default=0) * _NEAR
        idle = sum(self._uses[uid][0] for uid, share in shares.items() if share < level)
        quota = max(quota - idle, 1)
        self._pods = [pod for pod in self._pods if shares[pod.uid] >= level]
        for pod in self._pods:
            self._uses[pod.uid][0] = expected_use(pod.shape)[0]
        self._used[0] = sum(self._uses[pod.uid][0] for pod in self._pods)
        self._evict[0], self._lend[0] = quota / starved_share, quota / min(2 * starved_share, 1)
        self._short[0], self._starved_at = (
            self._used[0] > self._evict[0],
            quota / max(self._used[0], 1),
        )

    def _eviction_order(self, each: PressureVictim) -> tuple[float, ...]:
        pod, use = each.pod, each.use[self._worst]
        recovery, eviction_priority = pod.traits.if_evicted.recovery, pod.traits.eviction_priority
        return not each.overuses, recovery, pod.priority, eviction_priority, -use, -pod.since

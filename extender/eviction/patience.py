"""The law for a starving job: it may wait for any pod that will end, and evict none."""

import numpy as np

from extender.eviction.law import Law
from extender.eviction.losses import Ground, Harm, Loss, Toll
from extender.eviction.suspects import Suspects
from extender.eviction.tenants import DEADLINE, ENDLESS, LEAVING, PRESENT, SINCE
from extender.index.claims import Claim, State
from extender.model.pod import Pod

_UNKNOWN_SECONDS = 24 * 3600
"""What a pod without a deadline is taken to have left."""


class Patience(Law):
    def eviction_of(self, claim: Claim, toll: Toll) -> Loss | None:
        pod = claim.pod
        if claim.leaving:
            return super().eviction_of(claim, toll)
        if not self._will_end(pod):
            return None
        end = end_of(pod)
        left = _UNKNOWN_SECONDS if end is None else max(int(end - self.court.unix_time), 0)
        return Loss([claim], Harm(Ground.AWAIT, priority=left, work=left, pods=1))

    def will_come_and_go(self, hold: Claim) -> bool:
        return hold.state in (State.PLANNED, State.BINDING) and self._will_end(hold.pod)

    def _will_end(self, pod: Pod) -> bool:
        return not pod.tenure.endless and self.court.fairness.queues.books.is_ours(pod)


def finite_suspects(law: Law) -> Suspects:
    tenants = law.court.tenants
    staying = ~tenants.having(LEAVING)
    slots = np.flatnonzero(tenants.having(PRESENT) & ~(tenants.having(ENDLESS) & staying))
    deadline, since = tenants.facts[slots, DEADLINE], tenants.facts[slots, SINCE]
    left = np.maximum(since + deadline - int(law.court.unix_time), 0)
    left = np.where(deadline, left, _UNKNOWN_SECONDS) * staying[slots]
    return Suspects.in_order(slots, left, left)


def end_of(pod: Pod) -> int | None:
    """Return the Unix time by which a running pod must end, if there is one."""
    if pod.terminating:
        return pod.gone_by
    return pod.since + pod.tenure.deadline_seconds if pod.tenure.deadline_seconds else None

"""Holds that stand or fall together, from the decision until the gate opens."""

from dataclasses import dataclass, field

from extender.model.pod import Rank
from extender.state.gangs import MinAvailable


@dataclass(eq=False, slots=True)
class Plan:
    key: str
    """The gang's key, or the lone pod's UID."""
    rank: Rank
    members: set[str]
    expires_at: float
    wake_at: float
    """When to wake the members again, in case kube-scheduler missed it."""
    waiting_pods: dict[str, float] = field(default_factory=dict)
    """When each member that waits in `/bind` came, oldest first."""
    missed: dict[str, float] = field(default_factory=dict)
    """Since when kube-scheduler has been leaving each member's node out of its offers."""
    victims: set[str] = field(default_factory=set)
    """Preempted pods that have yet to leave."""
    protected: bool = False
    """Others have made way for it. No other queue may take it over, or that was in vain."""
    planned_size: tuple[int, MinAvailable] | None = None
    """For a gang: how many members it has once the plan is bound, and its minimums."""

    @property
    def priority(self) -> int:
        return -self.rank[0]


class Plans:
    def __init__(self) -> None:
        self.by_key: dict[str, Plan] = {}
        self.by_member: dict[str, Plan] = {}
        self.clearing: dict[str, Plan] = {}

    def add(self, plan: Plan) -> None:
        self.by_key[plan.key] = plan
        self.by_member.update(dict.fromkeys(plan.members, plan))

    def await_victims(self, plan: Plan, uids: set[str]) -> None:
        plan.victims, plan.protected = uids, True
        self.clearing[plan.key] = plan

    def remove(self, plan: Plan) -> None:
        del self.by_key[plan.key]
        self.clearing.pop(plan.key, None)
        for uid in plan.members:
            del self.by_member[uid]

    def remove_member(self, plan: Plan, uid: str) -> None:
        plan.members.remove(uid)
        plan.waiting_pods.pop(uid, None)
        del self.by_member[uid]

"""Name a pod's held node to kube-scheduler, which then tries it before it scans the others.

An autoscaler buys no node for a nominated pod, so a nomination lasts only as long as its hold.
"""

from collections.abc import Iterable

from extender.engine.actions import Wake, Withdraw
from extender.engine.state import Engine
from extender.model.pod import Pod

SMALL_CLUSTER = 128
"""Up to here, a scan costs kube-scheduler less than a write."""
LARGE_GANG = 64
"""Members are scanned for one at a time, so a gang this large is worth a write for each."""

_GATHERING_SECONDS = 5


def plans_ahead(engine: Engine) -> bool:
    return engine.config.plan_ahead and len(engine.index.nodes) > SMALL_CLUSTER


def may_nominate(engine: Engine, pod: Pod) -> bool:
    """A lone pod is not, if kube-scheduler has a say in its node that Berth cannot foresee."""
    if not (plans_ahead(engine) and pod.managed):
        return False
    has_a_say = (
        pod.has_soft_preferences or pod.has_unseen_ties or (engine.config.shortlist or 1) > 1
    )
    return not has_a_say


def nominate(engine: Engine, pods: Iterable[Pod]) -> None:
    for pod in pods:
        engine.runway.nominees.add(pod.uid)
        engine.outbox.append(Wake(pod, engine.index.holds[pod.uid].node))


def withdraw_lapsed(engine: Engine) -> None:
    nominees, holds = engine.runway.nominees, engine.index.holds
    for uid in sorted(uid for uid in nominees if uid not in holds):
        nominees.remove(uid)
        engine.runway.ahead.discard(uid)
        engine.outbox.append(Withdraw(engine.roster.pods[uid]))


def is_about_to_gather(engine: Engine, pod: Pod, now: float) -> bool:
    """Say whether the rest of a large gang is being created so fast that it is worth a wait.

    Each member that is refused meanwhile costs kube-scheduler a scan and two writes.
    """
    gang = engine.roster.unstarted_gang_of(pod)
    if gang is None or gang.needs.pods < LARGE_GANG or not plans_ahead(engine):
        return False
    missing = gang.needs.pods - gang.started - len(gang.pending)
    since, missed = gang.first_asked = gang.first_asked or (now, missing)
    return 0 < missing < missed * (1 - (now - since) / _GATHERING_SECONDS)

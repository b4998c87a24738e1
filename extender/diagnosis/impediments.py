"""What keeps a job waiting before any node is looked at, or in spite of room."""

from collections.abc import Iterable

from extender.diagnosis.findings import Change, Diagnosis, Outside, waiting
from extender.diagnosis.words import counted, listed, span_of
from extender.engine.gangs import Gang, Pending
from extender.engine.roster import Roster
from extender.engine.state import Engine
from extender.model.refusal import Obstacle, Refusal

_ADVICE = {
    Refusal.GANG_DISAGREES: ("agree", "give every member the same size and roles"),
    Refusal.LEVELS_DISAGREE: ("agree", "give every member the same topology level"),
    Refusal.UNKNOWN_LEVEL: ("fix_level", "label the nodes with that level, or name another"),
    Refusal.GANG_UNKNOWN: ("create_object", "create that object, or let Berth read its kind"),
    Refusal.CLAIM_UNKNOWN: ("create_object", "create that object, or let Berth read its kind"),
    Refusal.GANG_QUEUED: ("wait", "wait for those to start"),
}


def of_the_pod(pending: Pending) -> Diagnosis | None:
    pod, gates = pending.pod, pending.hearsay.gates
    if pod.fault:
        change = Change("fix_pod", "correct that, and create the pod again")
        return waiting(Refusal.BAD_POD, f"{Refusal.BAD_POD.text}: {pod.fault}", change)
    if pod.gated:
        names = listed(gates) or "that is not Berth's"
        change = Change("remove_gates", "have the gate's owner, or yourself, remove it", gates)
        words = f"has the scheduling gate {names}, so no scheduler looks at it"
        return waiting(Outside.SCHEDULING_GATE, words, change)
    return None


def of_another_scheduler(engine: Engine, pending: Pending) -> Diagnosis:
    name = min(engine.config.scheduler_names)
    change = Change("set_scheduler", f"create it with schedulerName: {name}", value=name)
    words = f"names the scheduler {pending.pod.scheduler}, so Berth does not place it"
    return waiting(Outside.OTHER_SCHEDULER, words, change)


def of_kube_scheduler(members: Iterable[Pending], *, everywhere: bool) -> Diagnosis | None:
    """With `everywhere`, only a cause that no node could escape."""
    members = list(members)
    for each in members:
        said = each.hearsay
        if said.cause and said.everywhere >= everywhere:
            whom = f"pod {each.pod.key}" if members[1:] else "it"
            words = f"kube-scheduler refuses {whom} by a rule of its own: {said.cause}"
            change = Change("satisfy_scheduler", said.advice, (each.pod.key,))
            return waiting(Outside.KUBE_SCHEDULER, words, change)
    return None


def of_obstacle(
    engine: Engine, roster: Roster, key: str, gang: Gang | None, obstacle: Obstacle, now: float
) -> Diagnosis:
    refusal = obstacle.refusal
    if refusal is Refusal.BACKED_OFF:
        left = span_of(engine.backlog.backoffs[key].until - now)
        words = f"is backing off for {left} more, as {obstacle.cause}"
        return waiting(refusal, words, Change("wait", f"wait {left}"))
    if refusal is Refusal.GANG_INCOMPLETE and gang:
        return _incomplete(roster, gang, obstacle)
    return waiting(refusal, obstacle.full_text, Change(*_ADVICE[refusal]))


def _incomplete(roster: Roster, gang: Gang, obstacle: Obstacle) -> Diagnosis:
    """A member that is invalid or gated is not counted, and is then the real cause."""
    here, root = gang.started + len(gang.pending), gang.root.key
    for each in roster.pending.values():
        if each.pod.gang and each.pod.gang.key == root and (found := of_the_pod(each)):
            found.sentence = (
                f"{obstacle.figures}; pod {each.pod.key} is not counted: {found.sentence}"
            )
            return found
    missing = max(gang.needs.pods - here, 0)
    create = f"create the {counted(missing, 'pod') if missing else 'pods'} that it lacks"
    changes = [
        Change(
            "create_pods",
            f"{create}; its controller's Events may say why they are not there",
            value=str(missing),
        )
    ]
    if missing and not gang.needs.groups:
        changes.append(Change("fewer_pods", f"lower its size to {here}", value=str(here)))
    return waiting(
        obstacle.refusal, f"needs all of its pods to exist; {obstacle.figures}", *changes
    )

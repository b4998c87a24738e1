"""What keeps a job waiting before any node is looked at, or in spite of room."""

from collections.abc import Iterable

from extender.diagnosis.messages.words import counted, duration_words, listed
from extender.diagnosis.result import Change, Diagnosis, ExternalCause, waiting
from extender.model.refusal import PodRefusal, Refusal
from extender.state.gangs import Gang
from extender.state.pods import QueuedPod
from extender.state.state import SchedulerState
from extender.state.store import PodStore

_ADVICE = {
    Refusal.GANG_DISAGREES: ("agree", "give every member the same size and roles"),
    Refusal.LEVELS_DISAGREE: ("agree", "give every member the same topology level"),
    Refusal.UNKNOWN_LEVEL: ("fix_level", "label the nodes with that level, or name another"),
    Refusal.GANG_UNKNOWN: ("create_object", "create that object, or let Berth read its kind"),
    Refusal.CLAIM_UNKNOWN: ("create_object", "create that object, or let Berth read its kind"),
    Refusal.GANG_QUEUED: ("wait", "wait for those to start"),
}


def pod_blocker(pending: QueuedPod) -> Diagnosis | None:
    pod, gates = pending.pod, pending.scheduler_message.gates
    if pod.error:
        change = Change("fix_pod", "correct that, and create the pod again")
        return waiting(Refusal.BAD_POD, f"{Refusal.BAD_POD.text}: {pod.error}", change)
    if pod.has_other_gate:
        names = listed(gates) or "that is not Berth's"
        change = Change("remove_gates", "have the gate's owner, or yourself, remove it", gates)
        words = f"has the scheduling gate {names}, so no scheduler looks at it"
        return waiting(ExternalCause.SCHEDULING_GATE, words, change)
    return None


def other_scheduler_blocker(state: SchedulerState, pending: QueuedPod) -> Diagnosis:
    name = min(state.config.scheduler_names)
    change = Change("set_scheduler", f"create it with schedulerName: {name}", value=name)
    words = f"names the scheduler {pending.pod.scheduler}, so Berth does not place it"
    return waiting(ExternalCause.OTHER_SCHEDULER, words, change)


def kube_scheduler_blocker(members: Iterable[QueuedPod], *, everywhere: bool) -> Diagnosis | None:
    """With `everywhere`, only a cause that no node could escape."""
    members = list(members)
    for each in members:
        said = each.scheduler_message
        if said.cause and said.everywhere >= everywhere:
            whom = f"pod {each.pod.key}" if members[1:] else "it"
            words = f"kube-scheduler refuses {whom} by a rule of its own: {said.cause}"
            change = Change("satisfy_scheduler", said.advice, (each.pod.key,))
            return waiting(ExternalCause.KUBE_SCHEDULER, words, change)
    return None


def refusal_blocker(
    state: SchedulerState,
    store: PodStore,
    key: str,
    gang: Gang | None,
    pod_refusal: PodRefusal,
    now: float,
) -> Diagnosis:
    refusal = pod_refusal.refusal
    if refusal is Refusal.BACKED_OFF and (unit := state.store.unit(key)) and unit.backoff:
        left = duration_words(unit.backoff.until - now)
        words = f"is backing off for {left} more, as {pod_refusal.cause}"
        return waiting(refusal, words, Change("wait", f"wait {left}"))
    if refusal is Refusal.GANG_INCOMPLETE and gang:
        return _incomplete(store, gang, pod_refusal)
    return waiting(refusal, pod_refusal.full_text, Change(*_ADVICE[refusal]))


def _incomplete(store: PodStore, gang: Gang, pod_refusal: PodRefusal) -> Diagnosis:
    """A member that is invalid or gated is not counted, and is then the real cause."""
    here, root = gang.started + len(gang.pending), gang.root.key
    for each in store.pending.values():
        if each.pod.gang and each.pod.gang.key == root and (found := pod_blocker(each)):
            found.sentence = (
                f"{pod_refusal.figures}; pod {each.pod.key} is not counted: {found.sentence}"
            )
            return found
    missing = max(gang.min_available.pods - here, 0)
    create = f"create the {counted(missing, 'pod') if missing else 'pods'} that it lacks"
    changes = [
        Change(
            "create_pods",
            f"{create}; its controller's Events may say why they are not there",
            value=str(missing),
        )
    ]
    if missing and not gang.min_available.groups:
        changes.append(Change("fewer_pods", f"lower its size to {here}", value=str(here)))
    return waiting(
        pod_refusal.refusal, f"needs all of its pods to exist; {pod_refusal.figures}", *changes
    )

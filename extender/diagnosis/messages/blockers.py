"""Diagnoses for what keeps a job waiting before any node is tried, or although there is room."""

from collections.abc import Sequence

from extender.diagnosis.assess import NotTried, own_defect
from extender.diagnosis.messages.words import counted, duration_words
from extender.diagnosis.result import Change, Diagnosis, ExternalCause, waiting
from extender.diagnosis.suggestions.requests import is_worth_suggesting
from extender.engine.evict.vouching import unevaluated_constraint
from extender.model.jobs import workload_of
from extender.model.pod import Pod
from extender.model.refusal import PodRefusal, Refusal
from extender.model.text import listed
from extender.state.gangs import Gang
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState
from extender.state.store import PodStore
from extender.state.units import Unit

_CREATING_SECONDS = 60
"""A gang whose newest pod is younger than this is taken to be still getting its pods."""
_CREATE_OBJECT = "create_object", "create that object, or ask an operator to let Berth read it"
_ADVICE = {
    Refusal.GANG_DISAGREES: ("agree", "give every member the same size and roles"),
    Refusal.LEVELS_DISAGREE: ("agree", "give every member the same topology level"),
    Refusal.UNKNOWN_LEVEL: (
        "fix_level",
        "name another level, or ask an operator to label the nodes",
    ),
    Refusal.GANG_UNKNOWN: _CREATE_OBJECT,
    Refusal.CLAIM_UNKNOWN: _CREATE_OBJECT,
    Refusal.UNWIRED: ("fix_pod", "create the pod again, wired by the webhook or by hand"),
    Refusal.OVER_RESOURCE_QUOTA: (
        "raise_resource_quota",
        "end other pods of its namespace, or ask an operator to raise that quota",
    ),
    Refusal.GANG_QUEUED: ("wait", "wait for those to start"),
}


def not_tried_blocker(state: SchedulerState, pending: PendingPod, why: NotTried) -> Diagnosis:
    """Diagnose a pending pod that is invalid, gated or another scheduler's."""
    if why is not NotTried.OTHER_SCHEDULER:
        return _defect_blocker(pending, why)
    name = min(state.config.scheduler_names)
    change = Change("set_scheduler", f"create it with schedulerName: {name}", value=name)
    words = f"names the scheduler {pending.pod.scheduler}, so Berth does not place it"
    return waiting(ExternalCause.OTHER_SCHEDULER, words, change)


def paused_blocker(pods: Sequence[Pod]) -> Diagnosis:
    pod = next(each for each in pods if each.traits.paused)
    job = workload_of(pod)
    name = f"{job.kind.lower()}/{job.name}"
    change = Change("resume", f"run berth resume -n {pod.namespace} {name}", (name,))
    return waiting(Refusal.PAUSED, "is paused, and keeps its place in line", change)


def kube_scheduler_blocker(
    state: SchedulerState, members: Sequence[PendingPod], *, everywhere: bool
) -> Diagnosis | None:
    """Diagnose the first member that kube-scheduler refuses for what Berth cannot evaluate.

    Having withheld a node that Berth finds fitting counts as that. With `everywhere`, only a
    refusal that holds on every node counts.
    """
    for each in members:
        message = each.scheduler_message
        if not message.cause or (everywhere and not message.everywhere):
            continue
        has_withheld = each.withheld and not everywhere
        if message.has_other_rule or has_withheld or unevaluated_constraint(state, each.pod):
            whom = f"pod {each.pod.key}" if len(members) > 1 else "it"
            words = f"kube-scheduler refuses {whom} by a rule of its own: {message.cause}"
            change = Change("satisfy_scheduler", message.advice, (each.pod.key,))
            return waiting(ExternalCause.KUBE_SCHEDULER, words, change)
    return None


def refusal_blocker(
    store: PodStore, unit: Unit, pod_refusal: PodRefusal, now: float, unix_time: float
) -> Diagnosis:
    """Diagnose a unit of this store that is refused before the planner tries it."""
    refusal = pod_refusal.refusal
    if refusal is Refusal.BACKED_OFF and unit.backoff:
        left = duration_words(unit.backoff.until - now)
        words = f"is backing off for {left} more, as {pod_refusal.cause}"
        return waiting(refusal, words, Change("wait", f"wait {left}"))
    if refusal is Refusal.GANG_INCOMPLETE and isinstance(unit, Gang):
        return _incomplete(store, unit, pod_refusal, unix_time)
    changes = [Change(*_ADVICE[refusal])] if refusal in _ADVICE else []
    return waiting(refusal, pod_refusal.full_text, *changes)


def _defect_blocker(pending: PendingPod, defect: NotTried) -> Diagnosis:
    if defect is NotTried.INVALID:
        change = Change("fix_pod", "correct that, and create the pod again")
        return waiting(Refusal.BAD_POD, f"{Refusal.BAD_POD.text}: {pending.pod.error}", change)
    gates = pending.scheduler_message.gates
    names = listed(gates) or "that is not Berth's"
    change = Change(
        "remove_gates", "remove the gate, or wait for the controller that set it to do so", gates
    )
    words = f"has the scheduling gate {names}, so no scheduler looks at it"
    return waiting(ExternalCause.SCHEDULING_GATE, words, change)


def _incomplete(
    store: PodStore, gang: Gang, pod_refusal: PodRefusal, unix_time: float
) -> Diagnosis:
    """Diagnose a gang that lacks members. An invalid or gated member is then the real cause."""
    here, root = gang.started + len(gang.pending), gang.root.key
    for each in store.pending.values():
        if each.pod.gang and each.pod.gang.key == root and (defect := own_defect(each.pod)):
            found = _defect_blocker(each, defect)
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
    newest = max((each.pod.since for each in gang.pending.values()), default=0)
    if newest and unix_time - newest < _CREATING_SECONDS:
        changes.insert(0, Change("wait", "wait for the rest of its pods to be created"))
    elif missing and not gang.min_available.groups and is_worth_suggesting(here, here + missing):
        words = f"lower the gang's size from {here + missing} to {here}"
        changes.append(Change("fewer_pods", words, value=str(here)))
    return waiting(
        pod_refusal.refusal, f"needs all of its pods to exist; {pod_refusal.figures}", *changes
    )

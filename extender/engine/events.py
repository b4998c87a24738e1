"""Apply what the watches, and the pods inside verb requests, say of the cluster."""

from collections.abc import Set

from msgspec.structs import replace

from extender.engine import sightings
from extender.engine.actions import LIKELY_MISTAKE, Answer, RecordPlace, Report
from extender.engine.evictions import expect_replacement, inherit
from extender.engine.gangs import Door, Pending
from extender.engine.gate import open_gate_if_complete
from extender.engine.journal import Deed
from extender.engine.lending import pause_if_overrun
from extender.engine.other_schedulers import follow_foreign_nomination
from extender.engine.regroup import review_gang
from extender.engine.state import Engine
from extender.engine.vacancies import vacated
from extender.index.claims import Claim, State
from extender.model.node import Node
from extender.model.pod import Demand, Phase, Pod, RefusedBy

_REPORT_REASONS = ("InvalidPod", "OwnerUnreadable", "MissingWiring")


def put_node(engine: Engine, node: Node) -> None:
    old = engine.index.nodes.get(node.name)
    engine.muted.pop(node.name, None)
    if node == old:
        return
    engine.index.put_node(node)
    engine.loans.put_node(node)
    if engine.lending:
        engine.lending.put_node(node)
    engine.stirred = True
    if node.fault and (old is None or old.fault != node.fault):
        engine.outbox.append(Report(node, "InvalidNode", node.fault))
    sightings.note_node(engine, old, node)
    if old and old.labels != node.labels:
        _drop_plans_that_left_their_domain(engine, old, node)
    engine.review_node(node.name)


def _drop_plans_that_left_their_domain(engine: Engine, old: Node, new: Node) -> None:
    for uid, hold in list(engine.index.ledgers[new.name].holds.items()):
        localities = hold.pod.gang.localities if hold.pod.gang else ()
        labels = [label for each in localities for label in (each.required, *each.levels)]
        moved = any(old.labels.get(label) != new.labels.get(label) for label in labels)
        if moved and (plan := engine.plans.by_member.get(uid)):
            engine.drop_plan(plan, f"node {new.name} changed its domain; planning again")


def remove_node(engine: Engine, name: str) -> None:
    engine.index.remove_node(name)
    engine.muted.pop(name, None)
    engine.drop_broken_plans(name)


def put_pod(engine: Engine, pod: Pod, now: float) -> None:
    engine.roster.unconfirmed.pop(pod.uid, None)
    pod = _as_known(engine, pod)
    if has_pod(engine, pod):
        return
    if pod.node:
        _put_bound(engine, pod, now)
    elif pod.terminating or pod.phase is not Phase.ACTIVE:
        remove_pod(engine, pod.uid, now)
    else:
        pending = _put_pending(engine, pod, now)
        if engine.synced:
            _consider(engine, pending, {}, now)


def has_pod(engine: Engine, pod: Pod) -> bool:
    """Say whether the roster has the pod as it is, and the index counts it where it runs."""
    known, pod = engine.roster.pods.get(pod.uid), _as_known(engine, pod)
    if not pod.node:
        return known is None if pod.terminating or pod.phase is not Phase.ACTIVE else pod == known
    claim = engine.index.claims.get(pod.uid)
    if pod != known or pod.phase is not Phase.ACTIVE:
        return pod == known and claim is None
    return claim is not None and (claim.node, claim.state) == (pod.node, State.BOUND)


def counted_pods(engine: Engine) -> set[str]:
    """Return the UIDs in the index, less the made-up ones of reservations."""
    made_up = {uid for uid, hold in engine.index.holds.items() if hold.state > State.CLEARING}
    return engine.index.claims.keys() - made_up


def remove_pod(engine: Engine, uid: str, now: float) -> None:
    engine.roster.bury(uid)
    forget_pod(engine, uid, now)


def forget_pod(engine: Engine, uid: str, now: float) -> None:
    pod = engine.roster.pods.get(uid)
    if pod is None:
        return
    engine.roster.remove(uid)
    engine.backlog.remove(uid)
    engine.recount(uid)
    engine.docket.guards.doomed.pop(uid, None)
    engine.docket.detached.pop(uid, None)
    engine.releases.pop(uid, None)
    engine.sightings.told.pop(uid, None)
    engine.journal.choices.pop(uid, None)
    if not pod.node:
        engine.end_reservation(uid)
    if plan := engine.plans.by_member.get(uid):
        engine.drop_plan(plan, f"pod {pod.key} was deleted")
    elif claim := engine.index.release(uid):
        if claim.state is State.BINDING:
            engine.outbox.append(Answer(uid, f"pod {pod.key} was deleted"))
        vacated(engine, claim, now)
    review_gang(engine, pod)


def keep_only_nodes(engine: Engine, uids: Set[str]) -> int:
    """Drop the nodes that a full list did not show, and return their number."""
    gone = [node.name for node in engine.index.nodes.values() if node.uid not in uids]
    for name in gone:
        remove_node(engine, name)
    return len(gone)


def keep_only_pods(engine: Engine, uids: Set[str], listed_at: float, now: float) -> int:
    """Drop the pods that a list begun at `listed_at` did not show, and return their number.

    A pod that a verb showed since then may simply be newer than the list.
    """
    roster = engine.roster
    unlisted = roster.pods.keys() - uids
    gone = [uid for uid in unlisted if roster.unconfirmed.get(uid, listed_at) <= listed_at]
    for uid in gone:
        forget_pod(engine, uid, now)
    ownerless = counted_pods(engine) - roster.pods.keys()
    for claim in filter(None, map(engine.index.release, ownerless)):
        vacated(engine, claim, now)
    return len(gone) + len(ownerless)


def mark_synced(engine: Engine, now: float) -> None:
    """Begin deciding, and take up the pods that were waiting before Berth started."""
    engine.listed = engine.synced = True
    fits: dict[Demand, bool] = {}
    for pending in list(engine.roster.pending.values()):
        _consider(engine, pending, fits, now)


def meet(engine: Engine, pod: Pod, now: float) -> Pending:
    """Take in the pod of a verb request, which kube-scheduler may have seen before Berth did."""
    known, pod = engine.roster.pending.get(pod.uid), _as_known(engine, pod)
    if known is None:
        engine.roster.unconfirmed[pod.uid] = now
    changed = known is None or known.pod.at_gate or _terms(known.pod) != _terms(pod)
    pending = _put_pending(engine, pod, now) if known is None or changed else known
    pending.examined = True
    engine.runway.note_arrival(pod.uid, now)
    if changed or not pending.ours:
        _adopt(engine, pending, now)
    return pending


def _as_known(engine: Engine, pod: Pod) -> Pod:
    """Keep what Berth knows better than the object does.

    A detached pod keeps its queue and gang, though its Job has let go of it. And once Berth
    decides, only Berth gives out places in line, whatever an annotation says.
    """
    known = engine.roster.pods.get(pod.uid)
    if pod.detached and known and known.tenure.fails_on_exit and not pod.tenure.owner:
        pod = replace(pod, tenure=known.tenure, gang=known.gang, controller=known.controller)
    queued = known.queued if known else ""
    return replace(pod, queued=queued) if engine.synced and pod.queued != queued else pod


def _enrol(engine: Engine, pod: Pod) -> None:
    old = engine.roster.pods.get(pod.uid)
    if old is None:
        engine.index.mix.note(pod)
    engine.roster.put(pod)
    # The pods that already run when Berth starts have been told by an earlier one.
    if pod.mistakes and pod.mistakes != (old and old.mistakes) and (engine.synced or not pod.node):
        engine.outbox.append(Report(pod, LIKELY_MISTAKE, pod.mistakes, series=pod.uid))


def _put_bound(engine: Engine, pod: Pod, now: float) -> None:
    old = engine.roster.pods.get(pod.uid)
    _enrol(engine, pod)
    engine.backlog.remove(pod.uid)
    engine.recount(pod.uid)
    if old and not old.node:
        engine.end_reservation(pod.uid)
    plan = engine.plans.by_member.get(pod.uid)
    held = engine.index.holds.get(pod.uid)
    if held and (plan is None or pod.uid in plan.arrived):
        _end_bind(engine, pod, held, now)
    if plan:
        engine.plans.remove_member(plan, pod.uid)
        if not plan.members:
            engine.plans.remove(plan)
    if not (old and old.node):
        sightings.note_binding(engine, pod, now, predicted=held is not None)
    active, claim = pod.phase is Phase.ACTIVE, _claim_of(engine, pod, now)
    before = engine.index.put(claim) if active else engine.index.release(pod.uid)
    if before and (not active or _place_of(before) != _place_of(claim)):
        vacated(engine, before, now)
    elif pod.is_holder and not before:
        engine.backlog.room_appeared()
    engine.drop_broken_plans(pod.node)
    if old and old.gang != pod.gang:
        review_gang(engine, old)
    review_gang(engine, pod)
    if plan and engine.plans.by_key.get(plan.key) is plan:
        open_gate_if_complete(engine, plan)


def _end_bind(engine: Engine, pod: Pod, held: Claim, now: float) -> None:
    error = "" if held.node == pod.node else f"pod {pod.key} was bound to node {pod.node}"
    engine.outbox.append(Answer(pod.uid, error))
    if not error:
        engine.journal.note(engine.unix_time(now), Deed.BOUND, pod)


def _claim_of(engine: Engine, pod: Pod, now: float) -> Claim:
    """It keeps its hold's place in the order: that is how kubelet met the pods."""
    leaving = _note_leaving(engine, pod, now)
    claim = Claim(pod, pod.node, State.BOUND, 0, pod.recorded_gpus, leaving, pod.holders)
    if (last := engine.index.claims.get(pod.uid)) and last.node == pod.node:
        return replace(claim, sequence=last.sequence, outdated=last.outdated)
    return claim


def _note_leaving(engine: Engine, pod: Pod, now: float) -> bool:
    """Say whether a bound pod is on its way out. A holder that has ended is to be deleted."""
    doomed, ended = engine.docket.guards.doomed, pod.phase is not Phase.ACTIVE
    if pod.terminating and pod.uid in engine.docket.detached and pod.uid not in doomed:
        expect_replacement(engine, pod, now)
    if pod.terminating or ended:
        doomed.pop(pod.uid, None)
    if pod.detached and not pod.terminating:
        # Another scheduler deletes its victim a moment after the webhook has detached it.
        is_anothers = engine.synced and pod.uid not in doomed
        engine.docket.detached.setdefault(pod.uid, now + engine.config.grace_seconds * is_anothers)
    else:
        engine.docket.detached.pop(pod.uid, None)
    if pod.terminating or not pod.is_holder:
        engine.releases.pop(pod.uid, None)
    elif ended:
        engine.releases.setdefault(pod.uid, now)
    return pod.terminating or pod.uid in doomed or pod.uid in engine.releases


def _place_of(claim: Claim) -> tuple[object, ...]:
    return claim.node, claim.pod.demand, set(claim.cards)


def _put_pending(engine: Engine, pod: Pod, now: float) -> Pending:
    old = engine.roster.pods.get(pod.uid)
    if old and old.node and (claim := engine.index.release(pod.uid)):
        # Only a restored etcd un-binds a pod.
        engine.docket.guards.doomed.pop(pod.uid, None)
        vacated(engine, claim, now)
    _enrol(engine, pod)
    pending = engine.roster.pending[pod.uid]
    if pending.door is not Door.OPEN and not pod.at_gate:
        pending.door, pending.parked = Door.OPEN, False
        engine.opening.pop(pod.uid, None)
        engine.recount(pod.uid)
    if pending.ours and (gang := engine.roster.gang_of(pod)):
        gang.adopted = True
    if old is None or old.node or _terms(old) != _terms(pod):
        waited = pod.uid in engine.backlog
        engine.backlog.remove(pod.uid)
        engine.recount(pod.uid)
        if plan := engine.plans.by_member.get(pod.uid):
            engine.drop_plan(plan, f"pod {pod.key} changed; planning again")
        if old:
            review_gang(engine, old)
        review_gang(engine, pod)
        if pending.ours:
            _adopt(engine, pending, now)
            if waited:
                engine.enlist(pending)
            engine.reenlist(pod.uid)
    elif pod.uid in engine.backlog:
        engine.enlist(pending)
    follow_foreign_nomination(engine, pending, now)
    engine.stirred = True
    return pending


def _terms(pod: Pod) -> tuple[object, ...]:
    """What a decision about a pending pod rests on."""
    remarks = (pod.fault, pod.caveat, pod.miswired, pod.forged)
    standing = (pod.tenure, pod.priority, pod.gated, pod.managed)
    return (pod.demand, pod.gang, pod.controller, remarks, standing, pod.key)


def _adopt(engine: Engine, pending: Pending, now: float) -> None:
    pod = pending.pod
    if not pending.ours:
        if gone := inherit(engine, pod, now):
            engine.roster.put(pod := replace(pod, queued=gone.queued or gone.created))
            engine.outbox.append(RecordPlace(pod))
        pause_if_overrun(engine, pod, now)
    pending.ours = True
    if not engine.queues.books.is_ours(pod):
        engine.recount(pod.uid)
    if engine.queues.bar(pod) or pending.door is Door.SHUT:
        engine.doubtful.setdefault(pod.uid, now + engine.config.grace_seconds)
    elif engine.queues.account_of(pod) and not pending.parked:
        engine.newcomers[pod.uid] = pending
    reported, pending.reported = pending.reported, (pod.fault, pod.caveat, pod.miswired)
    for reason, old, new in zip(_REPORT_REASONS, reported, pending.reported, strict=True):
        if new and new != old:
            engine.outbox.append(Report(pod, reason, new))
    if pod.gang:
        engine.adopt_gang_of(pod)


def _consider(engine: Engine, pending: Pending, fits: dict[Demand, bool], now: float) -> None:
    """Decide whether a pod that the watch showed is Berth's to find room for.

    A new lone pod is left to `/filter`. So is one that kube-scheduler refuses although Berth sees
    room for it: the cause is then something, such as a volume, that a hold would not cure.
    """
    pod = pending.pod
    named = pod.scheduler in engine.config.scheduler_names
    if not pending.ours and (named or pod.at_gate or pod.refused_by is RefusedBy.BERTH):
        _adopt(engine, pending, now)
    if pending.door is Door.SHUT:
        pending.parked = True
        engine.enlist(pending)
    if not pending.ours or pending.examined:
        return
    if pod.refused_by is RefusedBy.NOBODY:
        if pod.managed and not (pod.gang or pod.gated or pod.at_gate):
            engine.runway.add(pending)
        return
    if pod.uid in engine.runway.ahead and (plan := engine.plans.by_key.get(pod.uid)):
        engine.drop_plan(plan, "kube-scheduler found no node for it")
    engine.runway.remove(pod.uid)
    pending.examined = True
    pending.parked = pod.refused_by is RefusedBy.BERTH
    if pending.parked:
        engine.enlist(pending)
    elif pod.managed or engine.queues.account_of(pod):
        enlist_unless_it_fits(engine, pending, fits)


def enlist_unless_it_fits(engine: Engine, pending: Pending, fits: dict[Demand, bool]) -> None:
    """`fits` remembers the answers, for a caller with many pods."""
    demand = pending.pod.demand
    if demand not in fits:
        fits[demand] = engine.fits(pending)
    if not fits[demand]:
        engine.enlist(pending)

"""Decide which pods count against their Queue's quota, where that depends on other pods.

What cannot be reclaimed must fit within quota. A lone pod that wants protection from eviction is
therefore admitted as non-preemptible, and its Binding records that. This module adds three rules:

- A gang is admitted as one: as non-preemptible if any member wants protection, unless its running
  members were admitted as preemptible.
- A Deployment's new replica may borrow as a *surge*, if it will fit within the quota once the
  replicas of other revisions are gone.
- A running pod that was admitted as preemptible, and wants protection, is *promoted* to
  non-preemptible as soon as it fits within the quota. Until then it can be reclaimed.

A promotion is not written to the pod. A restarted Berth promotes again, surges and old pods first.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

from extender.engine.bound_pods import put_bound_pod, review_terminating_pods
from extender.engine.pending_pods import put_pending_pod
from extender.model.pod import Pod, admitted_as
from extender.model.preemption import Admission
from extender.queues.limits import do_not_disrupt_key_of, fits_within_quotas, least_charge
from extender.queues.usage import QuotaCharge, add_to
from extender.state.admissions import (
    GangAdmission,
    ProtectedService,
    claimant_of,
    gang_key_of,
    may_surge,
)
from extender.state.state import SchedulerState


def review_admissions(state: SchedulerState, now: float) -> None:
    """Settle the admissions, and now and then also follow what changes with no event of a pod."""
    admissions = state.admissions
    if state.listed and admissions.timer.restart_if_due(now):
        review_terminating_pods(state, now)
        admissions.may_promote = True
        services = admissions.services.items()
        admissions.changed_services.update(
            key for key, each in services if each.has_surge_to_decide
        )
    settle_admissions(state, now)


def settle_admissions(state: SchedulerState, now: float) -> None:
    """Follow the pods that have changed. Call this before planning, and never within a trial."""
    admissions = state.admissions
    if not state.listed:
        return
    if admissions.may_promote:
        _promote(state, now)
        admissions.may_promote = False
    for key in sorted(admissions.changed_gangs):
        _decide_gang(state, key)
    for uid in sorted(admissions.changed_pods):
        if not may_surge(pod := state.store.pods[uid]):
            gang = admissions.gangs.get(gang_key_of(pod))
            _admit(state, _as_member(pod, gang.decided if gang else GangAdmission()), now)
    for key in sorted(admissions.changed_services):
        service = admissions.services[key]
        if service.has_surge_to_decide:
            _decide_surge(state, service, now)
        elif not service.revisions:
            del admissions.services[key]
    for changed in (admissions.changed_gangs, admissions.changed_pods, admissions.changed_services):
        changed.clear()


def with_gang_admissions(pods: Sequence[Pod]) -> list[Pod]:
    """Return pods that are not in the cluster as they would be admitted with their gangs."""
    claimants = {
        key: each for pod in pods if (key := gang_key_of(pod)) and (each := claimant_of(pod))
    }
    decided = {key: _protected_for(each) for key, each in claimants.items()}
    return [_as_member(pod, decided.get(gang_key_of(pod), GangAdmission())) for pod in pods]


def _admit(state: SchedulerState, pod: Pod, now: float) -> None:
    if pod is not state.store.pods[pod.uid]:
        put_pending_pod(state, pod, now)


def _decide_gang(state: SchedulerState, key: str) -> None:
    protected, gang = state.admissions.gangs[key], state.store.gangs.get(key)
    running = next(iter(gang.running.values()), None) if gang else None
    if not protected.claimants:
        decided = GangAdmission()
        del state.admissions.gangs[key]
    elif running and running.is_reclaimable:
        decided = GangAdmission(Admission.PREEMPTIBLE)
    elif protected.decided.do_not_disrupt_key:
        # Naming another member's annotation would only cost the gang its plan.
        decided = protected.decided
    else:
        decided = _protected_for(next(iter(protected.claimants.values())))
    if gang and decided != protected.decided:
        state.admissions.changed_pods.update(gang.pending)
    protected.decided = decided


def _protected_for(claimant: Pod) -> GangAdmission:
    return GangAdmission(Admission.NON_PREEMPTIBLE, do_not_disrupt_key_of([claimant]))


def _as_member(pod: Pod, decided: GangAdmission) -> Pod:
    """Return a waiting pod as its gang is admitted. Where its own word agrees, that is enough."""
    if pod.wants_protection == (decided.admission is Admission.NON_PREEMPTIBLE):
        return admitted_as(pod, None)
    return admitted_as(pod, *decided)


def _decide_surge(state: SchedulerState, service: ProtectedService, now: float) -> None:
    """Let each waiting replica borrow that is over the quota only because of other revisions."""
    queues, pods = state.queues, state.store.pods
    revisions: dict[tuple[str, str], list[Pod]] = {}
    for pod in sorted((pods[uid] for uid in service.waiting), key=lambda each: each.rank):
        if pod.uid not in state.index.holds:
            revisions.setdefault((pod.traits.queue, pod.traits.owner), []).append(pod)
    for waiting in revisions.values():
        ahead, at_the_end = QuotaCharge(), None
        for pod in waiting:
            add_to(ahead, charge := least_charge(queues, pod))
            is_surge = False
            if not fits_within_quotas(queues, pod, ahead):
                if at_the_end is None:
                    at_the_end = _change_by_rollout(state, service, pod)
                    add_to(at_the_end, ahead)
                else:
                    add_to(at_the_end, charge)
                is_surge = fits_within_quotas(queues, pod, at_the_end)
            _admit(state, admitted_as(pod, Admission.SURGE if is_surge else None), now)


def _change_by_rollout(state: SchedulerState, service: ProtectedService, new: Pod) -> QuotaCharge:
    """Return how the non-preemptible usage would change if only this pod's revision were left."""
    change = QuotaCharge()
    for uid in service.bound | service.waiting:
        allocation = state.index.allocations.get(uid)
        if not allocation or allocation.abandoned:
            continue
        pod = allocation.pod
        if pod.traits.queue != new.traits.queue:
            continue
        if pod.traits.owner != new.traits.owner:
            if pod.non_preemptible and pod.node:
                add_to(change, _charge_of(state, pod), -1)
        elif pod.is_reclaimable and not allocation.leaving:
            add_to(change, _charge_of(state, pod))
    return change


def _promote(state: SchedulerState, now: float) -> None:
    """Make non-preemptible each pod of `unprotected` that fits, with the rest of its gang."""
    queues, tried, protected = state.queues, set[Hashable](), Counter[str]()
    pods = [state.store.pods[uid] for uid in state.admissions.unprotected]
    pods.sort(key=lambda pod: (pod.traits.admission is not Admission.SURGE, pod.since, pod.uid))
    for pod in pods:
        key, rollout = gang_key_of(pod), pod.traits.rollout
        kind = key or (pod.traits.queue, pod.shape, state.index.node_infos[pod.node].kind)
        if kind in tried or not queues.queue_node_of(pod) or queues.is_suspended(pod):
            continue
        if may_surge(pod):
            if rollout not in protected:
                protected[rollout] = _protected_replicas(state, rollout)
            if protected[rollout] >= pod.traits.replicas:
                # Or a rollout that is stuck would take the quota that another service frees.
                continue
        members = _reclaimable_members(state, key) if key else [pod]
        need = QuotaCharge()
        for each in members:
            add_to(need, _charge_of(state, each))
        fits = all(each.traits.queue == pod.traits.queue for each in members)
        fits = fits and fits_within_quotas(queues, pod, need)
        if key or not fits:
            tried.add(kind)
        for each in members if fits else ():
            if not state.index.allocations[each.uid].leaving:
                put_bound_pod(state, admitted_as(each, Admission.NON_PREEMPTIBLE), now)
                protected[rollout] += may_surge(each)


def _reclaimable_members(state: SchedulerState, key: str) -> list[Pod]:
    return [pod for pod in state.store.gangs[key].running.values() if pod.is_reclaimable]


def _protected_replicas(state: SchedulerState, rollout: str) -> int:
    replicas = (state.store.pods[uid] for uid in state.admissions.services[rollout].bound)
    return sum(pod.non_preemptible and not pod.terminating for pod in replicas)


def _charge_of(state: SchedulerState, pod: Pod) -> QuotaCharge:
    """Return what a pod that has an allocation costs on its node."""
    node_info = state.index.node_infos[state.index.allocations[pod.uid].node]
    return state.queues.usage.charge(pod.shape, node_info.kind)

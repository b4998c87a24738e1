"""The pods whose admission depends on other pods, and what has changed since it was decided.

The store's updates call `note`, and `engine/admission.py` decides. Only pods that want protection
from eviction are listed, and the terminating ones, so most pods cost nothing here.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.model.pod import Pod, PodPhase
from extender.model.preemption import Admission
from extender.state.timers import Interval


class GangAdmission(NamedTuple):
    """How the waiting members of a gang are admitted. With None, each goes by its own word."""

    admission: Admission | None = None
    do_not_disrupt_key: str = ""


@dataclass(slots=True)
class ProtectedGang:
    """A gang with members that want protection."""

    claimants: dict[str, Pod] = field(default_factory=dict)
    """By such a member's UID: that member, or the one of a later stage that it speaks for."""
    decided: GangAdmission = field(default_factory=GangAdmission)


@dataclass(slots=True)
class ProtectedService:
    """The replicas of a Deployment that want protection, by UID."""

    bound: set[str] = field(default_factory=set)
    waiting: set[str] = field(default_factory=set)
    surging: set[str] = field(default_factory=set)
    """The waiting ones that do not go by their own word."""
    revisions: Counter[str] = field(default_factory=Counter)
    """How many each ReplicaSet has."""

    @property
    def has_surge_to_decide(self) -> bool:
        return bool(self.surging or (self.waiting and len(self.revisions) > 1))

    def add(self, pod: Pod) -> None:
        (self.bound if pod.node else self.waiting).add(pod.uid)
        if pod.traits.admission and not pod.node:
            self.surging.add(pod.uid)
        self.revisions[pod.traits.owner] += 1

    def discard(self, pod: Pod) -> None:
        if pod.uid in (uids := self.bound if pod.node else self.waiting):
            uids.remove(pod.uid)
            self.surging.discard(pod.uid)
            self.revisions -= Counter([pod.traits.owner])


class Admissions:
    """The gangs, services and bound pods for which `engine/admission.py` has work."""

    def __init__(self) -> None:
        self.gangs: dict[str, ProtectedGang] = {}
        self.services: dict[str, ProtectedService] = {}
        """By `PreemptionTraits.rollout`."""
        self.unprotected: set[str] = set()
        """The running pods that want protection, and were admitted as preemptible."""
        self.terminating: set[str] = set()
        """The bound pods that have a time by which they should be gone."""
        self.changed_gangs: set[str] = set()
        self.changed_services: set[str] = set()
        self.changed_pods: set[str] = set()
        """The waiting pods that may need another admission."""
        self.may_promote = False
        """One of `unprotected` is new, or some quota has come free."""
        self.timer = Interval(1)

    def note(self, old: Pod | None, new: Pod | None) -> None:
        """Follow a pod that comes, changes or goes."""
        if old:
            self._remove(old)
        if new and new.phase is PodPhase.ACTIVE:
            self._add(new)
        elif old and old.non_preemptible:
            self.may_promote = True

    def _add(self, pod: Pod) -> None:
        if pod.node and pod.gone_by:
            self.terminating.add(pod.uid)
        if pod.node and pod.is_reclaimable and pod.wants_protection and not pod.terminating:
            self.unprotected.add(pod.uid)
            self.may_promote = True
        key = gang_key_of(pod)
        if key and not pod.terminating and (claimant := claimant_of(pod)):
            self.gangs.setdefault(key, ProtectedGang()).claimants[pod.uid] = claimant
        if key in self.gangs:
            self.changed_gangs.add(key)
        if not pod.node and (key in self.gangs or pod.traits.admission):
            self.changed_pods.add(pod.uid)
        if may_surge(pod):
            self.services.setdefault(pod.traits.rollout, ProtectedService()).add(pod)
            self.changed_services.add(pod.traits.rollout)

    def _remove(self, pod: Pod) -> None:
        for uids in (self.terminating, self.unprotected, self.changed_pods):
            uids.discard(pod.uid)
        if gang := self.gangs.get(key := gang_key_of(pod)):
            gang.claimants.pop(pod.uid, None)
            self.changed_gangs.add(key)
        if service := self.services.get(pod.traits.rollout):
            service.discard(pod)
            self.changed_services.add(pod.traits.rollout)


def gang_key_of(pod: Pod) -> str:
    """Return the key of the pod's gang if its members depend on each other, or else ""."""
    gang = pod.gang
    if gang and (gang.size > 1 or len(gang.groups) > 1 or gang.groups[0].min_subgroups):
        return gang.key
    return ""


def claimant_of(pod: Pod) -> Pod | None:
    """Return the pod if it wants protection, or else a member of a later stage that does."""
    if pod.wants_protection:
        return pod
    return next((each.example for each in pod.later_stages if each.example.wants_protection), None)


def may_surge(pod: Pod) -> bool:
    """Say whether the pod is a Deployment's replica that wants protection, and is in no gang."""
    return pod.traits.replicas > 0 and pod.wants_protection and not gang_key_of(pod)

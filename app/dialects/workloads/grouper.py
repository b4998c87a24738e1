"""Give a pod its gang: the one that it names, or else the one that its owners imply.

`PodReader` and the pod watch call `Grouper.group`, which takes these steps:

1. Add the pod's ResourceClaims.
2. Follow its owners upwards, and inherit their user, queue, priority and eviction settings.
3. Take the gang from the first convention that the pod uses, or else from its topmost owner.
4. Add its topology requests.
5. Add the stages of its gang that come after its own.

A pending pod waits while an object that it depends on has not been seen. A bound pod waits only for
a kind's first list.
"""

import math
from collections.abc import Collection, Iterable
from contextlib import nullcontext, suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from app.dialects import names
from app.dialects.decoding.interning import intern
from app.dialects.decoding.values import optional_int
from app.dialects.dra.inventory import DeviceInventory
from app.dialects.schedulers import kai, kueue, volcano
from app.dialects.workloads import conventions, named_gangs, resource_claims
from app.dialects.workloads.catalog import (
    Catalog,
    GroupKind,
    NotSeenError,
    ObjectRef,
    OwnerLookup,
    Workload,
)
from app.dialects.workloads.inheritance import inherit
from app.dialects.workloads.jobs import MAX_OWNERS, user_of, with_job
from app.dialects.workloads.kinds import kind_readers
from app.dialects.workloads.later_stages import ReadAlone, StageReader
from app.dialects.workloads.membership import (
    GangError,
    MembershipSpec,
    flat_gang,
    grace_seconds,
    pod_count,
    with_name,
)
from app.dialects.workloads.pod_facts import PodFacts
from app.dialects.workloads.priority_classes import PRIORITY_CLASS
from app.dialects.workloads.queue_names import with_named_queue
from app.dialects.workloads.topology import add_topology_requests, annotations_of, index_of
from app.settings import WorkloadKind
from extender.model.gang import GroupSpec, Membership
from extender.model.gpu_links import MAX_LINKED_GPUS
from extender.model.pod import Pod, PodPhase
from extender.model.refusal import PodRefusal, Refusal
from extender.model.text import shortened

_JOB, _JOB_BACKOFF_SECONDS = GroupKind("batch", "Job"), 630
"""The Job controller waits for up to ten minutes before it replaces pods that have failed."""
_MAX_NAME_CHARS = 1024


class _Decision(NamedTuple):
    """A pod's gang, and who gave it."""

    gang_spec: MembershipSpec
    owners: list[Workload]
    """The pod's workload, and the owners above that."""
    controller: str
    is_named: bool = False


class Grouper:
    """The catalog of workloads, with a reader for each kind that owns pods."""

    def __init__(
        self,
        rows: Iterable[WorkloadKind] = (),
        gpu_drivers: Collection[str] = (),
        read_alone: ReadAlone | None = None,
        scheduler_names: Collection[str] = (),
    ) -> None:
        self._scheduler_names = scheduler_names
        self.read_alone = read_alone
        """The reader for the templates of later stages. Without one, no pod has such stages."""
        self.devices = DeviceInventory(gpu_drivers)
        self.catalog = Catalog()
        self._readers = kind_readers(rows)
        self.workload_kinds = {kind: reader.row for kind, reader in self._readers.items()}
        """The description of each kind that owns pods."""
        self.kinds = {*self._readers, *conventions.KINDS, *resource_claims.KINDS, PRIORITY_CLASS}
        self._by_label = {
            reader.row.name_label: kind
            for kind, reader in self._readers.items()
            if reader.row.name_label
        }

    def group(self, pod: Pod, facts: PodFacts) -> tuple[Pod, list[ObjectRef]]:
        """Return the pod with its gang, and the objects on which that depends."""
        lookup = OwnerLookup(self.catalog, pod.namespace)
        try:
            pod = self._with_claims(lookup, pod, facts)
            chain = self._owners(lookup, facts)
            pod = self._inherit(lookup, pod, facts, chain)
            decision = self._decide(lookup, facts, chain)
            grouped = _as_member(lookup, pod, facts, decision)
            pod = self._with_later_stages(lookup, grouped, facts, decision)
        except GangError as error:
            message = "; ".join(filter(None, (pod.error, str(error))))
            return replace(pod, error=shortened(message), managed=True), lookup.refs
        except NotSeenError as unseen:
            # A bound pod has nothing to wait for, unless Berth is itself still catching up.
            if not (pod.node and self.catalog.is_settled(unseen.ref.kind)):
                pod = _with_gang(pod, _awaiting(pod, unseen), "")
        return replace(pod, warning=lookup.warning) if lookup.warning else pod, lookup.refs

    def _inherit(
        self, lookup: OwnerLookup, pod: Pod, facts: PodFacts, chain: list[Workload]
    ) -> Pod:
        user = pod.traits.user or user_of(lookup, facts, chain, self._readers)
        pod = inherit(lookup, with_job(lookup, pod, facts, chain, user), facts, chain)
        is_ours = pod.scheduler in self._scheduler_names
        return with_named_queue(lookup, pod, facts, chain) if is_ours else pod

    def _with_claims(self, lookup: OwnerLookup, pod: Pod, facts: PodFacts) -> Pod:
        if not facts.resource_claims:
            return pod
        return resource_claims.with_resource_claims(lookup, pod, facts, self.devices)

    def _with_later_stages(
        self, lookup: OwnerLookup, pod: Pod, facts: PodFacts, decision: _Decision
    ) -> Pod:
        gang_spec, owners = decision.gang_spec, decision.owners
        if gang_spec.later and self.read_alone and pod.phase is PodPhase.ACTIVE:
            reader = StageReader(self.read_alone, self._group_example)
            # A bound pod keeps its gang meanwhile, and is read again once the object is seen.
            with suppress(NotSeenError) if pod.node else nullcontext():
                stages = reader.stages_after(lookup, pod, facts, owners, gang_spec)
                return replace(pod, later_stages=stages)
        return pod

    def _group_example(
        self, lookup: OwnerLookup, pod: Pod, facts: PodFacts, chain: list[Workload]
    ) -> Pod:
        pod = self._inherit(lookup, self._with_claims(lookup, pod, facts), facts, chain)
        return _as_member(lookup, pod, facts, self._decide(lookup, facts, chain))

    def _decide(self, lookup: OwnerLookup, pod: PodFacts, chain: list[Workload]) -> _Decision:
        deciders = [each for each in chain if self._readers[each.ref.kind].row.gang_per != "child"]
        # The topmost of those decides. It inherits from the owners above it.
        owners = chain[chain.index(deciders[-1]) :] if deciders else chain
        named = conventions.named_gang(lookup, pod)
        skipped = any(map(kai.skips_grouping, annotations_of(chain, pod)))
        controller = pod.owner.uid if pod.owner and pod.owner.controller else ""
        if skipped or not deciders:
            gang_spec = named or _without_workload(pod, skipped)
            return _Decision(gang_spec, owners, controller, is_named=bool(named))
        if named:
            read = partial(self._read_own, pod, owners)
            if not named_gangs.gives_way(named, owners[0], read, partial(_has_size, pod, owners)):
                named_gangs.follow_workload(named, owners, read)
                return _Decision(named, owners, controller, is_named=True)
        gang_spec = self._by_workload(pod, owners)
        if named:
            gang_spec.keep_rules_of(named)
        return _Decision(gang_spec, owners, owners[0].uid or str(owners[0]))

    def _owners(self, lookup: OwnerLookup, pod: PodFacts) -> list[Workload]:
        """Follow owners upwards, as far as they are of known kinds and can be read.

        Where the way leads through another pod, a label names the workload instead.
        """
        label = next((label for label in self._by_label if label in pod.labels), None)
        chain: list[Workload] = []
        if label and (first := lookup.owner(self._by_label[label], pod.labels[label])):
            chain.append(first)
        owner = chain[0].owner if chain else pod.owner
        while owner and len(chain) < MAX_OWNERS:
            kind = GroupKind.of(owner.api_version, owner.kind)
            if kind not in self._readers or not (
                found := lookup.owner(kind, owner.name, owner.uid)
            ):
                break
            chain.append(found)
            owner = found.owner
        return chain

    def _read_own(
        self, pod: PodFacts, owners: list[Workload], workload: Workload
    ) -> MembershipSpec | None:
        """Read the workload's own gang. One that is scaled below its minimum needs all its pods."""
        row, read = self._readers[workload.ref.kind]
        minimum = _annotated_minimum(pod, owners)
        gang_spec = read(row, workload, pod, minimum)
        if not (gang_spec and workload.is_edited and _is_too_small(gang_spec)):
            return gang_spec
        if gang_spec := read(row, workload, pod, gang_spec.replicas):
            # Its next replica raises this minimum, which must not cost it the others.
            gang_spec.may_run_short = True
        return gang_spec

    def _by_workload(self, pod: PodFacts, owners: list[Workload]) -> MembershipSpec:
        workload = owners[0]
        row = self._readers[workload.ref.kind].row
        alone = row.gang_per == "pod" and _annotated_minimum(pod, owners) is None
        gang_spec = None if alone else self._read_own(pod, owners, workload)
        if gang_spec is None:
            return _alone(pod)
        name = f"{workload.ref.kind.name}/{workload.ref.name}"
        if row.split_label in pod.labels:
            name += f"/{pod.labels[row.split_label]}"
        if _is_too_small(gang_spec):
            least = gang_spec.groups[0].min_pods
            raise GangError(
                f"{workload} has a minimum of {least} pods, but only runs {gang_spec.replicas}"
            )
        if gang_spec.replicas == 1:
            gang_spec.groups = flat_gang(1).groups
        return with_name(
            f"owner {workload.uid} {gang_spec.revision}", pod.namespace, name, gang_spec
        )


def _is_too_small(gang_spec: MembershipSpec) -> bool:
    return 0 < gang_spec.replicas < gang_spec.groups[0].min_pods


def _as_member(lookup: OwnerLookup, pod: Pod, facts: PodFacts, decision: _Decision) -> Pod:
    """Return the pod with its place in the gang, or as it is if that is a gang of one."""
    gang_spec, owners, controller, is_named = decision
    if gang_spec.finished and pod.phase is PodPhase.SUCCEEDED:
        return pod
    if gang_spec.never_preempts:
        traits = replace(pod.traits, preemption_delay_seconds=math.inf)
        pod = replace(pod, traits=intern(traits))
    _check_names(gang_spec)
    if gang_spec.index is None:
        gang_spec.index = index_of(facts)
    # A bound pod stays a member when its topology goes bad, or its gang would look broken.
    with suppress(GangError, NotSeenError) if pod.node else nullcontext():
        add_topology_requests(lookup, facts, owners, gang_spec)
    graces = (grace_seconds(each.get(kai.GRACE, "")) for each in annotations_of(owners, facts))
    grace = next((each for each in graces if each is not None), gang_spec.grace_seconds)
    task_priority = optional_int(facts.labels.get(kai.TASK_PRIORITY)) or 0
    membership = Membership(
        gang_spec.key,
        gang_spec.groups,
        gang_spec.topology_requests,
        anywhere=kueue.is_unconstrained(facts),
        start_order=(-task_priority, gang_spec.index or 0),
        grace_seconds=math.inf if gang_spec.may_run_short else grace,
        may_be_too_large=gang_spec.may_be_too_large,
    )
    if _is_job(owners, controller):
        membership = replace(membership, restart_seconds=_JOB_BACKOFF_SECONDS)
    is_alone = membership.is_trivial and not is_named
    return pod if is_alone else _with_gang(pod, membership, controller)


def _is_job(owners: list[Workload], controller: str) -> bool:
    """Say whether a gang's workload is a Job, whose status shows if it has failed for good."""
    return bool(owners) and owners[0].uid == controller and owners[0].ref.kind == _JOB


def _with_gang(pod: Pod, gang: Membership, controller: str) -> Pod:
    if gang.size > 1 and pod.shape.gpus:
        gang_gpus = min(gang.size * pod.shape.gpus, MAX_LINKED_GPUS + 1)
        pod = replace(pod, shape=intern(replace(pod.shape, gang_gpus=gang_gpus)))
    return replace(pod, gang=gang, controller=controller, managed=True)


def _check_names(gang_spec: MembershipSpec) -> None:
    """Refuse a name that is too long, as the journal keeps it after the gang's pods have gone."""
    for group in gang_spec.groups:
        if len(group.name) > _MAX_NAME_CHARS:
            raise GangError(
                f"the name of its gang or subgroup, {group.name[:40]!r}..., has"
                f" {len(group.name)} characters; the limit is {_MAX_NAME_CHARS}"
            )


def _has_size(pod: PodFacts, owners: list[Workload]) -> bool:
    """Say whether an annotation gives the workload a minimum."""
    workload = owners[0]
    minimum = _annotated_minimum(pod, owners) or kai.batch_minimum(workload.annotations, workload)
    return minimum is not None


def _annotated_minimum(pod: PodFacts, owners: list[Workload]) -> int | None:
    for owner in owners:
        for key in (names.GANG_SIZE, volcano.MIN_MEMBER):
            if key in owner.annotations:
                return pod_count(owner.annotations[key], f"annotation {key} of {owner}")
    value = pod.annotations.get(volcano.MIN_MEMBER)
    return None if value is None else pod_count(value, f"annotation {volcano.MIN_MEMBER}")


def _without_workload(pod: PodFacts, skipped: bool) -> MembershipSpec:
    """Return a gang with no minimum, which a stated topology still keeps together."""
    if not skipped and (application := pod.labels.get("spark-app-selector")):
        return with_name("spark", pod.namespace, application, flat_gang(1))
    return _alone(pod)


def _alone(pod: PodFacts) -> MembershipSpec:
    return with_name(f"pod {pod.uid}", pod.namespace, f"Pod/{pod.name}", flat_gang(1))


def _awaiting(pod: Pod, unseen: NotSeenError) -> Membership:
    """Return a placeholder gang for the pods that await one object, so they get one Event."""
    ref = unseen.ref
    name = f"{pod.namespace}/{ref.kind.name}/{ref.name}"
    refusal = Refusal.CLAIM_UNKNOWN if ref.kind in resource_claims.KINDS else Refusal.GANG_UNKNOWN
    pod_refusal = PodRefusal(refusal, str(unseen))
    return Membership(f"awaits {ref.kind.group}:{name}", (GroupSpec(name),), blocked_by=pod_refusal)

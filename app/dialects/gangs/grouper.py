"""Give a pod its gang: the one that it names, or else the one that its owners imply."""

from collections.abc import Collection, Iterable
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from app.dialects import names
from app.dialects.gangs import claims, conventions, kai, kueue, volcano
from app.dialects.gangs.catalog import Catalog, Inquiry, Kind, Ref, UnseenError, Workload
from app.dialects.gangs.clues import Clues
from app.dialects.gangs.inheritance import PRIORITY_CLASS, inherit
from app.dialects.gangs.kinds import rules_with
from app.dialects.gangs.layout import Layout, flat, named
from app.dialects.gangs.nearness import add_localities, annotations_of, index_of
from app.dialects.gangs.values import GangError, count, grace_seconds, hint
from app.dialects.interning import shared
from app.settings import WorkloadKind
from extender.model.gang import Group, Membership
from extender.model.pod import Pod
from extender.model.refusal import Obstacle, Refusal
from extender.model.text import shortened
from extender.model.topology import MAX_WIRED_GPUS

_MAX_OWNERS = 8
_MAX_NAME_CHARS = 1024


class Grouper:
    def __init__(
        self, rows: Iterable[WorkloadKind] = (), gpu_drivers: Collection[str] = ()
    ) -> None:
        self._gpu_drivers = gpu_drivers
        self.catalog = Catalog()
        self._rules = rules_with(rows)
        self.rows = {kind: rule.row for kind, rule in self._rules.items()}
        """The kinds that own pods."""
        self.kinds = {*self._rules, *conventions.KINDS, *claims.KINDS, PRIORITY_CLASS}
        self._by_label = {
            rule.row.name_label: kind for kind, rule in self._rules.items() if rule.row.name_label
        }

    def group(self, pod: Pod, clues: Clues) -> tuple[Pod, list[Ref]]:
        """Return the pod with its gang, and the objects on which that depends."""
        inquiry = Inquiry(self.catalog, pod.namespace)
        try:
            if clues.claims:
                pod = claims.with_claims(inquiry, pod, clues, self._gpu_drivers)
            chain = self._owners(inquiry, clues)
            pod = inherit(inquiry, pod, clues, chain)
            gang, controller = self._membership(inquiry, clues, chain, bound=bool(pod.node))
        except GangError as error:
            fault = "; ".join(filter(None, (pod.fault, str(error))))
            return replace(pod, fault=shortened(fault), managed=True), inquiry.refs
        except UnseenError as unseen:
            # A bound pod has nothing to wait for, unless Berth is itself still catching up.
            is_moot = pod.node and self.catalog.is_settled(unseen.ref.kind)
            gang, controller = None if is_moot else _awaiting(pod, unseen), ""
        if gang and gang.size > 1 and pod.demand.gpus:
            gang_gpus = min(gang.size * pod.demand.gpus, MAX_WIRED_GPUS + 1)
            pod = replace(pod, demand=shared(replace(pod.demand, gang_gpus=gang_gpus)))
        if gang:
            pod = replace(
                pod,
                gang=gang,
                controller=controller,
                managed=True,
                labels=clues.labels,
                aversions=clues.aversions,
            )
        return replace(pod, caveat=inquiry.caveat) if inquiry.caveat else pod, inquiry.refs

    def _membership(
        self, inquiry: Inquiry, pod: Clues, chain: list[Workload], *, bound: bool
    ) -> tuple[Membership | None, str]:
        deciders = [each for each in chain if self._rules[each.ref.kind].row.gang_per != "child"]
        # The topmost owner that has a rule decides. It inherits from those above it.
        owners = chain[chain.index(deciders[-1]) :] if deciders else chain
        stated = next(filter(None, (read(inquiry, pod) for read in conventions.CONVENTIONS)), None)
        skipped = any(map(kai.skips_grouping, annotations_of(chain, pod)))
        if stated or skipped or not deciders:
            layout = stated or _without_workload(pod, skipped)
            controller = pod.owner.uid if pod.owner and pod.owner.controller else ""
        else:
            layout, controller = self._by_workload(pod, owners), owners[0].uid or str(owners[0])
        _check_names(layout)
        if layout.index is None:
            layout.index = index_of(pod)
        # A bound pod stays a member when its topology goes bad, or its gang would look broken.
        with suppress(GangError, UnseenError) if bound else nullcontext():
            add_localities(inquiry, pod, owners, layout)
        graces = (grace_seconds(each.get(kai.GRACE, "")) for each in annotations_of(owners, pod))
        membership = Membership(
            layout.key,
            layout.groups,
            layout.localities,
            anywhere=kueue.is_unconstrained(pod),
            turn=(-(hint(pod.labels.get(kai.TASK_PRIORITY)) or 0), layout.index or 0),
            grace_seconds=next((each for each in graces if each is not None), layout.grace_seconds),
        )
        return None if membership.binds_nobody and not stated else membership, controller

    def _owners(self, inquiry: Inquiry, pod: Clues) -> list[Workload]:
        """Follow owners upwards, as far as they are of known kinds and can be read.

        Where the way leads through another pod, a label names the workload instead.
        """
        label = next((label for label in self._by_label if label in pod.labels), None)
        chain: list[Workload] = []
        if label and (first := inquiry.owner(self._by_label[label], pod.labels[label])):
            chain.append(first)
        owner = chain[0].owner if chain else pod.owner
        while owner and len(chain) < _MAX_OWNERS:
            kind = Kind.of(owner.api_version, owner.kind)
            if kind not in self._rules or not (found := inquiry.owner(kind, owner.name, owner.uid)):
                break
            chain.append(found)
            owner = found.owner
        return chain

    def _by_workload(self, pod: Clues, owners: list[Workload]) -> Layout:
        workload = owners[0]
        rule, minimum = self._rules[workload.ref.kind], _annotated_minimum(pod, owners)
        alone = rule.row.gang_per == "pod" and minimum is None
        layout = None if alone else rule.read(rule.row, workload, pod, minimum)
        if layout is None:
            return _alone(pod)
        name = f"{workload.ref.kind.name}/{workload.ref.name}"
        if rule.row.split_label in pod.labels:
            name += f"/{pod.labels[rule.row.split_label]}"
        if 0 < layout.replicas < (least := layout.groups[0].pods):
            raise GangError(
                f"{workload} has a minimum of {least} pods, but only runs {layout.replicas}"
            )
        if layout.replicas == 1:
            layout.groups = flat(1).groups
        return named(f"owner {workload.uid} {layout.run}", pod.namespace, name, layout)


def _check_names(layout: Layout) -> None:
    """The journal keeps a gang's name after its pods have gone."""
    for group in layout.groups:
        if len(group.name) > _MAX_NAME_CHARS:
            raise GangError(
                f"the name of its gang or subgroup, {group.name[:40]!r}..., has"
                f" {len(group.name)} characters; the limit is {_MAX_NAME_CHARS}"
            )


def _annotated_minimum(pod: Clues, owners: list[Workload]) -> int | None:
    for owner in owners:
        for key in (names.GANG_SIZE, volcano.MIN_MEMBER):
            if key in owner.annotations:
                return count(owner.annotations[key], f"annotation {key} of {owner}")
    value = pod.annotations.get(volcano.MIN_MEMBER)
    return None if value is None else count(value, f"annotation {volcano.MIN_MEMBER}")


def _without_workload(pod: Clues, skipped: bool) -> Layout:
    """These have no minimum, but a topology that they state still keeps them together."""
    if not skipped and (application := pod.labels.get("spark-app-selector")):
        return named("spark", pod.namespace, application, flat(1))
    return _alone(pod)


def _alone(pod: Clues) -> Layout:
    return named(f"pod {pod.uid}", pod.namespace, f"Pod/{pod.name}", flat(1))


def _awaiting(pod: Pod, unseen: UnseenError) -> Membership:
    """Pods that wait for the same object stand in for their gang, so that it gets one Event."""
    ref = unseen.ref
    name = f"{pod.namespace}/{ref.kind.name}/{ref.name}"
    refusal = Refusal.CLAIM_UNKNOWN if ref.kind in claims.KINDS else Refusal.GANG_UNKNOWN
    obstacle = Obstacle(refusal, str(unseen))
    return Membership(f"awaits {ref.kind.group}:{name}", (Group(name),), awaits=obstacle)

"""Make Queues of Kueue's: one for each Cohort and ClusterQueue, and a leaf for each LocalQueue.

A job's label names a LocalQueue, so the leaves must have those names. LocalQueues of one name
become one leaf that lists their namespaces. A Cohort or ClusterQueue whose name is taken gets
another.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from app.dialects import names
from app.dialects.decoding.values import Json, entries
from app.dialects.queue_import.drafts import EVERY_NAMESPACE, Draft
from app.dialects.queue_import.kueue_objects import (
    ClusterQueue,
    Cohort,
    LocalQueue,
    ResourceFlavor,
    note_policies,
)
from app.dialects.queue_import.kueue_quotas import Member, work_out_quotas
from app.dialects.queue_import.sources import Source, by_name, read_source
from app.dialects.queue_import.tree import parents_first
from app.errors import UserError
from extender.model.queue import DEFAULT_QUEUE
from extender.model.resources import MILLI

KINDS: dict[str, type] = {
    "Cohort": Cohort,
    "ClusterQueue": ClusterQueue,
    "LocalQueue": LocalQueue,
    "ResourceFlavor": ResourceFlavor,
}

_NAME_LABEL = "kubernetes.io/metadata.name"
_Locals = list[Source[LocalQueue]]


def import_kueue(items: Mapping[str, list[Json]]) -> tuple[list[Draft], list[Source[Any]]]:
    """Return the Queues for Kueue's objects by kind, and those objects with their notes."""
    read: dict[str, dict[str, Source[Any]]] = {
        kind: by_name(
            [read_source(kind, each, spec, namespaced=spec is LocalQueue) for each in items[kind]]
        )
        for kind, spec in KINDS.items()
    }
    if not read["ClusterQueue"] and (read["Cohort"] or read["LocalQueue"]):
        raise UserError("there is no ClusterQueue; give those too, as they hold Kueue's quotas")
    members = _members(read["Cohort"], read["ClusterQueue"])
    work_out_quotas(members, read["ResourceFlavor"])
    drafts = list(_Drafter(read["ClusterQueue"], read["LocalQueue"]).drafts(members))
    others = (*read["LocalQueue"].values(), *read["ResourceFlavor"].values())
    return drafts, [*(each.source for each in members), *others]


def _members(
    cohorts: Mapping[str, Source[Cohort]], cluster_queues: Mapping[str, Source[ClusterQueue]]
) -> list[Member]:
    """Return the tree with parents first. As in Kueue, a Cohort needs no object."""
    cohort_of = {n: each.spec.cohort_name or each.spec.cohort for n, each in cluster_queues.items()}
    parents = dict.fromkeys(filter(None, cohort_of.values()), "")
    parents |= {name: each.spec.parent_name for name, each in cohorts.items()}
    members: dict[str, Member] = {}
    for name in parents_first("Cohort", parents):
        source = cohorts.get(name) or Source("Cohort", name, "", Cohort())
        members[name] = Member(source, members.get(source.spec.parent_name))
    leaves = (Member(each, members.get(cohort_of[name])) for name, each in cluster_queues.items())
    return [*members.values(), *leaves]


class _Drafter:
    """The names that are taken, and the LocalQueues by ClusterQueue and name."""

    def __init__(
        self,
        cluster_queues: Mapping[str, Source[ClusterQueue]],
        local_queues: Mapping[str, Source[LocalQueue]],
    ) -> None:
        self._below: dict[str, dict[str, _Locals]] = defaultdict(dict)
        self._targets: dict[str, set[str]] = {}
        """For each name of a LocalQueue, the ClusterQueues that it leads to."""
        self._first = {each.name: each for each in reversed([*local_queues.values()])}
        for each in local_queues.values():
            target = each.checked_name("spec.clusterQueue", each.spec.cluster_queue)
            targets = self._targets.setdefault(each.name, set())
            if target in cluster_queues:
                targets.add(target)
                self._below[target].setdefault(each.name, []).append(each)
            else:
                each.note(
                    "spec.clusterQueue",
                    f"is {target}, which was not given, so no Queue has a quota for its jobs",
                )
        self._taken = {DEFAULT_QUEUE, *self._targets}

    def drafts(self, members: Sequence[Member]) -> Iterator[Draft]:
        drafts: dict[Member, Draft] = {}
        # ClusterQueues have the first choice of names.
        for member in sorted(members, key=lambda each: each.source.kind):
            name, weight = self._name_of(member.source), _weight(member.source)
            drafts[member] = Draft(member.source, name, "", member.quota, member.limit, weight)
        parents = {each.parent for each in members}
        for member in members:
            draft = drafts[member]
            draft.parent = drafts[member.parent].name if member.parent else ""
            yield draft
            if member.source.kind == "ClusterQueue":
                yield from self._fill_in_cluster_queue(draft)
            elif member not in parents:
                draft.namespaces = ()
            elif not member.parent:
                draft.namespaces = EVERY_NAMESPACE
        for name, targets in sorted(self._targets.items()):
            # Without this Queue, the jobs would run outside their quotas.
            if len(targets) != 1 and name != DEFAULT_QUEUE:
                yield Draft(self._first[name], name, namespaces=())

    def _name_of(self, source: Source[Any]) -> str:
        name = source.name
        is_own_leaf = [*self._below[name]] == [name] and len(self._targets[name]) == 1
        if is_own_leaf and source.kind == "ClusterQueue":
            return name
        if name in self._taken:
            name = self._free_name(f"{name}-{source.kind.lower()}")
            source.note("metadata.name", f"has another use in Berth, so its Queue is {name}")
        self._taken.add(name)
        return name

    def _free_name(self, wanted: str) -> str:
        numbered = (f"{wanted}-{number}" if number > 1 else wanted for number in count(1))
        self._taken.add(name := next(each for each in numbered if each not in self._taken))
        return name

    def _fill_in_cluster_queue(self, draft: Draft) -> Iterator[Draft]:
        """Say whom a ClusterQueue's Queue admits, and yield the leaves below it."""
        source, below = draft.source, self._below[draft.source.name]
        note_policies(source)
        _admit_as_selected(draft)
        if not below:
            source.note(
                "",
                f"no LocalQueue leads to it, but jobs that it admits can use it as {draft.name};"
                " give the LocalQueues too, or their jobs will be in the Queue default",
            )
        if len(below) > 1:
            source.note(
                "",
                "its LocalQueues share its quota, so each has all of it, and its condition"
                " QuotaCovered is false; divide the quota if each is to be sure of a part",
            )
        for name, locals_ in sorted(below.items()):
            namespaces, is_ambiguous = _open_namespaces(locals_), len(self._targets[name]) > 1
            if len(below) == 1 and (is_ambiguous or name == draft.name):
                leaf = draft
                _narrow(draft, namespaces)
            else:
                own = self._free_name(f"{draft.name}-{name}") if is_ambiguous else name
                leaf = Draft(locals_[0], own, draft.name, draft.quota, namespaces=namespaces)
                yield leaf
            for each in locals_ if is_ambiguous else ():
                _note_ambiguous(each, leaf.name)


def _weight(source: Source[Any]) -> float:
    if (sharing := source.spec.fair_sharing) is None:
        return 1
    milli = source.amount("spec.fairSharing", "weight", sharing.weight)
    return milli / MILLI if milli % MILLI else milli // MILLI


def _admit_as_selected(draft: Draft) -> None:
    source, spec = draft.source, draft.source.spec
    if _is_stopped(source) or spec.namespace_selector is None:
        draft.namespaces = ()
    elif spec.namespace_selector:
        draft.selector = spec.namespace_selector
    else:
        draft.namespaces = EVERY_NAMESPACE
    if spec.namespace_selector is None:
        source.note("spec.namespaceSelector", "is absent, so as in Kueue no namespace is admitted")


def _narrow(draft: Draft, namespaces: tuple[str, ...]) -> None:
    """Admit only these of the namespaces. A list beside a selector would admit more, not fewer."""
    if draft.selector and namespaces:
        listed = {"key": _NAME_LABEL, "operator": "In", "values": list(namespaces)}
        terms = draft.selector.get("matchExpressions", [])
        if terms != entries(draft.selector, "matchExpressions"):
            raise draft.source.error("spec.namespaceSelector.matchExpressions must be a list")
        draft.selector = draft.selector | {"matchExpressions": [*terms, listed]}
    elif draft.namespaces != ():
        draft.namespaces, draft.selector = namespaces, None


def _open_namespaces(local_queues: _Locals) -> tuple[str, ...]:
    for each in local_queues:
        if each.spec.fair_sharing and _weight(each) != 1:
            each.note("spec.fairSharing", "is left out: LocalQueues share their parent's quota")
    return tuple(each.namespace for each in local_queues if not _is_stopped(each))


def _is_stopped(source: Source[Any]) -> bool:
    """Say whether a queue is stopped, and note what that comes to."""
    if (policy := source.spec.stop_policy) != "None":
        source.note(
            "spec.stopPolicy",
            f"is {policy}, so its new jobs are not admitted, but running ones stay; to resume,"
            " set it to None and import again",
        )
    return bool(policy != "None")


def _note_ambiguous(source: Source[LocalQueue], queue: str) -> None:
    meanwhile = f"they wait, as the Queue {source.name} admits no namespace"
    if source.name == DEFAULT_QUEUE:
        meanwhile = "they run outside its quota"
    source.note(
        "metadata.name",
        "leads to other ClusterQueues in other namespaces, and a Queue is cluster-wide: label"
        f" its jobs {names.QUEUE}={queue}; until then {meanwhile}",
    )

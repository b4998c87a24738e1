"""Sort objects by scheduler and kind, convert them, and gather the Queues and the notes."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.values import Json
from app.dialects.queue_import import kueue, kueue_objects, volcano
from app.dialects.queue_import.drafts import Draft
from app.dialects.queue_import.sources import Fields, Note
from app.dialects.queues import BERTH, KAI
from app.dialects.workloads.catalog import GroupKind
from app.errors import UserError
from extender.model.queue import DEFAULT_QUEUE

KINDS = {
    "kueue": [GroupKind(kueue_objects.GROUP, kind) for kind in kueue.KINDS],
    "volcano": [GroupKind(volcano.GROUP, volcano.KIND)],
}
"""The kinds that are imported, by scheduler."""

_GENERAL_NOTES = {
    "kueue": "its Configuration and WorkloadPriorityClasses are not read: Berth always shares by"
    " weight, and goes by the pods' priorities",
    "volcano": "its scheduler's configuration is not read: Berth always applies quotas, weights and"
    " parents, and evicts to reclaim and to preempt",
}
_PREEMPTIBLE = "a pod of priority 100 or more is not preemptible by default, and so cannot borrow"
_DEFAULT = (
    "is default, so its Queue also takes every pod of Berth's that names none: its quota, limit and"
    " namespaces will apply to those"
)


class Imported(NamedTuple):
    """The manifests of the Queues, parents first, and the notes on them."""

    queues: list[Json]
    notes: list[Note]


class _Header(Fields):
    api_version: str = ""
    kind: str = ""


def import_queues(items: Iterable[Json], schedulers: Collection[str] = tuple(KINDS)) -> Imported:
    found, skipped = _by_kind(items, schedulers)
    converted = {
        "kueue": kueue.import_kueue({kind.name: found[kind] for kind in KINDS["kueue"]}),
        "volcano": volcano.import_volcano(found[KINDS["volcano"][0]]),
    }
    drafts: dict[str, Draft] = {}
    notes: list[Note] = []
    for scheduler, (own, sources) in converted.items():
        for draft in own:
            if (other := drafts.setdefault(draft.name, draft)) is not draft:
                raise UserError(
                    f"Kueue's {other.source} and Volcano's {draft.source} would both be the Queue"
                    f" {draft.name}; rename one, or pick a scheduler with --from"
                )
            if draft.name == DEFAULT_QUEUE:
                draft.source.note("metadata.name", _DEFAULT)
        for message in (_GENERAL_NOTES[scheduler], _PREEMPTIBLE) if own else ():
            notes.append(Note(scheduler.capitalize(), "", message))
        notes += (note for source in sources for note in source.notes)
    if not drafts:
        whose = " or ".join(f"{each.capitalize()}'s" for each in schedulers)
        why = "".join(f"\n{each.object}: {each.message}" for each in skipped)
        raise UserError(f"found no queue of {whose} to import{why}")
    queues = [each.manifest() for each in drafts.values()]
    return Imported(queues, list(dict.fromkeys(notes + skipped)))


def _by_kind(
    items: Iterable[Json], schedulers: Collection[str]
) -> tuple[dict[GroupKind, list[Json]], list[Note]]:
    """Return the objects to import by kind, and a note on each other kind."""
    wanted = {(k.group, k.name.lower()): k for each in schedulers for k in KINDS[each]}
    found, skipped = defaultdict[GroupKind, list[Json]](list), dict[Note, None]()
    for item in items:
        header = salvage(item, _Header)[0]
        api, name = header.api_version.strip(), header.kind.strip()
        if kind := wanted.get((api.partition("/")[0], name.lower())):
            found[kind].append(item)
        elif not api and any(name.lower() == each for _, each in wanted):
            raise UserError(f"a {name} has no apiVersion")
        else:
            is_read = name == "Queue" and api in (BERTH, KAI)
            why = "needs no import: Berth reads it as it is" if is_read else "is not imported"
            skipped[Note(f"{name or 'An object'} of {api}" if api else name, "", why)] = None
    return found, list(skipped)

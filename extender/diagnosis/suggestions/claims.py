"""Changes to a job's PersistentVolumeClaims and their volumes."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial

from msgspec.structs import replace

from extender.diagnosis.claims import short_name, unbound_claims
from extender.diagnosis.funnel import Funnel
from extender.diagnosis.messages.labels import is_node_level
from extender.diagnosis.messages.volumes import claim_names
from extender.diagnosis.messages.words import plural
from extender.diagnosis.result import Actor, Change
from extender.diagnosis.suggestions.what_if import WhatIf
from extender.diagnosis.volume_controller import assuming
from extender.index.cluster import Index
from extender.index.storage.storage import Storage
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.model.text import listed
from extender.model.volumes import ClaimRef, PersistentVolume, VolumeClaim
from extender.placement.volume_needs import volume_needs_of

_CREATE = "create_claim", "create the {}"
_AWAIT = "wait", "wait for the {} to be made; the pod's Events may say what delays that"
_BIND = "bind_claim", "get the {} bound to a volume; its Events may say why it is not"
_REPLACE = "replace_claim", "replace the {}, or name another"


def claim_fixes(storage: Storage, pods: Sequence[Pod]) -> Iterator[WhatIf]:
    """Yield the changes after which the pods could use all of their claims.

    Berth cannot know the volume that such a claim will get, so a trial leaves the claim out.
    """
    by_advice: dict[tuple[str, str], dict[str, None]] = {}
    for pod in pods:
        for ref in pod.volume_claims:
            [needs] = volume_needs_of(storage, [replace(pod, volume_claims=(ref,))])
            if needs and needs.refusal:
                by_advice.setdefault(_advice(storage, pod, ref), {})[ref.name] = None
    for (action, words), names in by_advice.items():
        claims = (
            f"{plural('PersistentVolumeClaim', len(names))} {listed([*map(short_name, names)])}"
        )
        change = Change(action, words.format(claims), tuple(names))
        yield WhatIf(change, edit=partial(_without_claims, names), checked=False)


def lost_volumes(index: Index, pods: Sequence[Pod]) -> Iterator[WhatIf]:
    """Yield the change for the claims whose volumes are on a node that is gone."""
    storage = index.storage
    claims = (claim for pod in pods for claim in storage.claims_of(pod.volume_claims))
    names = {
        claim.name: None
        for claim in claims
        if (volume := storage.volumes.get(claim.volume)) and _is_on_a_lost_node(index, volume)
    }
    if names:
        words = f"bring back the node of {claim_names([*names])}, or else replace the"
        words += f" {plural('claim', len(names))} and lose the data"
        change = Change("replace_claim", words, tuple(names), by=Actor.OPERATOR)
        yield WhatIf(change, edit=partial(_without_claims, names), checked=False)


def new_volumes(storage: Storage, pods: Sequence[Pod], funnel: Funnel) -> Iterator[WhatIf]:
    """Yield, for each class that may run out, the change that gives its claims volumes by hand."""
    is_refused = funnel.has(Refusal.NO_VOLUME, Refusal.NO_STORAGE)
    by_class: dict[str, dict[str, VolumeClaim]] = {}
    for pod in pods:
        for storage_class, claims in unbound_claims(storage, pod).items():
            by_name = {each.name: each for each in claims if not each.selected_node}
            if by_name and (is_refused or not storage_class.driver):
                by_class.setdefault(storage_class.name, {}).update(by_name)
    for name, of_class in by_class.items():
        volumes = "volumes" if len(of_class) > 1 else "a volume"
        words = f"provide {volumes} of class {name} for {claim_names([*of_class])}, on {{}}"
        supply = partial(_with_volumes, list(of_class.values()))
        yield WhatIf(Change("create_volume", words, value=name, by=Actor.OPERATOR), supply=supply)


def _is_on_a_lost_node(index: Index, volume: PersistentVolume) -> bool:
    requirements = (each for clause in volume.topology.clauses for term in clause for each in term)
    on_node = [each for each in requirements if each.operator == "In" and is_node_level(each.key)]
    exists = (index.domains.level(each.key).meeting(each).any() for each in on_node)
    return bool(on_node) and not any(exists)


def _with_volumes(claims: Sequence[VolumeClaim], index: Index) -> AbstractContextManager[None]:
    """Keep for each claim a volume that every node can reach. No real one has such a name."""
    volumes = [
        PersistentVolume(each.name, offer=each.request, claim=(each.name, each.uid))
        for each in claims
    ]
    return assuming(index.storage, volumes)


def _advice(storage: Storage, pod: Pod, ref: ClaimRef) -> tuple[str, str]:
    claim = storage.claim_of(ref)
    if claim is None:
        return _AWAIT if ref.is_ephemeral else _CREATE
    is_anothers = ref.is_ephemeral and claim is not ref.planned and claim.controller != pod.uid
    return _REPLACE if claim.defect or claim.is_bound or is_anothers else _BIND


def _without_claims(names: Collection[str], pod: Pod) -> Pod:
    kept = tuple(each for each in pod.volume_claims if each.name not in names)
    return replace(pod, volume_claims=kept)

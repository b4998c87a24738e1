"""The claims of a dry run's pods, and what such a run cannot tell about them."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from extender.diagnosis.volume_controller import bound_at_once
from extender.index.storage.storage import Storage
from extender.model.pod import Pod
from extender.model.volumes import ClaimRef
from extender.state.state import SchedulerState


def with_settled_claims(state: SchedulerState, pods: Sequence[Pod]) -> list[Pod]:
    """Return new pods with their claims as kube-scheduler would first see them."""
    storage = state.index.storage
    refs = [list(_own_refs(state, pod)) for pod in pods]
    planned = {ref.name: ref.planned for own in refs for ref in own if ref.planned}
    new = [claim for name, claim in planned.items() if name not in storage.claims]
    bound = {claim.name: claim for claim in bound_at_once(storage, new)}
    return [
        replace(pod, volume_claims=tuple(replace(r, planned=bound.get(r.name)) for r in own))
        for pod, own in zip(pods, refs, strict=True)
    ]


def _own_refs(state: SchedulerState, pod: Pod) -> Iterator[ClaimRef]:
    """Yield a pod's claims, so that no ephemeral one is refused for the pod's made-up UID."""
    for ref in pod.volume_claims:
        claim = state.index.storage.claims.get(ref.name)
        if ref.is_ephemeral and not ref.planned:
            # This is a copy of a pod, which has that pod's claim if it has been made.
            yield from [ClaimRef(ref.name)] if claim else []
        elif ref.is_ephemeral and ref.planned and claim and claim.controller in state.store.pods:
            # The pod exists already, and the dry run is about another one beside it.
            name = f"{ref.name} (new)"
            yield replace(ref, name=name, planned=replace(ref.planned, name=name))
        else:
            yield ref


def shared_claims(pod: Pod) -> tuple[ClaimRef, ...]:
    """Return the claims that other replicas use too: those that are not named after the pod."""
    own = f"-{pod.name}"
    return tuple(r for r in pod.volume_claims if not (r.is_ephemeral or r.name.endswith(own)))


def unchecked_volumes(storage: Storage, pods: Collection[Pod]) -> Iterator[str]:
    """Yield each reason for which kube-scheduler may yet refuse the pods' volumes."""
    refs = [ref for pod in pods for ref in pod.volume_claims]
    for each in sorted({pod.unevaluated for pod in pods} - {""}):
        yield f"only kube-scheduler checks {each}"
    if refs and not storage.is_complete:
        yield "some kinds of storage object are not known, so volumes are checked only in part"
    requests = (ref.planned.request for ref in refs if ref.planned and not ref.planned.volume)
    for new in dict.fromkeys(filter(None, map(storage.class_of, requests))):
        if new.driver and not new.waits_for_consumer and storage.levels_of(new):
            why = "makes a volume before its pod has a node, and may do so where there is no room"
            yield f"StorageClass {new.name} {why}"

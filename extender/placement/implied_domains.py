"""The domains that a gang's members must share without having asked for one.

kube-scheduler lets the first member go anywhere, and the rest must then follow it. That happens if
they have affinity to each other and no such pod runs yet, or if they share a claim that will get
its volume where the first one lands. Each case becomes a required topology request, so that the
planner and the victim search choose a domain in which all of them fit.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from extender.index.cluster import Index
from extender.index.pod_counts import Presence
from extender.model.gang import TopologyRequest
from extender.model.inter_pod import AffinityTerm
from extender.model.pod import Pod
from extender.placement.relations import Relations
from extender.placement.volume_needs import VolumeNeeds

_Requests = tuple[TopologyRequest, ...]
_Scope = tuple[list[str], list[Pod]]
"""Some levels, and the members that must share a domain of each."""


def implied_requests(
    index: Index,
    pods: Sequence[Pod],
    volumes: Sequence[VolumeNeeds | None],
    relations: Sequence[Relations | None],
) -> dict[str, _Requests]:
    """Return, by UID, all topology requests of the members that have an implied one."""
    found: dict[str, _Requests] = {}
    scopes = (*_by_affinity(index, pods, relations), *_by_claim(index, pods, volumes))
    for number, (levels, members) in enumerate(scopes):
        added = [TopologyRequest(f"implied {number} {level}", level) for level in levels]
        stated = [found.get(pod.uid) or _stated(pod) for pod in members]
        # The new scope nests inside those that all of its members are in.
        depth = len(list(takewhile(lambda each: len(set(each)) == 1, zip(*stated, strict=False))))
        for pod, own in zip(members, stated, strict=True):
            found[pod.uid] = (*own[:depth], *added, *own[depth:])
    return found


def _stated(pod: Pod) -> _Requests:
    return pod.gang.topology_requests if pod.gang else ()


def _by_affinity(
    index: Index, pods: Sequence[Pod], relations: Sequence[Relations | None]
) -> Iterator[_Scope]:
    related = [(pod, each) for pod, each in zip(pods, relations, strict=True) if each]
    owners: dict[tuple[AffinityTerm, ...], dict[str, Pod]] = {}
    for pod, each in related:
        if each.own.affinity:
            owners.setdefault(each.own.affinity, {})[pod.uid] = pod
    for terms, members in owners.items():
        selector = terms[0].selector
        matched = {pod.uid: pod for pod, each in related if selector in each.matched}
        # Beside several members that are free to go anywhere, the others need not be together.
        is_one_domain = len(matched) == 1 or (matched and matched.keys() <= members.keys())
        if is_one_domain and not index.pod_counts.matching(selector, Presence.LEAVING):
            levels = dict.fromkeys(term.level for term in terms)
            yield list(levels), list((members | matched).values())


def _by_claim(
    index: Index, pods: Sequence[Pod], volumes: Sequence[VolumeNeeds | None]
) -> Iterator[_Scope]:
    users: dict[tuple[str, str], list[Pod]] = {}
    for pod, needs in zip(pods, volumes, strict=True):
        for claim in needs.unbound if needs else ():
            if claim.shared:
                users.setdefault((claim.shared, claim.storage_class), []).append(pod)
    for (_, storage_class), members in users.items():
        if levels := index.storage.levels_of(index.storage.classes[storage_class]):
            yield levels, members

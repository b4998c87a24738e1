"""Read which members of a gang must, or would rather, share a domain of the network."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from app.dialects import names
from app.dialects.decoding.values import optional_int
from app.dialects.schedulers import kai, kueue, volcano
from app.dialects.workloads.catalog import OwnerLookup, Workload
from app.dialects.workloads.membership import GangError, MembershipSpec, pod_count
from app.dialects.workloads.pod_facts import PodFacts
from app.dialects.workloads.replicas import COMPLETION_INDEX, POD_INDEX
from extender.model.gang import GroupSpec, Membership, TopologyRequest

_SEGMENT = "segment "
_INDEX_LABELS = (
    "training.kubeflow.org/replica-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    volcano.TASK_INDEX,
    kueue.POD_INDEX,
    COMPLETION_INDEX,
    POD_INDEX,
)


def annotations_of(owners: Sequence[Workload], pod: PodFacts) -> list[dict[str, str]]:
    return [*(owner.annotations for owner in owners), pod.annotations]


def index_of(pod: PodFacts) -> int | None:
    """Return the pod's number within its role, if its controller gives one."""
    return optional_int(pod.label(pod.annotations.get(kueue.INDEX_LABEL, ""), *_INDEX_LABELS))


def is_in_segment(member: Membership) -> bool:
    """Say whether the pod's own subgroup is a segment, so that others of its role are not in it."""
    return member.groups[-1].name.startswith(_SEGMENT)


def add_topology_requests(
    lookup: OwnerLookup, pod: PodFacts, owners: Sequence[Workload], gang_spec: MembershipSpec
) -> None:
    """Add the pod's topology requests, in place.

    Of two that name one scope, the PodGroup's or the owner's wins over the pod's.
    """
    said = annotations_of(owners, pod)
    topology = next((each[kai.TOPOLOGY_NAME] for each in said if kai.TOPOLOGY_NAME in each), "")
    for_gpus = bool(owners) and owners[0].has_gpus
    scopes: dict[str, TopologyRequest] = {}
    for request, expected in _stated(lookup, pod, owners, gang_spec, topology):
        if request:
            scopes.setdefault(request.scope, replace(request, expected=expected, for_gpus=for_gpus))
    if segment := _segment(lookup, pod, gang_spec, topology):
        scopes[segment.scope] = segment
    gang_spec.topology_requests = tuple(sorted(scopes.values(), key=lambda each: each.scope != ""))


def _stated(
    lookup: OwnerLookup,
    pod: PodFacts,
    owners: Sequence[Workload],
    gang_spec: MembershipSpec,
    topology: str,
) -> Iterator[tuple[TopologyRequest | None, int]]:
    """Yield each request, widest scope first, with the number of pods that its scope may reach."""
    own = gang_spec.role_replicas or gang_spec.replicas
    yield from (
        (each, gang_spec.replicas) for each in gang_spec.topology_requests if not each.scope
    )
    for owner in owners:
        yield _berth_request("", owner.annotations, f" of {owner}"), gang_spec.replicas
        yield kai.annotated_topology(lookup, "", owner.annotations, topology), gang_spec.replicas
    yield _berth_request("annotated", pod.annotations, ""), own
    yield kueue.pod_set_topology(lookup, pod, gang_spec.role), own
    role = gang_spec.role and f"role {gang_spec.role}"
    yield kai.annotated_topology(lookup, role, pod.annotations, topology), own
    yield from ((each, each.expected) for each in gang_spec.topology_requests)
    for scope, size, annotations in gang_spec.templates:
        yield _berth_request(f"job {scope}", annotations, f" of {scope}"), size
        yield kai.annotated_topology(lookup, f"job {scope}", annotations, topology), size


def _berth_request(
    scope: str, annotations: Mapping[str, str], where: str
) -> TopologyRequest | None:
    keys = (names.TOPOLOGY_REQUIRED, names.TOPOLOGY_PREFERRED)
    for key in keys:
        if key in annotations and not annotations[key].strip():
            raise GangError(f"annotation {key}{where} is empty; give the key of a node label")
    required, preferred = (annotations.get(key, "").strip() for key in keys)
    return TopologyRequest(scope, required, preferred) if required or preferred else None


def _segment(
    lookup: OwnerLookup, pod: PodFacts, gang_spec: MembershipSpec, topology: str
) -> TopologyRequest | None:
    """Cut a role by index into KAI's segments or Kueue's slices."""
    sliced = kueue.slice_topology(lookup, pod)
    request = sliced or kai.annotated_topology(lookup, "", pod.annotations, topology, "segment-")
    if sliced and (given := pod.annotations.get(kueue.SLICE_SIZE)):
        size: int | None = pod_count(given, f"annotation {kueue.SLICE_SIZE}")
    else:
        size = None if gang_spec.segment else kai.segment_size(pod)
    if size is None:
        if request is None:
            return None
        if gang_spec.segment is None:
            raise GangError("a topology for segments or slices needs their size beside it")
        number, size = gang_spec.segment
        # The workload's own cut may take in several roles, such as a leader and its workers.
        family = gang_spec.role if gang_spec.templates else ""
    elif gang_spec.index is None:
        raise GangError("segments and slices need pods with an index, as an Indexed Job has")
    else:
        number, family = gang_spec.index // size, gang_spec.role
        _start_whole(gang_spec, number, size)
    is_late = any(group.late for group in gang_spec.groups)
    if request and is_late and not gang_spec.groups[-1].name.startswith(_SEGMENT):
        # Room is held for a later stage by subgroup, and this one needs a domain of its own.
        gang_spec.groups += (GroupSpec(f"{_SEGMENT}{number}"),)
    return request and replace(request, scope=f"{_SEGMENT}{number} {family}", expected=size)


def _start_whole(gang_spec: MembershipSpec, number: int, size: int) -> None:
    """Make the pod's segment a subgroup, so that a minimum cannot cut it in two."""
    left = (gang_spec.role_replicas or gang_spec.replicas) - number * size
    if left > 0 and not (gang_spec.templates or gang_spec.finished):
        gang_spec.groups += (GroupSpec(f"{_SEGMENT}{number}", min(size, left)),)

"""Which members must, or would rather, share a domain of the network."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from app.dialects import names
from app.dialects.gangs import kai, kueue
from app.dialects.gangs.catalog import Inquiry, Workload
from app.dialects.gangs.clues import Clues
from app.dialects.gangs.jobset import COMPLETION_INDEX
from app.dialects.gangs.layout import Layout
from app.dialects.gangs.values import GangError, count, hint
from extender.model.gang import Group, Locality

KNOWN_LEVELS = (
    "topology.kubernetes.io/zone",
    *(f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3, 4)),
    *(f"cloud.google.com/gce-topology-{level}" for level in ("block", "subblock", "host")),
    *(f"fabric.topograph.run/tier-{tier}" for tier in (5, 4, 3, 2, 1, 0)),
    *(f"network.topology.nvidia.com/{level}" for level in ("core", "spine", "leaf", "accelerator")),
    *(f"accelerator.topograph.run/{level}" for level in ("domain", "sub-domain")),
    *(f"topology.k8s.aws/{level}" for level in ("capacity-block-id", "ultraserver-id")),
    "nvidia.com/gpu.clique",
)

POD_INDEX = "apps.kubernetes.io/pod-index"

_INDEX_LABELS = (
    "training.kubeflow.org/replica-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    kueue.POD_INDEX,
    COMPLETION_INDEX,
    POD_INDEX,
)


def annotations_of(owners: Sequence[Workload], pod: Clues) -> list[dict[str, str]]:
    return [*(owner.annotations for owner in owners), pod.annotations]


def index_of(pod: Clues) -> int | None:
    """Return the pod's number within its role, if its controller gives one."""
    return hint(pod.label(pod.annotations.get(kueue.INDEX_LABEL, ""), *_INDEX_LABELS))


def add_localities(
    inquiry: Inquiry, pod: Clues, owners: Sequence[Workload], layout: Layout
) -> None:
    """Of two that name one scope, the PodGroup's or the owner's wins over the pod's."""
    said = annotations_of(owners, pod)
    topology = next((each[kai.TOPOLOGY_NAME] for each in said if kai.TOPOLOGY_NAME in each), "")
    for_gpus = bool(owners) and owners[0].has_gpus
    scopes: dict[str, Locality] = {}
    for locality, expected in _stated(inquiry, pod, owners, layout, topology):
        if locality:
            scopes.setdefault(
                locality.scope, replace(locality, expected=expected, for_gpus=for_gpus)
            )
    if segment := _segment(inquiry, pod, layout, topology):
        scopes[segment.scope] = segment
    layout.localities = tuple(sorted(scopes.values(), key=lambda each: each.scope != ""))


def _stated(
    inquiry: Inquiry, pod: Clues, owners: Sequence[Workload], layout: Layout, topology: str
) -> Iterator[tuple[Locality | None, int]]:
    """Give each wish, widest scope first, with the number of pods that the scope may reach."""
    own = layout.role_replicas or layout.replicas
    yield from ((each, layout.replicas) for each in layout.localities if not each.scope)
    for owner in owners:
        yield _berths("", owner.annotations, f" of {owner}"), layout.replicas
        yield kai.annotated_locality(inquiry, "", owner.annotations, topology), layout.replicas
    yield _berths("annotated", pod.annotations, ""), own
    yield kueue.pod_set_locality(inquiry, pod, layout.role), own
    role = layout.role and f"role {layout.role}"
    yield kai.annotated_locality(inquiry, role, pod.annotations, topology), own
    yield from ((each, each.expected) for each in layout.localities)
    for scope, size, annotations in layout.templates:
        yield _berths(f"job {scope}", annotations, f" of {scope}"), size
        yield kai.annotated_locality(inquiry, f"job {scope}", annotations, topology), size


def _berths(scope: str, annotations: Mapping[str, str], where: str) -> Locality | None:
    keys = (names.TOPOLOGY_REQUIRED, names.TOPOLOGY_PREFERRED)
    for key in keys:
        if key in annotations and not annotations[key].strip():
            raise GangError(f"annotation {key}{where} is empty; give the key of a node label")
    required, preferred = (annotations.get(key, "").strip() for key in keys)
    return Locality(scope, required, preferred) if required or preferred else None


def _segment(inquiry: Inquiry, pod: Clues, layout: Layout, topology: str) -> Locality | None:
    """Cut a role by index into KAI's segments or Kueue's slices."""
    sliced = kueue.slice_locality(inquiry, pod)
    locality = sliced or kai.annotated_locality(inquiry, "", pod.annotations, topology, "segment-")
    if sliced and (given := pod.annotations.get(kueue.SLICE_SIZE)):
        size: int | None = count(given, f"annotation {kueue.SLICE_SIZE}")
    else:
        size = None if layout.segment else kai.segment_size(pod)
    if size is None:
        if locality is None:
            return None
        if layout.segment is None:
            raise GangError("a topology for segments or slices needs their size beside it")
        number, size = layout.segment
        # The workload's own cut may take in several roles, such as a leader and its workers.
        family = layout.role if layout.templates else ""
    elif layout.index is None:
        raise GangError("segments and slices need pods with an index, as an Indexed Job has")
    else:
        number, family = layout.index // size, layout.role
        _start_whole(layout, number, size)
    return locality and replace(locality, scope=f"segment {number} {family}", expected=size)


def _start_whole(layout: Layout, number: int, size: int) -> None:
    """Under a minimum that leaves pods out, a segment must not be cut in two."""
    left = (layout.role_replicas or layout.replicas) - number * size
    if left > 0 and not layout.templates:
        layout.groups += (Group(f"segment {number}", min(size, left)),)

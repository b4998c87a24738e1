"""The parts of a pod that are kept, so that it can be grouped again when another object changes."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from app.dialects import names
from app.dialects.decoding.objects import (
    Metadata,
    OwnerReference,
    PodObject,
    Volume,
    WorkloadReference,
)
from extender.model.pod import Pod

GANG_KEY_PREFIXES = (
    "berth.dev/gang",
    "berth.dev/topology-",
    "gang.scheduling.koordinator.sh/",
    "kai.scheduler/",
    "kueue.x-k8s.io/",
    "leaderworkerset.sigs.k8s.io/",
    "pod-group",
    "scheduling.",
    "spark-app-selector",
    "volcano.sh/queue-name",
)
"""Prefixes of the labels and annotations by which a pod may join a gang, or name a Queue."""
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class ResourceClaimRef(NamedTuple):
    """One entry of a pod's `resourceClaims`."""

    claim: str
    """The claim's name, which is empty until one has been made from the template."""
    template: str
    name: str


class PodFacts(Struct, frozen=True, gc=False):
    """What grouping reads of a pod."""

    namespace: str
    name: str
    uid: str
    labels: dict[str, str]
    annotations: dict[str, str]
    owner: OwnerReference | None
    pod_group: str
    priority_class: str
    workload_ref: WorkloadReference | None
    resource_claims: tuple[ResourceClaimRef, ...] = ()
    has_local_storage: bool = False

    def label(self, *keys: str) -> str | None:
        return next((self.labels[key] for key in keys if key in self.labels), None)


def pod_facts(source: PodObject, pod: Pod) -> PodFacts | None:
    """Return a pod's facts, or None if it cannot be in a gang, as most of a cluster's cannot."""
    metadata, spec = source.metadata, source.spec
    owner = owner_of(metadata)
    pod_group = spec.scheduling_group.pod_group_name if spec.scheduling_group else ""
    linked = pod_group or spec.workload_ref or spec.resource_claims
    # Of the default scheduler's pods without GPUs, only a job's launcher could count in a gang.
    if owner is None or (pod.bypasses_berth and owner.kind in ("ReplicaSet", "DaemonSet", "Node")):
        keys = (*metadata.labels, *metadata.annotations)
        is_marked = any(key.startswith(GANG_KEY_PREFIXES) for key in keys)
        if not (linked or is_marked or names.PRIORITY_CLASS in metadata.labels):
            return None
    return PodFacts(
        pod.namespace,
        pod.name,
        pod.uid,
        pod.labels,
        slim_annotations(metadata),
        owner,
        pod_group,
        spec.priority_class_name,
        spec.workload_ref,
        tuple(_claims(source)) if spec.resource_claims else (),
        any(map(_is_local_storage, spec.volumes)),
    )


def _is_local_storage(volume: Volume) -> bool:
    """Say whether a volume's data stays behind when the pod moves. One in memory does not count."""
    on_disk = volume.empty_dir is not None and not volume.empty_dir.medium
    return on_disk or volume.host_path is not None or volume.ephemeral is not None


def _claims(source: PodObject) -> Iterator[ResourceClaimRef]:
    """Yield the pod's claims. A status without a claim's name says that none is needed."""
    made = {each.name: each.resource_claim_name for each in source.status.resource_claim_statuses}
    for each in source.spec.resource_claims:
        if each.resource_claim_name:
            yield ResourceClaimRef(each.resource_claim_name, "", "")
        elif made.get(each.name) or each.name not in made:
            template = each.resource_claim_template_name or ""
            yield ResourceClaimRef(made.get(each.name) or "", template, each.name)


def owner_of(metadata: Metadata) -> OwnerReference | None:
    owners = metadata.owner_references
    return controller_of(metadata) or (owners[0] if owners else None)


def controller_of(metadata: Metadata) -> OwnerReference | None:
    return next((owner for owner in metadata.owner_references if owner.controller), None)


def slim_annotations(metadata: Metadata) -> dict[str, str]:
    return {key: value for key, value in metadata.annotations.items() if key != _LAST_APPLIED}

"""The holder pod that keeps a shared GPU from kubelet, and a Binding's annotations."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from app.dialects import names
from app.dialects.core.preemption import admission_record
from app.dialects.decoding.objects import Metadata
from app.dialects.gpus.agent_report import CDI_KIND
from app.dialects.gpus.fractions import share_annotations
from app.dialects.gpus.wiring import enforcement_of
from app.dialects.workloads.recorded_minimums import format_minimums
from app.settings import Settings
from extender.model.gpu_links import format_mask
from extender.model.gpus import HOLDER_POD_PREFIX
from extender.model.node import Node
from extender.model.text import go_duration

if TYPE_CHECKING:
    # Importing it loads the kernels, which reading a pod must not.
    from extender.scheduler import Binding

NO_SCHEDULER = "berth-holder"
"""A name that no scheduler has, so that a holder pod is never taken for a pod to schedule."""
KEEPS_ITS_NODE = {"karpenter.sh/do-not-disrupt": "true"}
"""A holder pod's annotation. Karpenter ignores the budgets of a pod that a Node owns."""


def is_holder_pod(metadata: Metadata, namespace: str | None) -> bool:
    """Say whether a pod is a holder pod.

    Anybody can copy the name and label, but not the namespace.
    """
    named = metadata.name.startswith(HOLDER_POD_PREFIX) and names.HOLDER_POD in metadata.labels
    return named and namespace in (None, metadata.namespace)


def holder_pod_manifest(name: str, node: Node, settings: Settings) -> dict[str, Any]:
    """Return a holder pod's manifest.

    Its node owns it, so that `kubectl drain` needs no --force and it is deleted with the node.
    """
    owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}
    container = {
        "name": "holder",
        "image": settings.holder_image,
        "resources": {"limits": {names.GPU_RESOURCE: "1"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": settings.holder_namespace,
            "labels": {names.HOLDER_POD: "true"},
            "annotations": KEEPS_ITS_NODE,
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": {
            "nodeName": node.name,
            "schedulerName": NO_SCHEDULER,
            "priorityClassName": "system-node-critical",
            "tolerations": [{"operator": "Exists"}],
            "terminationGracePeriodSeconds": 5,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65535,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
        },
    }


def binding_annotations(binding: "Binding", namespace: str) -> dict[str, str]:
    """Return the annotations that a Binding puts on its pod.

    A Binding cannot remove annotations, so any of these that the pod came with are set to "".
    """
    annotations = (
        dict.fromkeys(names.BINDING_ANNOTATIONS, "") if binding.pod.has_binding_annotations else {}
    )
    annotations[names.ADMISSION] = admission_record(binding.pod)
    if seconds := binding.pod.traits.runtime_seconds:
        annotations[names.RECORDED_RUNTIME] = go_duration(seconds)
    if (priority := binding.pod.traits.queue_priority) is not None:
        annotations[names.RECORDED_PRIORITY] = str(priority)
    if minimums := binding.pod.recorded_minimums:
        annotations[names.GANG_MINIMUM] = format_minimums(minimums)
    if binding.gpus:
        annotations[names.GPUS] = format_mask(binding.gpus)
    if (share := binding.pod.shape.share) and (shares := binding.shares):
        annotations[names.UUIDS] = ",".join(each.uuid for each in shares)
        annotations[names.VISIBLE] = ",".join(each.device for each in shares)
        annotations[names.HOLDER_PODS] = ",".join(
            f"{namespace}/{each.holder_pod}" for each in shares
        )
        annotations[names.ENFORCEMENT] = enforcement_of(replace(binding.pod, node=binding.node))
        annotations |= share_annotations(share, shares[0].memory_mib)
        for container in binding.pod.wired_containers:
            annotations[names.NRI_PREFIX + container] = ",".join(
                f"{CDI_KIND}={e.uuid}" for e in shares
            )
    return annotations


def nri_records(annotations: Mapping[str, object]) -> list[str]:
    """Return the keys of the annotations that give a container a GPU as a Binding does."""
    keys = (key for key in annotations if key.startswith(names.NRI_PREFIX))
    return [key for key in keys if f"{CDI_KIND}=" in str(annotations[key])]

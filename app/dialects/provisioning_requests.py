"""Cluster Autoscaler's ProvisioningRequest, and the PodTemplate that it refers to.

The autoscaler first fits a request's pods on existing nodes by kube-scheduler's rules, and adds
nodes only for the rest. So the template is not a member of the gang. It stands for one new node: it
selects the labels that the node needs, and keeps off existing nodes and off its own copies.

The gang's pods are not marked as the request's consumers. That mark keeps them from causing an
ordinary scale-up, which pods that fit by kube-scheduler's rules do not cause anyway.
"""

from collections.abc import Iterable

from msgspec import field

from app.dialects.decoding.objects import REQUIRED_TERMS, ApiObject, ApiStruct, PodCondition
from app.dialects.decoding.times import unix_time
from app.dialects.decoding.values import Json
from app.dialects.names import GPU_RESOURCE
from app.settings import Settings
from extender.model.constraints import NodeSelectorTerm, Requirement
from extender.model.node import HOSTNAME
from extender.model.pod import PodShape
from extender.model.resources import CPU, GPU, PODS
from extender.model.scale_up import NewNodes, ProvisioningRequest, RequestId, ScaleUp

API = "autoscaling.x-k8s.io/v1"
REQUESTED_BY, REQUEST = "berth.dev/requested-by", "berth.dev/provisioning-request"
MEMBERS, ATTEMPT = "berth.dev/members", "berth.dev/attempt"


class _Status(ApiStruct):
    conditions: tuple[PodCondition, ...] = ()


class RequestObject(ApiObject):
    status: _Status = field(default_factory=_Status)


def requester(settings: Settings) -> str:
    """Return the label's value that tells this installation's objects from another's."""
    return settings.scheduler_names[0][:63].rstrip("-.")


def read_request(source: RequestObject) -> ProvisioningRequest:
    metadata, conditions = source.metadata, source.status.conditions
    attempt = metadata.annotations.get(ATTEMPT, "")
    members = metadata.annotations.get(MEMBERS, "")
    true = {each.type: each for each in conditions if each.status == "True"}
    # Other classes also say Provisioned=False while a request waits its turn.
    not_found = next((each for each in conditions if each.reason == "CapacityIsNotFound"), None)
    failure = true.get("Failed") or not_found
    expiry = true.get("CapacityRevoked") or true.get("BookingExpired")
    return ProvisioningRequest(
        RequestId(
            metadata.namespace,
            metadata.name,
            members,
            int(attempt[:9]) if attempt.isdecimal() else 0,
        ),
        metadata.uid,
        unix_time(metadata.creation_timestamp),
        accepted="Accepted" in true,
        provisioned="Provisioned" in true,
        failure=(failure.message or failure.reason or failure.type) if failure else "",
        expired=unix_time(expiry.last_transition_time) if expiry else 0,
    )


def request_manifest(scale_up: ScaleUp, settings: Settings) -> Json:
    annotations = {MEMBERS: scale_up.id.members, ATTEMPT: str(scale_up.id.attempt)}
    pod_set = {"podTemplateRef": {"name": scale_up.id.name}, "count": scale_up.nodes.number}
    return {
        "apiVersion": API,
        "kind": "ProvisioningRequest",
        "metadata": _metadata(scale_up, settings) | {"annotations": annotations},
        "spec": {"provisioningClassName": settings.provisioning_class, "podSets": [pod_set]},
    }


def template_manifest(scale_up: ScaleUp, settings: Settings) -> Json:
    nodes, own = scale_up.nodes, {REQUEST: scale_up.id.name}
    shape, apart = nodes.example.shape, {"labelSelector": {"matchLabels": own}}
    affinity: Json = {"podAntiAffinity": {REQUIRED_TERMS: [apart | {"topologyKey": HOSTNAME}]}}
    if terms := _node_terms(nodes):
        affinity["nodeAffinity"] = {REQUIRED_TERMS: {"nodeSelectorTerms": terms}}
    resources = dict.fromkeys(("requests", "limits"), _quantities(shape))
    spec = {
        "containers": [{"name": "member", "image": settings.holder_image, "resources": resources}],
        "nodeSelector": dict((*shape.constraints.selector, *nodes.labels)),
        "affinity": affinity,
        "tolerations": [
            {"key": each.key, "operator": each.operator, "value": each.value, "effect": each.effect}
            for each in shape.constraints.tolerations
        ],
    }
    return {
        "apiVersion": "v1",
        "kind": "PodTemplate",
        "metadata": _metadata(scale_up, settings),
        "template": {"metadata": {"labels": own}, "spec": spec},
    }


def _metadata(scale_up: ScaleUp, settings: Settings) -> Json:
    """A member owns the object, so that it goes with the gang even if Berth is uninstalled."""
    pod = scale_up.owner
    return {
        "name": scale_up.id.name,
        "namespace": scale_up.id.namespace,
        "labels": {REQUESTED_BY: requester(settings)},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}],
    }


def _quantities(shape: PodShape) -> dict[str, str]:
    """Return the pod's total requests. They lack the marker resources, which no node offers."""
    return {
        GPU_RESOURCE if name == GPU else name: f"{amount}m" if name == CPU else str(amount)
        for name, amount in shape.requests
        if name != PODS
    }


def _node_terms(nodes: NewNodes) -> list[Json]:
    """Return the member's required node affinity, with existing nodes taken out of each term."""
    own = nodes.example.shape.constraints.required
    terms = [each for each in own if each.requirements] if own else [NodeSelectorTerm(())]
    new = [Requirement(HOSTNAME, "NotIn", frozenset(nodes.existing))] if nodes.existing else []
    return [_term(both) for each in terms if (both := [*each.requirements, *new])]


def _term(requirements: Iterable[Requirement]) -> Json:
    term: Json = {}
    for each in requirements:
        key, name = (
            ("metadata.name", "matchFields") if each.on_name else (each.key, "matchExpressions")
        )
        expression = {"key": key, "operator": each.operator, "values": sorted(each.values)}
        term.setdefault(name, []).append(expression)
    return term

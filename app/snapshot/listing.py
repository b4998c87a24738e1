"""Lists a live cluster's objects for a snapshot, since the scheduler does not keep them."""

from collections.abc import AsyncIterator

from app.dialects import dra
from app.dialects.core.storage import STORAGE_KINDS
from app.dialects.decoding.objects import (
    ApiObject,
    BudgetObject,
    NodeObject,
    NodeResourceTopologyObject,
    PodObject,
    ResourceQuotaObject,
    StatusObject,
    WorkloadObject,
)
from app.dialects.gpus import numa
from app.dialects.queues import BERTH, KAI
from app.dialects.schedulers import tas
from app.dialects.workloads.catalog import RESOURCE_SLICE, GroupKind, type_of
from app.dialects.workloads.grouper import Grouper
from app.errors import UserError
from app.kube.client import ApiError, KubeClient
from app.kube.discovery import path_of
from app.kube.informer import decode, pages

_FORBIDDEN = 403
_ABSENT = (_FORBIDDEN, 404)
_WATCHED: dict[GroupKind, type[ApiObject]] = {
    GroupKind("", "Namespace"): ApiObject,
    GroupKind("", "ResourceQuota"): ResourceQuotaObject,
    GroupKind.of(BERTH, "Queue"): StatusObject,
    GroupKind.of(BERTH, "Reservation"): StatusObject,
    GroupKind.of(KAI, "Queue"): StatusObject,
    GroupKind.of(tas.API, "TASPolicy"): StatusObject,
    GroupKind("policy", "PodDisruptionBudget"): BudgetObject,
    RESOURCE_SLICE: WorkloadObject,
    GroupKind(dra.GROUP, "DeviceTaintRule"): WorkloadObject,
    GroupKind.of(numa.API, "NodeResourceTopology"): NodeResourceTopologyObject,
}


class StorageForbiddenError(Exception):
    """Berth may not list some storage kind. Every other object has been listed."""


async def list_objects(
    client: KubeClient, grouper: Grouper
) -> AsyncIterator[tuple[str, str, ApiObject]]:
    """Yield each object with its API version and kind.

    Kinds that own no pods are listed even if no pod names one yet, as a dry run may.
    Raises `StorageForbiddenError` after the last object.
    """
    wanted = sorted(grouper.catalog.listed | (grouper.kinds - grouper.workload_kinds.keys()))
    core: dict[GroupKind, type[ApiObject]] = {
        GroupKind("", "Node"): NodeObject,
        GroupKind("", "Pod"): PodObject,
    }
    for kind, decoded_as in (core | _WATCHED | {each: type_of(each) for each in wanted}).items():
        try:
            path = await path_of(client, kind) if kind.group else f"/api/v1/{kind.name.lower()}s"
            api = "/".join(path.split("/")[2:-1])
            async for page in pages(client, path):
                for raw in page.items or ():
                    yield api, kind.name, decode(raw, decoded_as)[0]
        except ApiError as error:
            if error.status not in _ABSENT or kind in core:
                raise UserError(f"Berth cannot list {str(kind).rstrip('.')}: {error}") from None
    async for each in _storage_objects(client):
        yield each


async def _storage_objects(client: KubeClient) -> AsyncIterator[tuple[str, str, ApiObject]]:
    is_forbidden = False
    for kind in STORAGE_KINDS:
        try:
            async for page in pages(client, kind.path):
                for raw in page.items or ():
                    yield kind.api, kind.name, decode(raw, kind.decoded_as)[0]
        except ApiError as error:
            if error.status not in _ABSENT:
                raise UserError(f"Berth cannot list {kind.name}: {error}") from None
            is_forbidden |= error.status == _FORBIDDEN
    if is_forbidden:
        raise StorageForbiddenError

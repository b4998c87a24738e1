"""Find where the API server serves a kind, in whichever version it has."""

from urllib.parse import quote

import msgspec

from app.dialects.decoding.objects import ApiStruct
from app.dialects.workloads.catalog import GroupKind
from app.kube.client import ApiError, KubeClient


class _Version(ApiStruct):
    group_version: str


class _Group(ApiStruct):
    versions: tuple[_Version, ...] = ()


class _Resource(ApiStruct):
    name: str
    kind: str


class _Resources(ApiStruct):
    resources: tuple[_Resource, ...] = ()


async def versions_of(client: KubeClient, group: str) -> list[str]:
    """Return each as `group/version`, the preferred one first."""
    body = await client.request("GET", f"/apis/{quote(group, safe='')}")
    return [each.group_version for each in msgspec.json.decode(body, type=_Group).versions]


async def path_of(client: KubeClient, kind: GroupKind) -> str:
    """Return the path that lists the kind across namespaces. Raises 404 if there is none."""
    for version in await versions_of(client, kind.group):
        root = f"/apis/{version}"
        served = msgspec.json.decode(await client.request("GET", root), type=_Resources)
        for resource in served.resources:
            if resource.kind.lower() == kind.name.lower() and "/" not in resource.name:
                return f"{root}/{resource.name}"
    raise ApiError(404, f"{kind} is not served")

"""Put generated objects into the API server, and take them out again.

No controller and no kubelet runs, so each object stays as it is written. A manifest may state what
the API server ignores on creation: a status, a deletion and references by UID.
"""

import asyncio
from collections.abc import Sequence
from copy import deepcopy

import msgspec
from aiohttp import ClientSession

from app.dialects.core.storage import STORAGE_KINDS
from app.dialects.decoding.values import Json
from app.kube.client import ApiError, KubeClient
from app.lab.control_plane.api_client import collection_of
from app.lab.control_plane.processes import LabError

UID_WHEN_CREATED = "uid-when-created"
"""In a claim's owner reference or a volume's `claimRef`: the UID that the named object gets."""
TERMINATING: Json = {"deletionTimestamp": "now", "finalizers": ["lab.berth.dev/keep"]}
"""The metadata of an object that is deleted once it is created, and stays."""
LATER_LABELS = "laterLabels"
"""The field of a manifest that has the labels which it is given after its creation."""

_REFERRED_TO = ("Namespace", "Pod", "PersistentVolumeClaim")
"""The kinds that are created before the others, in this order."""
_ETCD_PREFIXES = (
    "pods/",
    "minions/",
    "namespaces/team-",
    *(f"{kind.plural}/" for kind in STORAGE_KINDS),
)
_MERGE_PATCH = {"Content-Type": "application/merge-patch+json"}
_CONCURRENT_WRITES = 8


async def load(client: KubeClient, objects: Sequence[Json]) -> None:
    uids: dict[tuple[str, str], str] = {}
    turns = asyncio.Semaphore(_CONCURRENT_WRITES)

    async def create(item: Json) -> None:
        kind, name = item["kind"], item["metadata"]["name"]
        try:
            async with turns:
                uids[kind, name] = await _create(client, _with_uids(item, uids))
        except ApiError as error:
            raise LabError(f"cannot create the {kind} {name}: {error}") from error

    for kind in _REFERRED_TO:
        await asyncio.gather(*(create(each) for each in objects if each["kind"] == kind))
    await asyncio.gather(*(create(each) for each in objects if each["kind"] not in _REFERRED_TO))


async def unload(etcd: ClientSession) -> None:
    """Delete all that `load` creates, straight from etcd, where no finalizer can stop it.

    Each key gets a write of its own. A watch that resumed within a larger one would miss the rest.
    """

    async def call(verb: str, **request: object) -> Json:
        async with etcd.post(f"/v3/kv/{verb}", data=msgspec.json.encode(request)) as reply:
            return dict(await reply.json())

    for prefix in _ETCD_PREFIXES:
        start = f"/registry/{prefix}".encode()
        found = await call("range", key=start, range_end=start + b"\xff", keys_only=True)
        for each in found.get("kvs", ()):
            await call("deleterange", key=each["key"])


def _with_uids(item: Json, uids: dict[tuple[str, str], str]) -> Json:
    item = deepcopy(item)
    references = [("Pod", each) for each in item["metadata"].get("ownerReferences", ())]
    if claim := item.get("spec", {}).get("claimRef"):
        references.append(("PersistentVolumeClaim", claim))
    for kind, reference in references:
        if reference.get("uid") == UID_WHEN_CREATED:
            reference["uid"] = uids.get((kind, reference["name"]), "never-created")
    return item


async def _create(client: KubeClient, item: Json) -> str:
    """Create an object, bring it to the state that its manifest gives, and return its UID."""
    is_terminating = item["metadata"].pop("deletionTimestamp", None)
    later_labels = item.pop(LATER_LABELS, None)
    created = msgspec.json.decode(await client.request("POST", collection_of(item), item))
    path = f"{collection_of(item)}/{item['metadata']['name']}"
    if "phase" in item.get("status", ()):
        status = {"status": item["status"]}
        await client.request("PATCH", f"{path}/status", status, headers=_MERGE_PATCH)
    if later_labels:
        metadata = {"metadata": {"labels": later_labels}}
        await client.request("PATCH", path, metadata, headers=_MERGE_PATCH)
    if is_terminating:
        await client.request("DELETE", path)
    return str(created["metadata"]["uid"])

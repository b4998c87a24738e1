"""Allocates and deallocates ResourceClaims.

Each write names the version of the claim that was read, so it cannot undo another's.
"""

import asyncio
import logging
from urllib.parse import quote

import msgspec

from app.dialects.decoding.values import Json, dig, entries, text
from app.dialects.dra import GROUP
from app.dialects.dra.allocations import FINALIZER, allocation_of, classes_of
from app.kube.client import ApiError, KubeClient, pod_path
from app.kube.discovery import versions_of
from app.runtime.runtime import Runtime
from extender.scheduler import AllocateClaim, DeallocateClaim, InspectClaim

log = logging.getLogger(__name__)

_CONCURRENT_WRITES = 16
_SECONDS = 10
_ATTEMPTS = 3
_GONE, _CONFLICT = 404, 409


class ClaimWriter:
    """The writer of `AllocateClaim` and `DeallocateClaim` actions."""

    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        self._runtime, self._client = runtime, client
        self._slots = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._api = ""

    async def write(self, action: AllocateClaim | DeallocateClaim) -> None:
        """Carry out an action. After a time-out the write may yet land, so the engine waits."""
        result = "failed"
        try:
            async with asyncio.timeout(_SECONDS), self._slots:
                await self._write_until_no_conflict(action)
            result = "ok"
        except TimeoutError:
            log.warning("write timed out", extra={"kind": "claim", "claim": action.key})
        except ApiError as error:
            log.warning(
                "write failed", extra={"kind": "claim", "claim": action.key, "cause": error}
            )
            is_refused = 400 <= error.status < 500 and error.status != _GONE
            if is_refused and isinstance(action, AllocateClaim):
                self._runtime.scheduler.allocation_failed(action, str(error), self._runtime.now())
                self._runtime.flush()
        self._runtime.metrics.writes.labels("claim", result).inc()

    async def inspect(self, action: InspectClaim) -> None:
        """Report a claim that does not exist. After any other answer, the engine asks again."""
        path = ""
        try:
            await self._get(path := await self._path_of(action.key))
        except ApiError as error:
            if path and error.status == _GONE:
                self._runtime.scheduler.claim_lost(action, self._runtime.now())
                self._runtime.flush()

    async def _path_of(self, key: str) -> str:
        self._api = self._api or (await versions_of(self._client, GROUP))[0]
        namespace, name = (quote(each, safe="") for each in key.split("/"))
        return f"/apis/{self._api}/namespaces/{namespace}/resourceclaims/{name}"

    async def _write_until_no_conflict(self, action: AllocateClaim | DeallocateClaim) -> None:
        path = await self._path_of(action.key)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                claim = await self._get(path)
                if isinstance(action, AllocateClaim):
                    return await self._allocate(path, claim, action)
                return await self._deallocate(path, claim, action)
            except ApiError as error:
                if error.status != _CONFLICT or attempt == _ATTEMPTS:
                    raise
        return None

    async def _allocate(self, path: str, claim: Json, action: AllocateClaim) -> None:
        if dig(claim, "status.allocation"):
            return
        classes = {
            name: await self._get(f"/apis/{self._api}/deviceclasses/{quote(name, safe='')}")
            for name in set(classes_of(claim).values())
        }
        if FINALIZER not in (finalizers := entries(claim, "metadata.finalizers")):
            claim = await self._patch(
                path, claim, metadata={"finalizers": [*finalizers, FINALIZER]}
            )
        status = {
            "allocation": allocation_of(claim, classes, action.node, action.devices),
            "reservedFor": [{"resource": "pods", "name": action.pod.name, "uid": action.pod.uid}],
        }
        await self._patch(f"{path}/status", claim, status=status)

    async def _deallocate(self, path: str, claim: Json, action: DeallocateClaim) -> None:
        users = {text(each, "uid") for each in entries(claim, "status.reservedFor")}
        if text(claim, "metadata.uid") != action.uid or users - {pod.uid for pod in action.pods}:
            return
        for each in action.pods:
            # The watch of pods may be behind that of claims.
            pod = await self._get(pod_path(each.namespace, each.name))
            has_ended = text(pod, "status.phase") in ("Succeeded", "Failed")
            if text(pod, "spec.nodeName") and not has_ended:
                return
        status = dict.fromkeys(("allocation", "reservedFor", "devices"))
        await self._patch(f"{path}/status", claim, status=status)

    async def _get(self, path: str) -> Json:
        return msgspec.json.decode(await self._client.request("GET", path), type=Json)

    async def _patch(self, path: str, claim: Json, **patch: Json) -> Json:
        version = {"resourceVersion": text(claim, "metadata.resourceVersion")}
        body = patch | {"metadata": patch.get("metadata", {}) | version}
        return msgspec.json.decode(await self._client.request("PATCH", path, body), type=Json)

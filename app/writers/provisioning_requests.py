"""Creates and deletes ProvisioningRequests and their PodTemplates, as `ScaleUps` decides.

Each round begins with a list of Berth's own requests and templates. So it never acts on an old
view, and it deletes whatever a failed write or an earlier leader has left behind.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar
from urllib.parse import quote

from app.dialects.decoding.objects import ApiObject
from app.dialects.provisioning_requests import (
    API,
    REQUESTED_BY,
    RequestObject,
    read_request,
    request_manifest,
    requester,
    template_manifest,
)
from app.forks import CutShortError
from app.kube.client import ApiError, KubeClient, WithheldError
from app.kube.informer import decode, pages
from app.runtime.runtime import Runtime
from extender.model.scale_up import ScaleUp

log = logging.getLogger(__name__)

_Object = TypeVar("_Object", bound=ApiObject)

_REQUESTS = f"/apis/{API}/{{}}provisioningrequests"
_TEMPLATES = "/api/v1/{}podtemplates"
_KIND = "provisioning"
_ROUND_SECONDS, _IDLE_SECONDS = 2, 60
_GANGS_PER_ROUND = 100


class ProvisioningRequestWriter:
    """A periodic writer. With no request and no gang that is due, it only lists once a minute."""

    def __init__(self, runtime: Runtime, client: KubeClient, are_live: Callable[[], bool]) -> None:
        self._runtime, self._client, self._are_live = runtime, client, are_live
        self._scale_ups = runtime.scheduler.scale_ups
        self._list_at = 0.0

    async def run(self) -> None:
        runtime = self._runtime
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            try:
                now = runtime.now()
                if self._may_act() and (self._scale_ups.due(now) or now >= self._list_at):
                    await self._round()
            except ApiError as error:
                # 404: the cluster does not serve ProvisioningRequests.
                if error.status != 404 and runtime.settings.provisioning_class:
                    log.warning("cannot list ProvisioningRequests", extra={"cause": error})
                self._list_at = 0
                await asyncio.sleep(_IDLE_SECONDS if error.status in (403, 404) else _ROUND_SECONDS)
            except Exception:
                log.exception("cannot review the ProvisioningRequests")

    def _may_act(self) -> bool:
        runtime = self._runtime
        return runtime.scheduler.synced and runtime.is_leading() and self._are_live()

    async def _round(self) -> None:
        runtime = self._runtime
        requests = list(map(read_request, await self._list(_REQUESTS, RequestObject)))
        templates = await self._list(_TEMPLATES, ApiObject)
        if not self._may_act():
            return
        self._list_at = 0 if requests or templates else runtime.now() + _IDLE_SECONDS
        unwanted = self._scale_ups.review(requests, runtime.now())
        runtime.flush()
        for request in unwanted:
            await self._delete(_REQUESTS, request.id.namespace, request.id.name, request.uid)
        in_use = {(each.id.namespace, each.id.name) for each in {*requests} - {*unwanted}}
        for template in (each.metadata for each in templates):
            if (template.namespace, template.name) not in in_use:
                await self._delete(_TEMPLATES, template.namespace, template.name, template.uid)
        for gang in self._scale_ups.due(runtime.now())[:_GANGS_PER_ROUND]:
            self._scale_ups.postpone(gang, runtime.now())
            try:
                plan = partial(self._scale_ups.plan, gang, runtime.now())
                scale_up = await runtime.periodic.run(plan)
            except CutShortError as error:
                log.warning("a scale-up was not planned", extra={"gang": gang.name, "cause": error})
                continue
            if scale_up and self._may_act():
                try:
                    await self._create(scale_up)
                    self._scale_ups.created(gang, scale_up)
                except ApiError as error:
                    self._scale_ups.not_created(gang, str(error), runtime.now())
                runtime.flush()

    async def _list(self, collection: str, kind: type[_Object]) -> list[_Object]:
        own = {"labelSelector": f"{REQUESTED_BY}={requester(self._runtime.settings)}"}
        listed = pages(self._client, collection.format(""), own)
        return [decode(raw, kind)[0] async for page in listed for raw in page.items or ()]

    async def _create(self, scale_up: ScaleUp) -> None:
        """The template goes first, as the autoscaler fails a request that has none."""
        settings, namespace, self._list_at = self._runtime.settings, scale_up.id.namespace, 0
        await self._write(
            "POST", _path(_TEMPLATES, namespace), template_manifest(scale_up, settings)
        )
        await self._write("POST", _path(_REQUESTS, namespace), request_manifest(scale_up, settings))

    async def _delete(self, collection: str, namespace: str, name: str, uid: str) -> None:
        path = f"{_path(collection, namespace)}/{quote(name, safe='')}"
        with suppress(ApiError):
            await self._write("DELETE", path, {"preconditions": {"uid": uid}})

    async def _write(self, method: str, path: str, body: object) -> None:
        result = "ok"
        try:
            await self._client.request(method, path, body)
        except WithheldError:
            result = "withheld"
            raise
        except ApiError as error:
            if (method, error.status) != ("DELETE", 404):
                result = "failed"
                log.warning("write failed", extra={"kind": _KIND, "path": path, "cause": error})
                raise
        finally:
            self._runtime.metrics.writes.labels(_KIND, result).inc()


def _path(collection: str, namespace: str) -> str:
    return collection.format(f"namespaces/{quote(namespace, safe='')}/")

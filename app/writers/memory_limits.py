"""Writes the ConfigMap with a sharer's memory limit, or makes sure that there is none.

Its container has the variables of the driver's limit just if that ConfigMap exists. One that is
found may be from an attempt on another node, or somebody else's, so it is never trusted.
"""

from urllib.parse import quote

from app.dialects.gpus.fractions import limit_mib
from app.dialects.gpus.wiring import limit_config_map
from app.kube.client import ApiError, KubeClient
from app.runtime.runtime import Runtime
from app.writers.holder_pods import GpuAssignmentError
from extender.model.gpus import MemoryLimiter
from extender.model.pod import Pod
from extender.scheduler import Binding

_SECONDS = 10
_GIVES_UP_FIRST = {"timeout": "5s"}
"""So that no write lands after the next attempt to bind the pod has begun."""


class MemoryLimitWriter:
    """The writer of those ConfigMaps, for `Binder`."""

    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        self._scheduler, self._writes = runtime.scheduler, runtime.metrics.writes
        self._client = client

    async def write(self, binding: Binding) -> None:
        """Make the pod's ConfigMap agree with a Binding that is about to be written."""
        pod, share = binding.pod, binding.pod.shape.share
        if not (share and binding.shares and pod.limit_config_map):
            return
        collection = f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/configmaps"
        path = f"{collection}/{quote(pod.limit_config_map, safe='')}"
        try:
            if await self._exists(path):
                self._check_is_own(pod)
                await self._send("DELETE", path)
                if await self._exists(path):
                    raise GpuAssignmentError(f"a finalizer keeps ConfigMap {pod.limit_config_map}")
            if pod.memory_limiter is MemoryLimiter.DRIVER:
                limit = limit_mib(share, binding.shares[0].memory_mib)
                await self._send("POST", collection, limit_config_map(pod, limit))
        except ApiError as error:
            self._writes.labels("limit", "failed").inc()
            raise GpuAssignmentError(
                f"cannot write the ConfigMap for its memory limit: {error}"
            ) from None

    async def _exists(self, path: str) -> bool:
        """Ask by a dry run. A right to read could not be confined to Berth's own ConfigMaps."""
        try:
            await self._client.request("DELETE", path, {"dryRun": ["All"]}, seconds=_SECONDS)
        except ApiError as error:
            if error.status == 404:
                return False
            raise
        return True

    async def _send(self, method: str, path: str, body: object = None) -> None:
        await self._client.request(method, path, body, _GIVES_UP_FIRST, _SECONDS)
        self._writes.labels("limit", "ok").inc()

    def _check_is_own(self, pod: Pod) -> None:
        """Leave alone the limit of another pod, of which this is a copy that no webhook saw."""
        own = (pod.namespace, pod.limit_config_map)
        for other in self._scheduler.pods.by_uid.values():
            if (other.namespace, other.limit_config_map) == own and other.uid != pod.uid:
                raise GpuAssignmentError(
                    f"pod {other.key} takes its memory limit from the same ConfigMap;"
                    " create this one again once the webhook runs"
                )

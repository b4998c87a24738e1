"""Creates and deletes holder pods.

kubelet hands out only whole GPUs. For each GPU that is shared, a holder pod requests it, and the
node's agent reports which device that pod got. A pod with a share can be bound only after that,
since its Binding names the device.
"""

import asyncio
import logging
import time
from collections.abc import Iterable, Set
from urllib.parse import quote

from app.dialects.gpus.holder_pods import KEEPS_ITS_NODE, holder_pod_manifest
from app.dialects.gpus.wiring import MAX_NRI_NAME_CHARS
from app.kube.client import ApiError, KubeClient, pod_path
from app.runtime.runtime import Runtime
from app.writers.patches import Patcher
from extender.model.gpu_links import mask_of
from extender.model.pod import Pod, PodPhase
from extender.scheduler import Binding

log = logging.getLogger(__name__)

_CONCURRENT_WRITES = 16
_REVIEW_SECONDS = 10


class GpuAssignmentError(Exception):
    """A pod cannot have its shared GPUs. Its Binding has not been written."""


class HolderPodWriter:
    """The writer of holder pods, for `Binder` and for `DeleteHolderPod` actions."""

    def __init__(self, runtime: Runtime, client: KubeClient, patcher: Patcher) -> None:
        self.namespace = runtime.settings.holder_namespace
        self._runtime, self._scheduler = runtime, runtime.scheduler
        self._client = client
        self._patcher = patcher
        self._slots = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._creating: dict[str, asyncio.Task[None]] = {}

    async def annotate_adopted(self) -> None:
        """Give `KEEPS_ITS_NODE` to the holder pods that were found without it."""
        await self._runtime.changed.wait_while(lambda: not self._scheduler.synced)
        nodes = self._scheduler.nodes
        while True:
            names = (name for node in nodes.by_name for name in nodes.holder_pods_on(node))
            pods = filter(None, map(self._holder_pod, names))
            if not (bare := [pod for pod in pods if not pod.traits.do_not_disrupt_key]):
                return
            for pod in bare:
                await self._patcher.annotate("holder", pod, KEEPS_ITS_NODE)
            await asyncio.sleep(_REVIEW_SECONDS)

    def existing(self, bindings: Iterable[Binding]) -> set[str]:
        """Return the names of these Bindings' holder pods that are there now."""
        return {name for each in bindings for name in each.holder_pods if self._holder_pod(name)}

    async def assign_gpus(self, binding: Binding, existed: Set[str]) -> Binding:
        """Return the Binding with its real devices, or unchanged if its `/bind` call has ended.

        A holder pod that `existed` is not created again, as the agent may still report the old one.
        """
        if not binding.holder_pods:
            return binding
        if any(len(name) > MAX_NRI_NAME_CHARS for name in binding.pod.wired_containers):
            raise GpuAssignmentError(
                f"under NRI, its container's name may have {MAX_NRI_NAME_CHARS} characters at most"
            )
        seconds = self._scheduler.config.holder_pod_timeout_seconds
        deadline = time.monotonic() + seconds
        seen = self.existing([binding]) | existed
        for name in binding.holder_pods:
            if name not in seen:
                await self._create_once(name, binding.node)
        while self._runtime.bind_calls.is_open(binding.pod.uid):
            if assigned := self._with_assignments(binding, seen):
                return assigned
            if time.monotonic() >= deadline:
                self._scheduler.holder_pod_timed_out(binding.node, self._runtime.now())
                raise GpuAssignmentError(
                    f"the node's agent did not report a holder's GPU in {seconds:g} s"
                )
            await self._runtime.changed.wait(deadline - time.monotonic())
        return binding

    async def delete(self, holder_pod: Pod) -> None:
        """Delete a holder pod gracefully, so that it is gone only once kubelet has its device."""
        log.info("releasing a GPU", extra={"pod": holder_pod.key, "node": holder_pod.node})
        path = pod_path(holder_pod.namespace, holder_pod.name)
        await self._patcher.write(
            "holder", "DELETE", path, {"preconditions": {"uid": holder_pod.uid}}
        )

    def _holder_pod(self, name: str) -> Pod | None:
        return self._scheduler.pods.named(self.namespace, name)

    def _with_assignments(self, binding: Binding, seen: set[str]) -> Binding | None:
        """Return None while a device is not reported. `seen` collects the holder pods found."""
        for name in binding.holder_pods:
            holder_pod = self._holder_pod(name)
            if holder_pod and not holder_pod.terminating and holder_pod.phase is PodPhase.ACTIVE:
                seen.add(name)
            elif holder_pod or name in seen:
                raise GpuAssignmentError("the holder of its GPU was deleted, or failed by kubelet")
        shares = self._scheduler.pods.share_assignments(binding.pod.uid)
        if not (shares and all(share.uuid for share in shares)):
            return None
        if not all(share.safe for share in shares):
            raise GpuAssignmentError("the holder of its GPU was given one that is unhealthy")
        return binding._replace(gpus=mask_of(share.gpu for share in shares), shares=tuple(shares))

    async def _create_once(self, name: str, node: str) -> None:
        if name not in self._creating:
            self._creating[name] = asyncio.create_task(self._create(name, node))
            self._creating[name].add_done_callback(lambda _: self._creating.pop(name))
        await self._creating[name]

    async def _create(self, name: str, node: str) -> None:
        if node not in self._scheduler.nodes.by_name:
            raise GpuAssignmentError(f"node {node} is gone")
        body = holder_pod_manifest(
            name, self._scheduler.nodes.by_name[node], self._runtime.settings
        )
        path, result = f"/api/v1/namespaces/{quote(self.namespace, safe='')}/pods", "ok"
        try:
            async with self._slots:
                await self._client.request("POST", path, body, seconds=10)
        except ApiError as error:
            # A conflict on the status of a ResourceQuota is a 409 too.
            if not (error.status == 409 and "already exists" in str(error)):
                result = "failed"
                # The text goes into a reason, which must not change from one attempt to the next.
                cause = str(error).replace(f'pods "{name}" ', "it ")
                raise GpuAssignmentError(
                    f"cannot create a holder in {self.namespace}: {cause}"
                ) from None
        finally:
            self._runtime.metrics.writes.labels("holder", result).inc()

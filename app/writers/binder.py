"""Writes Bindings, and finds out for certain what became of each.

The runtime calls `Binder.bind` for each `Bind` action. A gang's Bindings are first sent as dry
runs, and pods that share a GPU wait for their holder pods and get their memory limits. Then all are
written.

What must hold:

- Every Binding is reported to `BindCalls`, as succeeded or as failed.
- A Binding is reported as failed only when it is certain not to exist, since that frees its room.
- No write starts once the pod's `/bind` call has ended.
- Every task belongs to the runtime, so that it ends when the replica loses the Lease.
"""

import asyncio
import logging
import time

import msgspec

from app.dialects.decoding.objects import PodObject
from app.dialects.gpus.holder_pods import binding_annotations
from app.kube.admission_rules import uids_to_dry_run
from app.kube.client import NOT_SENT, ApiError, KubeClient, pod_path
from app.runtime.runtime import Runtime
from app.writers.holder_pods import GpuAssignmentError, HolderPodWriter
from app.writers.memory_limits import MemoryLimitWriter
from extender.scheduler import Binding

log = logging.getLogger(__name__)

_CONCURRENT_WRITES = 48
_MAX_WRITE_SECONDS = 10
_ATTEMPTS = 4
_RETRY_SECONDS = 0.1
_TURN_SECONDS = 1.0
_HANG_UP_CHECK_SECONDS = 0.25
_HUNG_UP = "kube-scheduler stopped waiting before the Bindings were written"
_Approved = asyncio.Future[dict[str, Binding]]
"""The Bindings as they are to be written, by UID. It is empty if none may be."""


class Binder:
    """The writer of `Bind` actions."""

    def __init__(self, runtime: Runtime, client: KubeClient, holder_pods: HolderPodWriter) -> None:
        self._calls, self._spawn = runtime.bind_calls, runtime.spawn
        self._client = client
        self._holder_pods = holder_pods
        self._memory_limits = MemoryLimitWriter(runtime, client)
        self._writes = runtime.metrics.writes
        self._write_seconds = min(runtime.settings.bind_timeout_seconds / 10, _MAX_WRITE_SECONDS)
        self._slots = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._last_on_node: dict[str, asyncio.Future[None]] = {}

    async def bind(self, bindings: tuple[Binding, ...]) -> None:
        """Write the Bindings of a gang or a lone pod, and report every one of them."""
        by_node: dict[str, list[Binding]] = {}
        for binding in bindings:
            by_node.setdefault(binding.node, []).append(binding)
        approved: _Approved = asyncio.get_running_loop().create_future()
        writers = [self._queue_on(node, queue, approved) for node, queue in by_node.items()]
        existed = self._holder_pods.existing(bindings)
        cause = await self._dry_run(bindings) if len(bindings) > 1 else ""
        if not cause and any(binding.holder_pods for binding in bindings):
            bindings, cause = await self._assign_gpus(bindings, existed)
        if not cause and not all(self._calls.is_open(each.pod.uid) for each in bindings):
            cause = _HUNG_UP
        approved.set_result({} if cause else {each.pod.uid: each for each in bindings})
        if cause:
            for binding in bindings:
                self._calls.failed(binding.pod.uid, cause, back_off=cause != _HUNG_UP)
        await asyncio.wait(writers)

    async def _assign_gpus(
        self, bindings: tuple[Binding, ...], existed: set[str]
    ) -> tuple[tuple[Binding, ...], str]:
        """Return the Bindings with their shared GPUs filled in, and why not if that failed."""
        preparing = (self._prepare(each, existed) for each in bindings)
        results = await asyncio.gather(*preparing, return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                if not isinstance(result, GpuAssignmentError):
                    log.error("cannot seat a sharer", exc_info=result)
                return bindings, str(result) or repr(result)
        assigned = tuple(each for each in results if isinstance(each, Binding))
        return assigned, "" if all(
            each.shares for each in assigned if each.holder_pods
        ) else _HUNG_UP

    async def _prepare(self, binding: Binding, existed: set[str]) -> Binding:
        assigned = await self._holder_pods.assign_gpus(binding, existed)
        async with self._slots:
            if self._calls.is_open(binding.pod.uid):
                await self._memory_limits.write(assigned)
                return assigned
        return binding

    def _queue_on(
        self, node: str, queue: list[Binding], approved: _Approved
    ) -> asyncio.Future[None]:
        """Start the task that writes one node's Bindings.

        kubelet picks GPUs in the order that pods reach it, so the order of prediction is kept.
        """
        if not any(binding.ordered for binding in queue):
            return self._spawn(self._write_all(queue, approved, None))
        writer = self._spawn(self._write_all(queue, approved, self._last_on_node.get(node)))
        self._last_on_node[node] = writer

        def forget(_: object) -> None:
            if self._last_on_node.get(node) is writer:
                del self._last_on_node[node]

        writer.add_done_callback(forget)
        return writer

    async def _write_all(
        self,
        queue: list[Binding],
        approved: _Approved,
        previous: asyncio.Future[None] | None,
    ) -> None:
        if not (final := await approved):
            return
        writes = []
        for binding in (final[each.pod.uid] for each in queue):
            if previous:
                # A stuck write must not block its node, so a turn is waited for only so long.
                await asyncio.wait([previous], timeout=_TURN_SECONDS)
            writes.append(self._spawn(self._write(binding)))
            previous = writes[-1] if binding.ordered else None
        await asyncio.wait(writes)

    async def _dry_run(self, bindings: tuple[Binding, ...]) -> str:
        """Dry-run a gang's Bindings, so that a refusal of one comes before any is written."""
        uids = await uids_to_dry_run(self._client, "binding", [each.pod for each in bindings])
        tried = [each for each in bindings if each.pod.uid in uids]
        errors = await asyncio.gather(*(self._post(each, dry_run=True) for each in tried))
        for binding, (error, _) in zip(tried, errors, strict=True):
            if error:
                return f"the Binding of {binding.pod.key} failed: {error}"
        return ""

    async def _write(self, binding: Binding) -> None:
        uid = binding.pod.uid
        error, in_doubt = await self._post(binding, dry_run=False)
        cause = f"the Binding of {binding.pod.key} failed: {error}"
        if error and in_doubt and error.status != 409:
            # The write may yet land. The hold stays until the server must have given it up.
            self._calls.finish(uid, cause)
            await asyncio.sleep(self._write_seconds)
        if error is None or ((in_doubt or error.status == 409) and await self._is_bound(binding)):
            self._writes.labels("binding", "ok").inc()
            self._calls.succeeded(binding)
        else:
            self._writes.labels("binding", "failed").inc()
            self._calls.failed(uid, cause, back_off=error.status != NOT_SENT)

    async def _post(self, binding: Binding, *, dry_run: bool) -> tuple[ApiError | None, bool]:
        """Return the last error, and whether any attempt may have been written all the same.

        No attempt starts once kube-scheduler has hung up: it no longer counts the pod's room. Until
        then, a throttled Binding is not given up, as the rest of its gang may be bound already.
        """
        path = pod_path(binding.pod.namespace, binding.pod.name) + "/binding"
        query = {"timeout": f"{self._write_seconds}s"} | ({"dryRun": "All"} if dry_run else {})
        body, in_doubt, failures = _body(binding, self._holder_pods.namespace), False, 0
        while True:
            try:
                async with self._slots:
                    await self._client.leadership.until_confirmed(self._write_seconds)
                    if not self._calls.is_open(binding.pod.uid):
                        return ApiError(NOT_SENT, _HUNG_UP), in_doubt
                    await self._client.request_once("POST", path, body, query, self._write_seconds)
                return None, False
            except ApiError as error:
                in_doubt |= error.is_in_doubt
                is_throttled = error.status == 429 and error.retry_after_seconds
                failures += not is_throttled
                if failures == _ATTEMPTS or not error.is_transient:
                    return error, in_doubt
                pause = max(_RETRY_SECONDS * 3**failures, error.retry_after_seconds)
            await self._pause(binding.pod.uid, pause)

    async def _pause(self, uid: str, seconds: float) -> None:
        """Wait so long, or until the pod's call ends, after which its room is not to be held."""
        until = time.monotonic() + seconds
        while self._calls.is_open(uid) and (left := until - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(min(left, _HANG_UP_CHECK_SECONDS))

    async def _is_bound(self, binding: Binding) -> bool:
        """Ask until the API server says whether the pod is bound to the Binding's node."""
        path = pod_path(binding.pod.namespace, binding.pod.name)
        while True:
            try:
                pod = msgspec.json.decode(await self._client.request("GET", path), type=PodObject)
            except ApiError as error:
                if error.status == 404:
                    return False
                log.warning("a Binding is in doubt", extra={"pod": binding.pod.key, "cause": error})
                await asyncio.sleep(max(self._write_seconds / 4, error.retry_after_seconds))
            else:
                return (pod.metadata.uid, pod.spec.node_name) == (binding.pod.uid, binding.node)


def _body(binding: Binding, holder_namespace: str) -> dict[str, object]:
    """Build the Binding. Its UID makes it fail on a recreated pod. Annotations go to the pod."""
    annotations = binding_annotations(binding, holder_namespace)
    metadata = {"name": binding.pod.name, "uid": binding.pod.uid, "annotations": annotations}
    target = {"apiVersion": "v1", "kind": "Node", "name": binding.node}
    return {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}

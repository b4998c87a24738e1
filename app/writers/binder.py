"""Write Bindings, and find out for certain what became of each."""

import asyncio
import logging
from itertools import count
from typing import Protocol

import msgspec

from app.dialects.decoding.objects import PodObject
from app.dialects.gpus.holder_pods import binding_annotations
from app.kube.client import NOT_SENT, ApiError, KubeClient, pod_path
from app.metrics import Metrics
from app.writers.holder_pods import GpuAssignmentError, HolderPodWriter
from extender.state.actions import Binding

log = logging.getLogger(__name__)

_CONCURRENT_WRITES = 48
_ATTEMPTS = 4
_RETRY_SECONDS = 0.1
_TURN_SECONDS = 1.0
_HUNG_UP = "kube-scheduler stopped waiting before the Bindings were written"
_Cleared = asyncio.Future[dict[str, Binding]]
"""The Bindings as they are to be written, by UID, or none."""


class BindOutcomes(Protocol):
    def is_awaited(self, uid: str) -> bool: ...

    def answer(self, uid: str, error: str) -> None: ...

    def bind_succeeded(self, binding: Binding) -> None: ...

    def bind_failed(self, uid: str, cause: str, *, back_off: bool) -> None: ...


class Binder:
    def __init__(
        self,
        client: KubeClient,
        outcomes: BindOutcomes,
        holders: HolderPodWriter,
        metrics: Metrics,
        write_seconds: float,
    ) -> None:
        self._holders = holders
        self._client = client
        self._outcomes = outcomes
        self._writes = metrics.writes
        self._write_seconds = write_seconds
        self._slots = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._last_on_node: dict[str, asyncio.Future[None]] = {}

    async def bind(self, bindings: tuple[Binding, ...]) -> None:
        """Write the Bindings of a gang or a lone pod, and report every one of them."""
        by_node: dict[str, list[Binding]] = {}
        for binding in bindings:
            by_node.setdefault(binding.node, []).append(binding)
        cleared: _Cleared = asyncio.get_running_loop().create_future()
        writers = [self._queue_on(node, queue, cleared) for node, queue in by_node.items()]
        cause = await self._dry_run(bindings) if len(bindings) > 1 else ""
        if not cause and any(binding.holder_pods for binding in bindings):
            bindings, cause = await self._assign_gpus(bindings)
        if not cause and not all(self._outcomes.is_awaited(each.pod.uid) for each in bindings):
            cause = _HUNG_UP
        cleared.set_result({} if cause else {each.pod.uid: each for each in bindings})
        if cause:
            for binding in bindings:
                self._outcomes.bind_failed(binding.pod.uid, cause, back_off=cause != _HUNG_UP)
        await asyncio.gather(*writers)

    async def _assign_gpus(self, bindings: tuple[Binding, ...]) -> tuple[tuple[Binding, ...], str]:
        """Give every sharer its cards, or say why one has none."""
        results = await asyncio.gather(
            *map(self._holders.assign_gpus, bindings), return_exceptions=True
        )
        for result in results:
            if isinstance(result, BaseException):
                if not isinstance(result, GpuAssignmentError):
                    log.error("cannot seat a sharer", exc_info=result)
                return bindings, str(result) or repr(result)
        seated = tuple(each for each in results if isinstance(each, Binding))
        return seated, "" if all(each.shares for each in seated if each.holder_pods) else _HUNG_UP

    def _queue_on(self, node: str, queue: list[Binding], cleared: _Cleared) -> asyncio.Future[None]:
        """kubelet picks GPUs in the order that pods reach it, so keep the order of prediction."""
        if not any(binding.ordered for binding in queue):
            return asyncio.create_task(self._write_all(queue, cleared, None))
        writer = asyncio.create_task(self._write_all(queue, cleared, self._last_on_node.get(node)))
        self._last_on_node[node] = writer

        def forget(_: object) -> None:
            if self._last_on_node.get(node) is writer:
                del self._last_on_node[node]

        writer.add_done_callback(forget)
        return writer

    async def _write_all(
        self,
        queue: list[Binding],
        cleared: _Cleared,
        previous: asyncio.Future[None] | None,
    ) -> None:
        if not (final := await cleared):
            return
        writes = []
        for binding in (final[each.pod.uid] for each in queue):
            if previous:
                # A stuck write must not block its node, so a turn is waited for only so long.
                await asyncio.wait([previous], timeout=_TURN_SECONDS)
            writes.append(asyncio.create_task(self._write(binding)))
            previous = writes[-1] if binding.ordered else None
        await asyncio.gather(*writes)

    async def _dry_run(self, bindings: tuple[Binding, ...]) -> str:
        """Dry-run a gang's Bindings, so that a refusal of one comes before any is written."""
        errors = await asyncio.gather(*(self._post(each, dry_run=True) for each in bindings))
        for binding, (error, _) in zip(bindings, errors, strict=True):
            if error:
                return f"the Binding of {binding.pod.key} failed: {error}"
        return ""

    async def _write(self, binding: Binding) -> None:
        uid = binding.pod.uid
        error, in_doubt = await self._post(binding, dry_run=False)
        cause = f"the Binding of {binding.pod.key} failed: {error}"
        if error and in_doubt and error.status != 409:
            # The write may yet land. The hold stays until the server must have given it up.
            self._outcomes.answer(uid, cause)
            await asyncio.sleep(self._write_seconds)
        if error is None or ((in_doubt or error.status == 409) and await self._is_bound(binding)):
            self._writes.labels("binding", "ok").inc()
            self._outcomes.bind_succeeded(binding)
        else:
            self._writes.labels("binding", "failed").inc()
            self._outcomes.bind_failed(uid, cause, back_off=error.status != NOT_SENT)

    async def _post(self, binding: Binding, *, dry_run: bool) -> tuple[ApiError | None, bool]:
        """Return the last error, and whether any attempt may have been written all the same.

        No attempt starts once kube-scheduler has hung up: it no longer counts the pod's room.
        """
        path = pod_path(binding.pod.namespace, binding.pod.name) + "/binding"
        query = {"timeout": f"{self._write_seconds}s"} | ({"dryRun": "All"} if dry_run else {})
        body, in_doubt = _body(binding, self._holders.namespace), False
        for attempt in count(1):
            try:
                async with self._slots:
                    await self._client.leadership.until_confirmed(self._write_seconds)
                    if not self._outcomes.is_awaited(binding.pod.uid):
                        return ApiError(NOT_SENT, _HUNG_UP), in_doubt
                    await self._client.request("POST", path, body, query, self._write_seconds)
                break
            except ApiError as error:
                uncertain = error.status == 0 or error.status >= 500
                in_doubt |= uncertain
                if attempt == _ATTEMPTS or not (uncertain or error.status == 429):
                    return error, in_doubt
            await asyncio.sleep(_RETRY_SECONDS * 3**attempt)
        return None, False

    async def _is_bound(self, binding: Binding) -> bool:
        """Ask until the API server says. A hold is not released on a guess."""
        path = pod_path(binding.pod.namespace, binding.pod.name)
        while True:
            try:
                pod = msgspec.json.decode(await self._client.request("GET", path), type=PodObject)
            except ApiError as error:
                if error.status == 404:
                    return False
                log.warning("a Binding is in doubt", extra={"pod": binding.pod.key, "cause": error})
                await asyncio.sleep(self._write_seconds / 4)
            else:
                return (pod.metadata.uid, pod.spec.node_name) == (binding.pod.uid, binding.node)


def _body(binding: Binding, holder_namespace: str) -> dict[str, object]:
    """The UID makes the write fail on a recreated pod. Annotations land with the node name."""
    metadata: dict[str, object] = {"name": binding.pod.name, "uid": binding.pod.uid}
    if records := binding_annotations(binding, holder_namespace):
        metadata["annotations"] = records
    target = {"apiVersion": "v1", "kind": "Node", "name": binding.node}
    return {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}

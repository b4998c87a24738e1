"""Play kubelet and the device plugin for every node of a cluster. No container is run."""

import asyncio
import logging
import signal
from collections.abc import Coroutine
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from app.dialects.nodes import read_node
from app.dialects.objects import NodeObject, PodObject
from app.dialects.requests import pod_requests
from app.kube.client import ApiError, KubeClient, pod_path
from app.kube.informer import Informer
from app.lab.device_plugin import preferred_allocation
from extender.model.node import Node

log = logging.getLogger(__name__)

ALLOCATED = "lab.berth.dev/gpus"
"""Written on a running pod: the devices that it really got."""
RUN_SECONDS = "lab.berth.dev/run-seconds"
"""Read from a pod: it succeeds after so long. Without it, a pod runs for ever."""
STOP_SECONDS = "lab.berth.dev/stop-seconds"
"""Read from a pod: it takes so long to end once deleted."""

_SILENCE_SECONDS = 45
_CONCURRENT_WRITES = 16


class Kubelets:
    """The sink for pods. Like kubelet, it ignores what Berth predicted."""

    def __init__(self, client: KubeClient) -> None:
        self.nodes: dict[str, Node] = {}
        self.ready = asyncio.Event()
        self._client = client
        self._admitted: dict[str, str] = {}
        self._devices: dict[str, dict[str, tuple[int, ...]]] = {}
        self._unadmitted: dict[str, PodObject] = {}
        self._stopping: set[str] = set()
        self._slots = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._tasks: set[asyncio.Task[None]] = set()

    def put(self, source: PodObject, fault: str) -> None:
        uid, node = source.metadata.uid, source.spec.node_name
        if not node:
            return
        if source.metadata.deletion_timestamp and uid not in self._stopping:
            self._stopping.add(uid)
            self._spawn(self._stop(source))
        if source.status.phase in ("Succeeded", "Failed"):
            self._release(uid)
        elif uid in self._admitted:
            return
        elif (recorded := source.metadata.annotations.get(ALLOCATED)) is not None and (
            source.status.phase == "Running"
        ):
            self._keep(source, tuple(int(gpu) for gpu in recorded.split(",") if gpu))
        elif self.ready.is_set() and node in self.nodes:
            self._admit(source)
        else:
            self._unadmitted[uid] = source

    def remove(self, source: PodObject) -> None:
        self._release(source.metadata.uid)
        self._stopping.discard(source.metadata.uid)

    def listed(self, uids: set[str], began_at: float) -> None:
        for uid in (self._admitted.keys() | self._unadmitted.keys()) - uids:
            self._release(uid)
        self.ready.set()
        self.admit_waiting()

    def failed(self, cause: str) -> None:
        """The informer has logged it."""

    def admit_waiting(self) -> None:
        """Admit pods seen before their node, or before the running pods were all known."""
        waiting, self._unadmitted = self._unadmitted, {}
        for pod in waiting.values():
            self.put(pod, "")

    def _admit(self, pod: PodObject) -> None:
        node = self.nodes[pod.spec.node_name]
        taken = {gpu for gpus in self._devices.get(node.name, {}).values() for gpu in gpus}
        steps = pod_requests(pod, [])[1]
        if sum(steps) > node.gpus - len(taken):
            self._admitted[pod.metadata.uid] = node.name
            status = {"phase": "Failed", "reason": "UnexpectedAdmissionError"}
            self._spawn(self._set_status(pod, status | {"message": "not enough free GPUs"}))
            return
        chosen: list[int] = []
        for count in steps:
            free = [gpu for gpu in range(node.gpus) if gpu not in taken and gpu not in chosen]
            chosen += preferred_allocation(node.topology, free, count)
        self._keep(pod, tuple(sorted(chosen)))

    def _keep(self, pod: PodObject, gpus: tuple[int, ...]) -> None:
        self._admitted[pod.metadata.uid] = pod.spec.node_name
        self._devices.setdefault(pod.spec.node_name, {})[pod.metadata.uid] = gpus
        self._spawn(self._run(pod, gpus))

    def _release(self, uid: str) -> None:
        self._unadmitted.pop(uid, None)
        self._devices.get(self._admitted.pop(uid, ""), {}).pop(uid, None)

    async def _run(self, pod: PodObject, gpus: tuple[int, ...]) -> None:
        if pod.status.phase != "Running":
            started = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            status = {"phase": "Running", "startTime": started, **_readiness(pod, ready=True)}
            await self._set_status(pod, status, {ALLOCATED: ",".join(map(str, gpus))})
        if RUN_SECONDS in pod.metadata.annotations:
            await asyncio.sleep(_seconds(pod, RUN_SECONDS))
            await self._set_status(pod, {"phase": "Succeeded", **_readiness(pod, ready=False)})

    async def _stop(self, pod: PodObject) -> None:
        await asyncio.sleep(_seconds(pod, STOP_SECONDS))
        owners = [owner.kind for owner in pod.metadata.owner_references]
        if "Job" in owners and pod.status.phase not in ("Succeeded", "Failed"):
            # A Job with a pod failure policy replaces a pod only once it has ended.
            await self._set_status(pod, {"phase": "Failed"})
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
        await self._write("DELETE", pod, "", options)

    async def _set_status(
        self, pod: PodObject, status: object, annotations: dict[str, str] | None = None
    ) -> None:
        metadata = {"uid": pod.metadata.uid, "annotations": annotations or {}}
        await self._write("PATCH", pod, "/status", {"metadata": metadata, "status": status})

    async def _write(self, method: str, pod: PodObject, part: str, body: object) -> None:
        path = pod_path(pod.metadata.namespace, pod.metadata.name) + part
        while True:
            try:
                async with self._slots:
                    await self._client.request(method, path, body)
                return
            except ApiError as error:
                if error.status in (404, 409, 422):
                    return
                log.warning("write failed", extra={"path": path, "cause": error})
                await asyncio.sleep(1)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)


class _Nodes:
    def __init__(self, kubelets: Kubelets) -> None:
        self._kubelets = kubelets

    def put(self, source: NodeObject, fault: str) -> None:
        self._kubelets.nodes[source.metadata.name] = read_node(source, fault)
        self._kubelets.admit_waiting()

    def remove(self, source: NodeObject) -> None:
        self._kubelets.nodes.pop(source.metadata.name, None)

    def listed(self, uids: set[str], began_at: float) -> None:
        nodes = self._kubelets.nodes
        self._kubelets.nodes = {name: node for name, node in nodes.items() if node.uid in uids}

    def failed(self, cause: str) -> None:
        """The informer has logged it."""


def _readiness(pod: PodObject, *, ready: bool) -> dict[str, object]:
    conditions = [{"type": "PodScheduled", "status": "True"}]
    conditions += [{"type": kind, "status": str(ready)} for kind in ("ContainersReady", "Ready")]
    state = {"running": {}} if ready else {"terminated": {"exitCode": 0, "reason": "Completed"}}
    containers = [
        {"name": each.name, "ready": ready, "restartCount": 0, "state": state}
        for each in pod.spec.containers or ()
    ]
    return {"conditions": conditions, "containerStatuses": containers}


def _seconds(pod: PodObject, annotation: str) -> float:
    try:
        return float(pod.metadata.annotations.get(annotation, 0))
    except ValueError:
        log.warning("not a number of seconds", extra={"pod": pod.metadata.name, "key": annotation})
        return 0


async def run_kubelets(kubeconfig: Path) -> None:
    """Run until SIGINT or SIGTERM."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    async def announce() -> None:
        await kubelets.ready.wait()
        log.info("kubelets are running")

    async with KubeClient.connect(kubeconfig) as client:
        kubelets = Kubelets(client)
        nodes = Informer(client, "/api/v1/nodes", NodeObject, _Nodes(kubelets), _SILENCE_SECONDS)
        pods = Informer(client, "/api/v1/pods", PodObject, kubelets, _SILENCE_SECONDS)
        tasks = [asyncio.create_task(work) for work in (nodes.run(), pods.run(), announce())]
        await stop.wait()
        for task in tasks:
            task.cancel()

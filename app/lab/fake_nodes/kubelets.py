"""Play kubelet, the device plugin and Berth's agent for every node. No container is run."""

import asyncio
import logging
import signal
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from app.dialects.decoding.objects import NodeObject, PodObject
from app.dialects.decoding.times import timestamp
from app.kube.client import ApiError, KubeClient, pod_path
from app.kube.informer import Informer
from app.lab.fake_nodes.agents import Agents
from app.lab.fake_nodes.machines import AdmissionError, Assignment, FakeMachine, indices_in, key_of

log = logging.getLogger(__name__)

ALLOCATED = "lab.berth.dev/gpus"
"""Written on a running pod: the devices that it really got."""
PINNED = "lab.berth.dev/cpus"
"""Likewise its exclusive CPUs, if it has any."""
ADMIT_SECONDS = "lab.berth.dev/admit-seconds"
"""Read from a pod: it reaches its kubelet so long after it is bound."""
RUN_SECONDS = "lab.berth.dev/run-seconds"
"""Read from a pod: it succeeds after so long. Without it, a pod runs for ever."""
STOP_SECONDS = "lab.berth.dev/stop-seconds"
"""Read from a pod: it takes so long to end once deleted."""

_SILENCE_SECONDS = 45
_CONCURRENT_WRITES = 16
_TERMINATED = 128 + signal.SIGTERM.value


class Kubelets:
    """The kubelets of all fake nodes. Like real ones, they ignore what Berth predicted."""

    def __init__(self, client: KubeClient) -> None:
        self.nodes: dict[str, FakeMachine] = {}
        self.grants: dict[str, dict[str, Assignment]] = {}
        """By node, then by pod UID."""
        self.agents = Agents(self.nodes, self._write)
        self.ready = asyncio.Event()
        self._client = client
        self._admitted: dict[str, str] = {}
        self._delayed: dict[str, bool] = {}
        """Whether each such pod's delay is over."""
        self._unadmitted: dict[str, PodObject] = {}
        self._stopping: set[str] = set()
        self._slots = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._tasks: set[asyncio.Task[None]] = set()

    def put(self, source: PodObject, error: str) -> None:
        uid, node = source.metadata.uid, source.spec.node_name
        annotations = source.metadata.annotations
        if not node:
            return
        if source.metadata.deletion_timestamp and uid not in self._stopping:
            self._stopping.add(uid)
            self._spawn(self._stop(source))
        ended = source.status.phase in ("Succeeded", "Failed")
        self.agents.note_usage(node, source.metadata, running=not ended)
        if ended:
            self._release(uid)
        elif uid in self._admitted:
            return
        elif ALLOCATED in annotations and source.status.phase == "Running":
            given = (indices_in(annotations.get(key, "")) for key in (ALLOCATED, PINNED))
            self._keep(source, Assignment(key_of(source), *(tuple(sorted(each)) for each in given)))
        elif self.ready.is_set() and node in self.nodes and self._has_arrived(source):
            self._admit(source)
        else:
            self._unadmitted[uid] = source

    def remove(self, source: PodObject) -> None:
        self._release(source.metadata.uid)
        self.agents.note_usage(source.spec.node_name, source.metadata, running=False)
        self._stopping.discard(source.metadata.uid)

    def listed(self, uids: set[str], began_at: float) -> None:
        for uid in (self._admitted.keys() | self._unadmitted.keys()) - uids:
            self._release(uid)
        self.ready.set()
        self.admit_waiting()

    def failed(self, cause: str) -> None:
        """Do nothing, as the informer has logged the cause."""

    def admit_waiting(self) -> None:
        """Admit pods seen before their node, or before the running pods were all known."""
        waiting, self._unadmitted = self._unadmitted, {}
        for pod in waiting.values():
            self.put(pod, "")

    def _has_arrived(self, pod: PodObject) -> bool:
        uid = pod.metadata.uid

        async def arrive() -> None:
            await asyncio.sleep(_seconds(pod, ADMIT_SECONDS))
            if uid in self._delayed:
                self._delayed[uid] = True
                self.admit_waiting()

        if ADMIT_SECONDS in pod.metadata.annotations and uid not in self._delayed:
            self._delayed[uid] = False
            self._spawn(arrive())
        return self._delayed.get(uid, True)

    def _admit(self, pod: PodObject) -> None:
        try:
            self._keep(pod, self.nodes[pod.spec.node_name].admit(pod))
        except AdmissionError as error:
            self._admitted[pod.metadata.uid] = pod.spec.node_name
            status = {"phase": "Failed", "reason": error.args[0], "message": error.args[1]}
            self._spawn(self._set_status(pod, status))

    def _keep(self, pod: PodObject, assignment: Assignment) -> None:
        self._admitted[pod.metadata.uid] = pod.spec.node_name
        self.grants.setdefault(pod.spec.node_name, {})[pod.metadata.uid] = assignment
        self.agents.mark_changed(pod.spec.node_name)
        self._spawn(self._run(pod, assignment))

    def _release(self, uid: str) -> None:
        self._unadmitted.pop(uid, None)
        self._delayed.pop(uid, None)
        node = self._admitted.pop(uid, "")
        if self.grants.get(node, {}).pop(uid, None):
            self.agents.mark_changed(node)

    async def _run(self, pod: PodObject, assignment: Assignment) -> None:
        if pod.status.phase != "Running":
            started = timestamp(time.time())
            status = {"phase": "Running", "startTime": started, **_readiness(pod, ready=True)}
            given = {ALLOCATED: assignment.gpus} | (
                {PINNED: assignment.cpus} if assignment.cpus else {}
            )
            words = {key: ",".join(map(str, numbers)) for key, numbers in given.items()}
            await self._set_status(pod, status, words)
        if RUN_SECONDS in pod.metadata.annotations:
            await asyncio.sleep(_seconds(pod, RUN_SECONDS))
            await self._set_status(pod, {"phase": "Succeeded", **_readiness(pod, ready=False)})

    async def _stop(self, pod: PodObject) -> None:
        await asyncio.sleep(_seconds(pod, STOP_SECONDS))
        is_of_a_job = any(owner.kind.endswith("Job") for owner in pod.metadata.owner_references)
        if is_of_a_job and pod.status.phase not in ("Succeeded", "Failed"):
            # A real kubelet reports this of any pod. Only the controllers of jobs act on it.
            await self._set_status(pod, {"phase": "Failed", **_containers(pod, _TERMINATED)})
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
        await self._write("DELETE", _path_of(pod), options)

    async def _set_status(
        self, pod: PodObject, status: object, annotations: dict[str, str] | None = None
    ) -> None:
        metadata = {"uid": pod.metadata.uid, "annotations": annotations or {}}
        await self._write(
            "PATCH", f"{_path_of(pod)}/status", {"metadata": metadata, "status": status}
        )

    async def _write(self, method: str, path: str, body: object) -> None:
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

    def put(self, source: NodeObject, error: str) -> None:
        kubelets, name = self._kubelets, source.metadata.name
        kubelets.nodes[name] = FakeMachine(source, kubelets.grants.setdefault(name, {}))
        kubelets.agents.mark_changed(name)
        kubelets.admit_waiting()

    def remove(self, source: NodeObject) -> None:
        self._kubelets.nodes.pop(source.metadata.name, None)

    def listed(self, uids: set[str], began_at: float) -> None:
        nodes = self._kubelets.nodes
        for name in [name for name, each in nodes.items() if each.source.metadata.uid not in uids]:
            del nodes[name]

    def failed(self, cause: str) -> None:
        """Do nothing, as the informer has logged the cause."""


def _path_of(pod: PodObject) -> str:
    return pod_path(pod.metadata.namespace, pod.metadata.name)


def _readiness(pod: PodObject, *, ready: bool) -> dict[str, object]:
    conditions = [{"type": "PodScheduled", "status": "True"}]
    conditions += [{"type": kind, "status": str(ready)} for kind in ("ContainersReady", "Ready")]
    return {"conditions": conditions, **_containers(pod, None if ready else 0)}


def _containers(pod: PodObject, exit_code: int | None) -> dict[str, object]:
    """Return the status of containers that have just exited so, or that run if it is None."""
    reason = "Error" if exit_code else "Completed"
    ended = {"exitCode": exit_code, "reason": reason, "finishedAt": timestamp(time.time())}
    state = {"running": {}} if exit_code is None else {"terminated": ended}
    containers = [
        {"name": each.name, "ready": exit_code is None, "restartCount": 0, "state": state}
        for each in pod.spec.containers or ()
    ]
    return {"containerStatuses": containers}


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
        await kubelets.agents.run()

    async with KubeClient.connect(kubeconfig) as client:
        kubelets = Kubelets(client)
        nodes = Informer(client, "/api/v1/nodes", NodeObject, _Nodes(kubelets), _SILENCE_SECONDS)
        pods = Informer(client, "/api/v1/pods", PodObject, kubelets, _SILENCE_SECONDS)
        tasks = [asyncio.create_task(work) for work in (nodes.run(), pods.run(), announce())]
        await stop.wait()
        for task in tasks:
            task.cancel()

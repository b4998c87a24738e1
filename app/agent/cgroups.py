"""Give batch pods the CPU weight, CPU quota and memory limit that Kubernetes does not.

A pod's CPU quota is its limit, or less while `throttling` takes CPU back for the node's services.
"""

import asyncio
import logging
import math
import mmap
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import field

from app.agent.throttling import BatchCpu, Throttle
from app.dialects.core.requests import pod_limits, pod_requests, read_amounts
from app.dialects.decoding.objects import ApiObject, ContainerStatus, PodObject, PodObjectStatus
from app.dialects.schedulers.koordinator import BATCH_RESOURCES, LEAST_BYTES, is_batch
from app.errors import UserError
from app.kube.client import KubeClient
from app.kube.informer import Informer
from extender.model.colocation import UNDECLARED_MILLICORES
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, MILLI

log = logging.getLogger(__name__)

_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CONTAINER_ID = re.compile(r"[\w-]+://([0-9a-f]{64})")
_CONTAINER_FOLDERS = (
    *("cri-containerd-{}.scope", "crio-{}.scope", "docker-{}.scope"),
    *("{}", "crio-{}"),
)
"""A container's cgroup, as each runtime names it under the systemd driver, and under cgroupfs."""
_POD_FOLDERS = (
    "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{unit}.slice",
    "kubepods/besteffort/pod{uid}",
)
"""A BestEffort pod's cgroup, as the systemd driver names it, and as cgroupfs does."""
_PERIOD_MICROSECONDS, _LEAST_QUOTA, _MOST_QUOTA = 100_000, 1000, 1 << 43
_MOST_BYTES = 1 << 60
_SILENCE_SECONDS = 45


class _ContainerStatus(ContainerStatus):
    container_id: str = field(default="", name="containerID")


class _Status(PodObjectStatus):
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()


class PodWithContainerIds(PodObject):
    """A pod, with the IDs that name its containers' cgroups."""

    status: _Status = field(default_factory=_Status)


def _controls_for(requests: Mapping[str, int], limits: Mapping[str, int]) -> dict[str, str]:
    """Return the text of each cgroup file, by kubelet's arithmetic for `cpu` and `memory`."""
    if BATCH_RESOURCES.isdisjoint(requests):
        return {}
    shares = min(max(requests.get(BATCH_CPU, 0) * 1024 // MILLI, 2), 1 << 18)
    controls = {"cpu.weight": str(1 + (shares - 2) * 9999 // 262142)}
    if millicores := limits.get(BATCH_CPU):
        controls["cpu.max"] = _cpu_max(millicores)
    if (size := min(limits.get(BATCH_MEMORY, 0), _MOST_BYTES)) >= LEAST_BYTES:
        # The kernel keeps whole pages, and what is read back must match.
        controls["memory.max"] = str(size - size % mmap.PAGESIZE)
    return controls


def _cpu_max(millicores: float) -> str:
    if millicores == math.inf:
        return f"max {_PERIOD_MICROSECONDS}"
    quota = min(max(int(millicores) * _PERIOD_MICROSECONDS // MILLI, _LEAST_QUOTA), _MOST_QUOTA)
    return f"{quota} {_PERIOD_MICROSECONDS}"


def _controls_by_container(pod: PodWithContainerIds) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the ID and the controls of each container that has started."""
    statuses = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    ids = {each.name: _CONTAINER_ID.fullmatch(each.container_id) for each in statuses}
    for container in (*pod.spec.init_containers, *(pod.spec.containers or ())):
        if container.resources and (match := ids.get(container.name)):
            limits = read_amounts(container.resources.limits, [])
            requests = limits | read_amounts(container.resources.requests, [])
            yield match[1], _controls_for(requests, limits)


class _Wanted(NamedTuple):
    pod: str
    controls: dict[str, str]
    by_container: dict[str, dict[str, str]]
    should_have_cgroup: bool
    request: int
    limit: float
    """The last two are in millicores."""


class Cgroups:
    """The enforcer of batch pods' limits on one node, and the handler of its watch on pods.

    It writes only to the cgroups of pods and their containers, under the one for BestEffort pods.
    """

    def __init__(self, root: Path, ready_file: Path | None = None) -> None:
        """`ready_file` exists while the agent can throttle, for its pod's readiness probe."""
        if not (root / "cgroup.controllers").is_file():
            raise UserError(f"{root} is not a cgroup v2 tree: it has no cgroup.controllers")
        self.throttle = Throttle()
        self._root, self._ready_file = root, ready_file
        self._wanted: dict[str, _Wanted] = {}
        """By UID."""
        self._errors: set[tuple[str, str]] = set()
        self._is_listed, self._lock = False, threading.Lock()

    async def run(self, client: KubeClient, node: str, interval: float) -> None:
        """Watch the Node and its pods, and enforce the limits at every interval.

        A cgroup appears some time after its pod, and kubelet may set it afresh. At the end every
        pod gets its own limit back, as nothing else would ever lift its throttling.
        """
        of_pods, of_node = (
            {"fieldSelector": f"{key}={node}"} for key in ("spec.nodeName", "metadata.name")
        )
        pods = Informer(
            client, "/api/v1/pods", PodWithContainerIds, self, _SILENCE_SECONDS, of_pods
        )
        nodes = Informer(
            client, "/api/v1/nodes", ApiObject, self.throttle, _SILENCE_SECONDS, of_node
        )

        async def enforce_forever() -> None:
            while True:
                await asyncio.sleep(interval)
                await asyncio.to_thread(self.enforce)

        try:
            await asyncio.gather(pods.run(), nodes.run(), enforce_forever())
        finally:
            self.throttle.ceiling, self._is_listed = 0, False
            self.enforce()

    def put(self, source: PodWithContainerIds, error: str) -> None:
        metadata, requests = source.metadata, pod_requests(source, []).totals
        if is_batch(source, requests) and _UID.fullmatch(metadata.uid):
            limits = pod_limits(source)
            controls = _controls_for(requests, limits)
            controls.pop("cpu.max", None)  # `_set_quotas` writes the pod's own.
            self._wanted[metadata.uid] = _Wanted(
                f"{metadata.namespace}/{metadata.name}",
                controls,
                dict(_controls_by_container(source)),
                bool(controls) and source.status.phase == "Running",
                requests.get(BATCH_CPU) or UNDECLARED_MILLICORES,
                limits.get(BATCH_CPU) or math.inf,
            )

    def remove(self, source: PodObject) -> None:
        self._wanted.pop(source.metadata.uid, None)

    def listed(self, uids: set[str], began_at: float) -> None:
        log.info("listed", extra={"resource": "pods", "objects": len(uids)})
        self._wanted = {uid: each for uid, each in self._wanted.items() if uid in uids}
        self._is_listed = True

    def failed(self, cause: str) -> None:
        """Do nothing: the informer logs the cause, and known pods keep their limits."""

    def enforce(self, now: float | None = None) -> None:
        """Write every limit that differs. This blocks while the kernel reclaims memory."""
        with self._lock:
            wanted = self._wanted.copy()
            folders = {uid: folder for uid in wanted if (folder := self._folder_of(uid))}
            errors = set(
                self._set_quotas(wanted, folders, time.monotonic() if now is None else now)
            )
            self._show_readiness(self._is_listed and self.throttle.is_measuring and not errors)
            for uid, each in wanted.items():
                errors |= {(each.pod, cause) for cause in self._limit(each, folders.get(uid))}
            for pod, cause in sorted(errors - self._errors):
                log.warning("cannot limit", extra={"pod": pod, "cause": cause})
            self._errors = errors

    def _set_quotas(
        self, wanted: Mapping[str, _Wanted], folders: Mapping[str, Path], now: float
    ) -> Iterator[tuple[str, str]]:
        """Write each pod's `cpu.max`. Yield each error, after its pod or "" for the whole node."""
        pods = {}
        for uid, folder in folders.items():
            with suppress(OSError):
                pods[uid] = BatchCpu(
                    wanted[uid].request, wanted[uid].limit, _cpu_quota(folder), _cpu_used(folder)
                )
        try:
            self.throttle.update(now, _cpu_used(self._root), pods)
        except OSError as error:
            yield "", f"cpu.stat: {error.strerror}"
        if not any((self._root / each).parent.is_dir() for each in _POD_FOLDERS):
            yield "", f"{self._root} has no cgroup for BestEffort pods where kubelet puts it"
        for uid, folder in folders.items():
            try:
                _set(folder / "cpu.max", _cpu_max(self.throttle.quotas.get(uid, wanted[uid].limit)))
            except OSError as error:
                yield wanted[uid].pod, f"cpu.max: {error.strerror}"

    def _show_readiness(self, is_ready: bool) -> None:
        if self._ready_file and is_ready:
            self._ready_file.touch()
        elif self._ready_file:
            self._ready_file.unlink(missing_ok=True)

    def _limit(self, wanted: _Wanted, folder: Path | None) -> Iterator[str]:
        """Write one pod's other limits, and yield each error."""
        if folder is None:
            if wanted.should_have_cgroup:
                yield f"it has no cgroup among the BestEffort pods' in {self._root}"
            return
        yield from _apply(folder, wanted.controls, wanted.pod)
        for container_id, controls in wanted.by_container.items():
            for own in _container_folders(folder, container_id):
                yield from _apply(own, controls, wanted.pod)

    def _folder_of(self, uid: str) -> Path | None:
        paths = (each.format(uid=uid, unit=uid.replace("-", "_")) for each in _POD_FOLDERS)
        return next(filter(os.path.isdir, map(self._root.joinpath, paths)), None)


def _cpu_quota(folder: Path) -> float:
    """Return a cgroup's quota in millicores."""
    match = re.match(r"(\d+) (\d+)", (folder / "cpu.max").read_text())
    return int(match[1]) * MILLI // int(match[2]) if match else math.inf


def _cpu_used(folder: Path) -> int:
    """Return the microseconds of CPU that a cgroup has used. The root's are the whole node's."""
    return sum(map(int, re.findall(r"^usage_usec (\d+)", (folder / "cpu.stat").read_text(), re.M)))


def _container_folders(pod_folder: Path, container_id: str) -> Iterator[Path]:
    """Find a container's cgroup, and the one inside it that crun shows to the container."""
    names = (pod_folder / each.format(container_id) for each in _CONTAINER_FOLDERS)
    return filter(os.path.isdir, (each for own in names for each in (own, own / "container")))


def _apply(folder: Path, controls: dict[str, str], pod: str) -> Iterator[str]:
    """Write one cgroup's limits, and yield each error."""
    for name, text in controls.items():
        try:
            if name == "memory.max" and _throttle_if_above(folder, text):
                yield f"{folder.name} is above its memory limit, and is throttled until it fits"
            elif _set(folder / name, text):
                fields = {"pod": pod, "cgroup": folder.name, "file": name, "value": text}
                log.info("limited", extra=fields)
        except OSError as error:
            yield f"{name}: {error.strerror}"


def _throttle_if_above(folder: Path, limit: str) -> bool:
    """Keep the limit in `memory.high` while `memory.max` would kill, and say whether it would."""
    high, is_limited = folder / "memory.high", _has(folder / "memory.max", limit)
    if not is_limited and _unreclaimable_bytes(folder) > int(limit):
        _set(high, limit)
        return True
    if _has(high, limit):
        _set(high, "max")
    return False


def _unreclaimable_bytes(folder: Path) -> int:
    """Return a cgroup's memory less its page cache. The kernel does not list tmpfs with that."""
    cache = re.findall(r"^(?:in)?active_file (\d+)", (folder / "memory.stat").read_text(), re.M)
    return int((folder / "memory.current").read_text()) - sum(map(int, cache))


def _has(path: Path, text: str) -> bool:
    return path.read_text().strip() == text


def _set(path: Path, text: str) -> bool:
    """Give an existing file this text, and say whether it had to be written."""
    if _has(path, text):
        return False
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW), "w") as file:
        file.write(text)
    return True

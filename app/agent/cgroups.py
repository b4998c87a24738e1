"""Give batch pods the CPU weight, CPU quota and memory limit that Kubernetes does not."""

import asyncio
import logging
import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from app.dialects.core.requests import pod_limits, pod_requests
from app.dialects.decoding.objects import PodObject
from app.dialects.schedulers.koordinator import BATCH_RESOURCES, LEAST_BYTES
from app.errors import UserError
from app.kube.client import KubeClient
from app.kube.informer import Informer
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, MILLI

log = logging.getLogger(__name__)

_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PERIOD_MICROSECONDS, _LEAST_QUOTA, _MOST_QUOTA = 100_000, 1000, 1 << 43
_MOST_BYTES = 1 << 60
_SILENCE_SECONDS = 45


def controls_for(pod: PodObject) -> dict[str, str]:
    """Return the text of each cgroup file, by kubelet's arithmetic for `cpu` and `memory`."""
    requests = pod_requests(pod, []).totals
    if BATCH_RESOURCES.isdisjoint(requests):
        return {}
    shares = min(max(requests.get(BATCH_CPU, 0) * 1024 // MILLI, 2), 1 << 18)
    controls, limits = {"cpu.weight": str(1 + (shares - 2) * 9999 // 262142)}, pod_limits(pod)
    if millicores := limits.get(BATCH_CPU):
        quota = min(max(millicores * _PERIOD_MICROSECONDS // MILLI, _LEAST_QUOTA), _MOST_QUOTA)
        controls["cpu.max"] = f"{quota} {_PERIOD_MICROSECONDS}"
    if (size := min(limits.get(BATCH_MEMORY, 0), _MOST_BYTES)) >= LEAST_BYTES:
        # The kernel keeps whole pages, and what is read back must match.
        controls["memory.max"] = str(size - size % mmap.PAGESIZE)
    return controls


class _Wanted(NamedTuple):
    pod: str
    controls: dict[str, str]
    is_running: bool


class Cgroups:
    """The enforcer of batch pods' limits on one node, and the handler of its watch on pods.

    It writes only to a pod's own cgroup, and only under kubelet's cgroup for BestEffort pods.
    """

    def __init__(self, root: Path) -> None:
        if not (root / "cgroup.controllers").is_file():
            raise UserError(f"{root} is not a cgroup v2 tree: it has no cgroup.controllers")
        self._root = root
        self._wanted: dict[str, _Wanted] = {}
        """By UID."""
        self._errors: set[tuple[str, str]] = set()

    async def run(self, client: KubeClient, node: str, interval: float) -> None:
        """Watch the node's pods, and enforce their limits at every interval.

        A cgroup appears some time after its pod, and kubelet may set it afresh.
        """
        selector = {"fieldSelector": f"spec.nodeName={node}"}
        informer = Informer(client, "/api/v1/pods", PodObject, self, _SILENCE_SECONDS, selector)

        async def enforce_forever() -> None:
            while True:
                await asyncio.sleep(interval)
                await asyncio.to_thread(self.enforce)

        await asyncio.gather(informer.run(), enforce_forever())

    def put(self, source: PodObject, error: str) -> None:
        metadata = source.metadata
        if _UID.fullmatch(metadata.uid) and (controls := controls_for(source)):
            self._wanted[metadata.uid] = _Wanted(
                f"{metadata.namespace}/{metadata.name}", controls, source.status.phase == "Running"
            )

    def remove(self, source: PodObject) -> None:
        self._wanted.pop(source.metadata.uid, None)

    def listed(self, uids: set[str], began_at: float) -> None:
        log.info("listed", extra={"resource": "pods", "objects": len(uids)})
        self._wanted = {uid: each for uid, each in self._wanted.items() if uid in uids}

    def failed(self, cause: str) -> None:
        """Do nothing: the informer logs the cause, and known pods keep their limits."""

    def enforce(self) -> None:
        """Write every limit that differs. This blocks while the kernel reclaims memory."""
        wanted = self._wanted.copy().items()
        errors = {(each.pod, cause) for uid, each in wanted for cause in self._limit(uid, each)}
        for pod, cause in sorted(errors - self._errors):
            log.warning("cannot limit", extra={"pod": pod, "cause": cause})
        self._errors = errors

    def _limit(self, uid: str, wanted: _Wanted) -> Iterator[str]:
        """Write one pod's limits, and yield each error."""
        if (folder := self._folder_of(uid)) is None:
            if wanted.is_running:
                yield f"it has no cgroup among the BestEffort pods' in {self._root}"
            return
        for name, text in wanted.controls.items():
            try:
                if _set(folder / name, text):
                    log.info("limited", extra={"pod": wanted.pod, "file": name, "value": text})
            except OSError as error:
                yield f"{name}: {error.strerror}"

    def _folder_of(self, uid: str) -> Path | None:
        """Find a pod's cgroup, as either the systemd or the cgroupfs driver names it."""
        unit = f"kubepods-besteffort-pod{uid.replace('-', '_')}.slice"
        paths = (
            f"kubepods.slice/kubepods-besteffort.slice/{unit}",
            f"kubepods/besteffort/pod{uid}",
        )
        return next(filter(os.path.isdir, map(self._root.joinpath, paths)), None)


def _set(path: Path, text: str) -> bool:
    """Give an existing file this text, and say whether it had to be written."""
    if path.read_text().strip() == text:
        return False
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW), "w") as file:
        file.write(text)
    return True

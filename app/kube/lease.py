"""Follows the Lease of the kube-scheduler beside Berth. Berth never writes it.

A replica leads while the kube-scheduler in its pod does. kube-scheduler names the holder `<host
name>_<random>`, and the containers of a pod share their host name and their clock. Another
kube-scheduler counts the duration from when it saw the last renewal, which is never before that was
made.

A Lease that is given up can be taken at once, perhaps unseen by the replica that had it. So a
replica starts writes only for a while after each renewal, and the next leader waits as long.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from datetime import datetime
from urllib.parse import quote

import msgspec
from msgspec import field

from app.dialects.decoding.objects import ApiObject, ApiStruct
from app.kube.client import ApiError, KubeClient, pod_path
from app.kube.informer import Informer
from app.kube.leadership import Leadership, LeaseName

log = logging.getLogger(__name__)

_FRESH_SHARE, _TRUSTED_SHARE = 0.4, 0.8
"""Shares of the Lease's duration after a renewal: until when writes may start, and may last.

The rest lets a write end on the server.
"""
_SILENCE_SECONDS = 4


def leases_in(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{quote(namespace, safe='')}/leases"


def host_of(holder: str) -> str:
    return holder.rsplit("_", 1)[0]


class _Spec(ApiStruct):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    acquire_time: datetime | None = None
    renew_time: datetime | None = None


class LeaseObject(ApiObject):
    spec: _Spec = field(default_factory=_Spec)

    @property
    def host(self) -> str:
        return host_of(self.spec.holder_identity)


class _PodStatus(ApiStruct):
    address: str = field(default="", name="podIP")


class _Replica(ApiStruct):
    status: _PodStatus = field(default_factory=_PodStatus)


class LeaseFollower(Leadership):
    """The leadership of one runtime: it stands by, leads, and ends once another may have led."""

    def __init__(self, client: KubeClient, lease: LeaseName) -> None:
        super().__init__()
        self.lease, self._client = lease, client
        self.deposed = asyncio.Event()
        self.acquired_at = 0.0
        """When the present holder took the Lease, on the steady clock."""
        self.on_failure: Callable[[str], None] = lambda cause: None
        """Told the cause of each failure of the watch."""
        self._last: LeaseObject | None = None
        self._fresh_until = self._lapses_at = self._clear_at = -math.inf
        self._began_with: LeaseObject | None = None
        self._doubted_at: float | None = None
        path = leases_in(lease.namespace)
        selector = {"fieldSelector": f"metadata.name={lease.name}"}
        self.informer = Informer(client, path, LeaseObject, self, _SILENCE_SECONDS, selector)

    @property
    def holds_lease(self) -> bool:
        """Whether the kube-scheduler in this pod holds the Lease, and has renewed it lately."""
        is_own = self._last is not None and self._last.host == self.lease.host
        return is_own and time.monotonic() < self._fresh_until and not self.deposed.is_set()

    @property
    def previous_leader_stopped(self) -> bool:
        """Whether every other replica must by now have stopped writing."""
        return time.monotonic() >= self._clear_at

    @property
    def free_since(self) -> float:
        """The time after which no other replica can have written, on the steady clock."""
        return max(self.acquired_at, self._clear_at)

    async def until_free_to_lead(self) -> None:
        """Wait until the Lease is this pod's, and the previous leader must have stopped writing."""
        while not (self.holds_lease and self.previous_leader_stopped):
            seconds = self._clear_at - time.monotonic() if self.holds_lease else math.inf
            # Not `changed`, which is also notified in the middle of a list.
            await self.informer.progress.wait(seconds)

    def start_leading(self) -> None:
        self._began_with = self._last
        self.changed.notify()
        log.info("leading", extra={"lease": str(self.lease)})

    def seconds_left(self) -> float:
        return self._lapses_at - time.monotonic() if self._began_with and self.holds_lease else 0

    async def until_confirmed(self, seconds: float) -> None:
        """Wait for a renewal, if this replica led and its Lease is in doubt.

        After a long search, the renewals that Berth has missed are on their way from the watch.
        `seconds` count from when the doubt arose, so a set of writes waits only once.
        """
        while self._began_with and not self.deposed.is_set() and self.seconds_left() <= 0:
            self._doubted_at = self._doubted_at or time.monotonic()
            if (left := self._doubted_at + seconds - time.monotonic()) <= 0:
                return
            await self.changed.wait(left)

    def other_leader(self) -> str:
        host = self._last.host if self._last and self._is_renewed() else ""
        return host if host != self.lease.host else ""

    async def other_leader_address(self) -> str:
        """Look up the leader's pod, which has its host's name and is in the Lease's namespace."""
        if not (leader := self.other_leader()):
            return ""
        try:
            body = await self._client.request(
                "GET", pod_path(self.lease.namespace, leader), seconds=3
            )
        except ApiError:
            return ""
        return msgspec.json.decode(body, type=_Replica).status.address

    async def until_deposed(self) -> None:
        await self.deposed.wait()

    def standby_reason(self) -> str:
        if self.seconds_left() > 0:
            return ""
        if leader := self.other_leader():
            return f"Berth is standing by, as {leader} holds the Lease {self.lease}"
        if self.holds_lease:
            return "Berth is taking over, and catching up with the cluster"
        return f"Berth is standing by, as no kube-scheduler is renewing the Lease {self.lease}"

    def put(self, source: LeaseObject, error: str) -> None:
        if self._began_with and not self._follows_on(source):
            self._end(f"{source.host or 'another kube-scheduler'} took the Lease")
        spec, now, last = source.spec, time.monotonic(), self._last
        if last is None or last.spec != spec:
            own = source.host == self.lease.host
            renewed_at = _on_steady_clock(spec.renew_time) if own else now
            self._fresh_until = renewed_at + spec.lease_duration_seconds * _FRESH_SHARE
            self._lapses_at = renewed_at + spec.lease_duration_seconds * _TRUSTED_SHARE
            if not own:
                before = last.spec.lease_duration_seconds if last else 0
                self._wait_from(now, max(spec.lease_duration_seconds, before))
        if last is None or last.spec.holder_identity != spec.holder_identity:
            self.acquired_at = _on_steady_clock(spec.acquire_time) if spec.acquire_time else now
        self._last = source
        if self.holds_lease:
            self._doubted_at = None
        self.changed.notify()

    def remove(self, source: LeaseObject) -> None:
        if self._began_with:
            self._end("the Lease was deleted")
        self._last = None

    def listed(self, uids: set[str], began_at: float) -> None:
        if self._last and not uids:
            self.remove(self._last)
        elif self._last and self._last.spec.lease_transitions:
            # A list does not show when the holder before last renewed it.
            self._wait_from(self.acquired_at, self._last.spec.lease_duration_seconds)

    def failed(self, cause: str) -> None:
        """Only report it: without renewals, the Lease lapses by itself."""
        self.on_failure(cause)

    def _wait_from(self, renewal: float, duration_seconds: float) -> None:
        self._clear_at = max(self._clear_at, renewal + duration_seconds * _FRESH_SHARE)

    def _is_renewed(self) -> bool:
        return bool(self._last and self._last.host) and time.monotonic() < self._lapses_at

    def _follows_on(self, new: LeaseObject) -> bool:
        """Say whether no other replica can have held the Lease since its last known state.

        Each new holder adds one transition, so a gap is a holder that the watch missed.
        """
        last = self._last
        if last is None or last.metadata.uid != new.metadata.uid:
            return False
        transitions = new.spec.lease_transitions - last.spec.lease_transitions
        if new.host != self.lease.host:
            return not (new.host or transitions)
        if new.spec.holder_identity == last.spec.holder_identity:
            return transitions == 0
        return transitions in (0, 1)

    def _end(self, why: str) -> None:
        if not self.deposed.is_set():
            log.warning("deposed", extra={"lease": str(self.lease), "cause": why})
            self.deposed.set()
            self.changed.notify()


def _on_steady_clock(written: datetime | None) -> float:
    age = time.time() - written.timestamp() if written else math.inf
    return time.monotonic() - max(age, 0)

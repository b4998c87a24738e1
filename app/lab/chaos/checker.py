"""Check the invariants at every change of a pod that the API server reports."""

import json
import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import httpx

from app.lab.chaos.evictions import EvictionAudit
from app.lab.chaos.invariants import ClusterState, Violation
from app.lab.chaos.objects import Pod
from app.lab.control_plane.api_client import Cluster, Json
from app.lab.control_plane.processes import LabError

_PODS, _NODES, _QUEUES = "/api/v1/pods", "/api/v1/nodes", "/apis/berth.dev/v1alpha1/queues"
_EVENTS = "/api/v1/namespaces/default/events"
_RETRY_SECONDS = 0.1


class Checker:
    """A thread that watches pods, and records each violation of an invariant."""

    def __init__(self, cluster: Cluster) -> None:
        self.violations: dict[Violation, None] = {}
        self.seen = Counter[str]()
        """States checked, and what became of pods."""
        self._cluster, self._watcher = cluster.another(), cluster.another()
        self._queues = self._list(_QUEUES)
        self._audit, self._audit_lock = EvictionAudit(self._queues, self.seen), threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def outstanding(self) -> set[Violation]:
        """Return what Berth has yet to put right."""
        if not self._thread.is_alive():
            raise LabError("the checker has stopped")
        return set(ClusterState(self._list(_NODES), self._queues, self._list(_PODS)).not_for_long())

    def futile_evictions(self) -> list[Violation]:
        """Return the evictions since the last call that were of no use to the job that waited."""
        events = self._cluster.call("GET", _EVENTS, fieldSelector="type=Warning")["items"]
        with self._audit_lock:
            return self._audit.review(events)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._cluster.http.close()
        self._watcher.http.close()

    def _list(self, path: str) -> list[Json]:
        return list(self._cluster.call("GET", path)["items"])

    def _follow(self) -> None:
        """Watch pods until closed, resuming where each watch ended.

        Only a restart of the API server can leave a gap.
        """
        pods: dict[str, Json] = {}
        version = ""
        while not self._closed.is_set():
            try:
                if not version:
                    listed = self._watcher.call("GET", _PODS)
                    pods = {each["metadata"]["uid"]: each for each in listed["items"]}
                    version = listed["metadata"]["resourceVersion"]
                    self.seen["lists"] += 1
                version = self._watch(pods, version)
            except (httpx.HTTPError, LabError):
                self._closed.wait(_RETRY_SECONDS)

    def _watch(self, pods: dict[str, Json], version: str) -> str:
        nodes = self._watcher.call("GET", _NODES)["items"]
        self._check(nodes, pods, changed=pods.values())
        query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": "1"}
        with (
            suppress(httpx.HTTPError),
            self._watcher.http.stream("GET", _PODS, params=query) as reply,
        ):
            for event in map(json.loads, reply.raise_for_status().iter_lines()):
                if event["type"] == "ERROR":
                    return ""
                pod = event["object"]
                uid, version = pod["metadata"]["uid"], pod["metadata"]["resourceVersion"]
                self.seen.update(_traits(pod) - _traits(pods.pop(uid, None)))
                if event["type"] != "DELETED":
                    pods[uid] = pod
                self._check(nodes, pods, changed=[pod])
        return version

    def _check(self, nodes: list[Json], pods: dict[str, Json], changed: Iterable[Json]) -> None:
        self.seen["states"] += 1
        with self._audit_lock:
            self._audit.note(nodes, changed)
        self.violations |= dict.fromkeys(ClusterState(nodes, self._queues, pods.values()).never())


def _traits(pod: Json | None) -> set[str]:
    if pod is None:
        return set()
    notes, is_bound = pod["metadata"].get("annotations", {}), "nodeName" in pod["spec"]
    reasons = {each.get("reason") for each in pod["status"].get("conditions", ())}
    traits = {
        "bound": "berth.dev/gpus" in notes,
        "in gangs": is_bound and "berth.dev/gang" in notes,
        "sharing": is_bound and "gpu-fraction" in notes,
        "with constraints": is_bound and Pod(pod).has_constraints,
        "gated": "schedulingGates" in pod["spec"],
        "evicted": "EvictionByEvictionAPI" in reasons,
    }
    return {word for word, holds in traits.items() if holds}

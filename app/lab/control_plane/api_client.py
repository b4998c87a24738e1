"""A small blocking client for the lab's API server."""

import ssl
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx

from app.lab.control_plane.processes import LabError

Json = dict[str, Any]

_CLUSTER_SCOPED = {
    "APIService",
    "CSIDriver",
    "CSINode",
    "ClusterColocationProfile",
    "ClusterQueue",
    "ClusterRole",
    "ClusterRoleBinding",
    "ClusterTrainingRuntime",
    "CustomResourceDefinition",
    "DeviceClass",
    "DeviceTaintRule",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "NodeResourceTopology",
    "PersistentVolume",
    "PriorityClass",
    "Queue",
    "Reservation",
    "ResourceFlavor",
    "ResourceSlice",
    "RuntimeClass",
    "StorageClass",
    "Topology",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
    "VolumeAttachment",
}


class Cluster:
    def __init__(self, url: str, token: str, certificate: Path) -> None:
        self._url, self._token, self._certificate = url, token, certificate
        self.http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=certificate),
            trust_env=False,
            timeout=120,
            limits=httpx.Limits(max_connections=None),
        )

    def another(self) -> "Cluster":
        """Return a client for another thread, so that no TLS state is shared."""
        return Cluster(self._url, self._token, self._certificate)

    def call(self, method: str, path: str, body: Json | None = None, **query: str | int) -> Json:
        patch = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        response = self.http.request(method, path, json=body, params=query, headers=patch)
        if not response.is_success:
            raise LabError(f"{method} {path}: {response.status_code} {response.text[:600]}")
        reply: Json = response.json()
        return reply

    def create(self, item: Json) -> Json:
        return self.call("POST", collection_of(item), item)

    def create_all(self, items: Iterable[Json]) -> None:
        local = threading.local()

        def create(item: Json) -> None:
            if not hasattr(local, "cluster"):
                local.cluster = self.another()
                clients.callback(local.cluster.http.close)
            local.cluster.create(item)

        with ExitStack() as clients, ThreadPoolExecutor(8) as pool:
            list(pool.map(create, items))

    def delete(self, item: Json, **query: str | int) -> None:
        self.call("DELETE", f"{collection_of(item)}/{item['metadata']['name']}", None, **query)

    def pods(self, namespace: str = "default") -> dict[str, Json]:
        items = self.call("GET", f"/api/v1/namespaces/{namespace}/pods")["items"]
        return {pod["metadata"]["name"]: pod for pod in items}

    def remove_all_pods(self, namespace: str = "default") -> None:
        self.call("DELETE", f"/api/v1/namespaces/{namespace}/pods", gracePeriodSeconds=0)


def collection_of(item: Json) -> str:
    kind: str = item["kind"]
    root = "/api/v1" if item["apiVersion"] == "v1" else f"/apis/{item['apiVersion']}"
    if kind not in _CLUSTER_SCOPED:
        root += f"/namespaces/{item['metadata'].get('namespace', 'default')}"
    return f"{root}/{plural_of(kind)}"


def plural_of(kind: str) -> str:
    plural = kind[:-1] + "ies" if kind.endswith("y") else kind + ("es" if kind[-1] == "s" else "s")
    return plural.lower()


def why_unscheduled(pod: Json) -> str:
    """Return kube-scheduler's last word on a pod that has no node, or ""."""
    for condition in pod.get("status", {}).get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return str(condition.get("message", ""))
    return ""

"""What the telemetry tests ask of Prometheus, of policies and of nodes' labels."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from app.dialects.schedulers import tas
from app.lab.control_plane.processes import LOOPBACK
from app.simulate.builders import node_manifest, pod_manifest, policy_manifest
from tests.support.e2e.waiting import wait_for
from tests.support.e2e.webhook import write_certificate

FLEET = [node_manifest(name) for name in "abc"]


def report(monitoring, metric, label="node", **by_node):
    """Set series, and wait until Prometheus has them."""
    for node, value in by_node.items():
        monitoring.exporter.set(metric, value, **{label: node})
    for node, value in by_node.items():
        monitoring.wait_for(f'{{__name__="{metric}", {label}="{node}"}} == {value}')


def pod_under(policy, name, gpus=1, namespace="default", **details):
    pod = pod_manifest(name, gpus, labels={"telemetry-policy": policy, "app": name}, **details)
    pod["metadata"]["namespace"] = namespace
    return pod


def apply_policy(install, name, namespace="default", **given):
    """Create a policy, and wait until Berth has written its status."""
    install.create_temporary(policy_manifest(name, namespace, **given))
    return until_policy_says(install, name, "", namespace)


def until_policy_says(install, name, words, namespace="default"):
    def status():
        path = f"/apis/{tas.API}/namespaces/{namespace}/taspolicies/{name}"
        found = install.cluster.call("GET", path).get("status")
        return found if found and words in found["message"] else None

    return wait_for(status, f"policy {name} to say {words!r}")


def until_labelled(install, key, **values):
    """Wait until just these nodes have the label."""

    def as_expected():
        nodes = install.cluster.call("GET", "/api/v1/nodes", labelSelector=key)["items"]
        return {
            each["metadata"]["name"]: each["metadata"]["labels"][key] for each in nodes
        } == values

    wait_for(as_expected, f"the label {key} to be {values}")


def wait_for_polls(install, count=20):
    """Let Berth poll and run its pass often enough to have acted, if it were going to."""
    goal = install.metric("berth_telemetry_polls_total") + count
    wait_for(lambda: install.metric("berth_telemetry_polls_total") >= goal, "more polls")


class MetricsAdapter(ThreadingHTTPServer):
    """A server for a metrics API, behind the real API server's aggregation layer."""

    def __init__(self, install, version, group="custom.metrics.k8s.io"):
        super().__init__((LOOPBACK, 0), _Handler)
        self.metrics, self.api = {}, f"{group}/{version}"
        write_certificate(folder := install.lab.folder / f"adapter-{self.server_port}")
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()
        install.cleanup.callback(self.server_close)
        install.cleanup.callback(self.shutdown)
        service = {"name": "adapter", "namespace": "default"}
        spec = {"group": group, "version": version, "insecureSkipTLSVerify": True}
        spec |= {"groupPriorityMinimum": 100, "versionPriority": 100}
        install.create_temporary(
            {
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": service,
                "spec": {"type": "ExternalName", "externalName": LOOPBACK},
            },
            {
                "apiVersion": "apiregistration.k8s.io/v1",
                "kind": "APIService",
                "metadata": {"name": f"{version}.{group}"},
                "spec": spec | {"service": service | {"port": self.server_port}},
            },
        )
        wait_for(lambda: install.cluster.http.get(f"/apis/{self.api}").is_success, "the adapter")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        root, path = f"/apis/{self.server.api}", self.path.partition("?")[0].replace("%2A", "*")
        status, body = 404, {"kind": "Status", "code": 404}
        if path == root:
            status, body = 200, {"kind": "APIResourceList", "resources": []}
        elif (items := self.server.metrics.get(path.rpartition("/")[2])) is not None:
            status, body = 200, {"kind": "MetricValueList", "items": items}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass

"""The way from the API server to pods, as Konnectivity is on a managed cluster.

The API server refuses to proxy to loopback, where all of the lab listens. So pods get made-up
addresses, and this takes a connection for any address to the same port on loopback.
"""

import shutil
import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path

from app.lab.control_plane.api_client import Cluster, Json
from app.lab.control_plane.processes import LOOPBACK
from app.registration import STATUS_LABELS, STATUS_PORT_NAME, STATUS_SERVICE

POD_ADDRESS = "10.244.0.2"


class Tunnel(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), _Connection)
        self.ports: dict[int, int] = {}
        """Exceptions, for a Service whose port is not its pods'."""
        connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": str(path)}}}
        self.config: Json = {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        }
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Connection(socketserver.StreamRequestHandler):
    rbufsize = 0
    server: Tunnel

    def handle(self) -> None:
        with suppress(OSError, ValueError, IndexError):
            port = int(self.rfile.readline().split()[1].rpartition(b":")[2])
            while self.rfile.readline().strip():
                pass
            with socket.create_connection((LOOPBACK, self.server.ports.get(port, port))) as inner:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=_relay, args=(self.connection, inner), daemon=True).start()
                _relay(inner, self.connection)


def _relay(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError, ValueError):
        shutil.copyfileobj(source.makefile("rb", 0), sink.makefile("wb", 0))
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def publish_status(cluster: Cluster, port: int) -> None:
    """Create the chart's Service for a Berth on loopback, and a pod that stands in for it."""
    metadata = {"name": STATUS_SERVICE, "namespace": "kube-system", "labels": STATUS_LABELS}
    ports, own = (
        [{"name": STATUS_PORT_NAME, "port": port}],
        {"apiVersion": "v1", "metadata": metadata},
    )
    spec = {"schedulerName": "none", "containers": [{"name": "berth", "image": "berth"}]}
    cluster.create(own | {"kind": "Pod", "spec": spec})
    path = f"/api/v1/namespaces/kube-system/pods/{STATUS_SERVICE}/status"
    cluster.call("PATCH", path, {"status": {"podIP": POD_ADDRESS}})
    cluster.create(own | {"kind": "Service", "spec": {"ports": ports}})
    address = {
        "ip": POD_ADDRESS,
        "targetRef": {"kind": "Pod", "namespace": "kube-system", "name": STATUS_SERVICE},
    }
    endpoints = own | {"subsets": [{"addresses": [address], "ports": ports}]}
    cluster.call("POST", "/api/v1/namespaces/kube-system/endpoints", endpoints)

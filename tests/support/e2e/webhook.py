"""A certificate for loopback, and the webhook registered with the real API server."""

import json
import ssl
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from app.certificates import issue
from app.lab.control_plane.processes import LOOPBACK
from app.registration import webhook_config
from app.settings import Settings
from app.simulate.builders import pod_manifest
from tests.support.e2e.waiting import wait_for

PODS = "/api/v1/namespaces/default/pods"


def write_certificate(folder):
    certificate, key = issue([LOOPBACK])
    folder.mkdir(exist_ok=True)
    (folder / "tls.key").write_bytes(key)
    (folder / "tls.crt").write_bytes(certificate)
    return certificate


def register(install, settings):
    authority = (install.certificates / "tls.crt").read_bytes()
    install.create_temporary(
        webhook_config(f"https://{LOOPBACK}:{install.webhook_port}", authority, settings)
    )
    until_it_is_called(install)


def until_it_is_called(install):
    """Wait until the webhook drops a forged annotation."""
    probe = pod_manifest("probe", annotations={"berth.dev/gpus": "7"})
    wait_for(
        lambda: '"berth.dev/gpus"' not in dry_run(install, probe).text,
        "the webhook",
    )


def stand_in(install, name, patch):
    """Register somebody else's webhook, which applies this JSON patch to each new pod."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            response = {"uid": review.pop("request")["uid"], "allowed": True}
            response |= {"patchType": "JSONPatch", "patch": _base64(json.dumps(patch).encode())}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(review | {"response": response}).encode())

    folder, server = install.certificates, ThreadingHTTPServer((LOOPBACK, 0), Handler)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    install.cleanup.callback(server.server_close)
    install.cleanup.callback(server.shutdown)
    authority = (folder / "tls.crt").read_bytes()
    config = webhook_config(f"https://{LOOPBACK}:{server.server_port}", authority, Settings())
    hook = config["webhooks"][0] | {"name": "pods.example.com", "reinvocationPolicy": "Never"}
    del hook["matchConditions"]
    install.create_temporary(config | {"metadata": {"name": name}, "webhooks": [hook]})


def _base64(data):
    return b64encode(data).decode()


def dry_run(install, pod):
    return install.cluster.http.post(PODS, json=pod, params={"dryRun": "All"})

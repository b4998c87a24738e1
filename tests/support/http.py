"""A real `berth serve --snapshot` on loopback, and a small cluster for it."""

import json
from contextlib import ExitStack, contextmanager

import httpx

from app.lab.control_plane.processes import LOOPBACK, reserve_port
from app.simulate.builders import bridged_pairs, node_manifest, pod_manifest, topo_matrix
from tests.support.forks import ForkedBerth

BODY_LIMIT = 200_000


def with_uid(pod):
    pod["metadata"]["uid"] = f"uid-{pod['metadata']['name']}"
    return pod


NODES = [
    node_manifest("pcie", 4, topology=topo_matrix(4)),
    node_manifest("linked", 4, topology=bridged_pairs(4)),
    node_manifest("damaged", 4, topology="GPU0 GPU1 GPU2 GPU3\nGPU0 X"),
]
PODS = [
    with_uid(pod_manifest("running", 4, nodeName="damaged")),
    with_uid(pod_manifest("pending", 1)),
    with_uid(pod_manifest("faulty", 1, nvlink="yes")),
]


@contextmanager
def serving(folder, items, body_limit=BODY_LIMIT):
    snapshot, config = folder / "snapshot.json", folder / "config.yaml"
    snapshot.write_text(json.dumps({"kind": "List", "items": items}))
    config.write_text(f"maxBodyBytes: {body_limit}")
    with ExitStack() as cleanup:
        port, status_port = reserve_port(cleanup), reserve_port(cleanup)
        arguments = ["serve", f"--snapshot={snapshot}", f"--config={config}", f"--port={port}"]
        process = ForkedBerth([*arguments, f"--status-port={status_port}"], folder / "berth.log")
        cleanup.callback(process.kill)
        process.wait_until_ready(f"http://{LOOPBACK}:{port}/readyz")
        with httpx.Client(base_url=f"http://{LOOPBACK}:{port}", trust_env=False) as client:
            client.process, client.read_only_url = process, f"http://{LOOPBACK}:{status_port}"
            yield client

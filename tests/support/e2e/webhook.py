"""A certificate for loopback, and the webhook registered with the real API server."""

from app.certificates import issue
from app.lab.control_plane.processes import LOOPBACK
from app.registration import webhook_config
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
    """Register the webhook, and wait until it is called: it then drops a forged annotation."""
    authority = (install.certificates / "tls.crt").read_bytes()
    install.create_temporary(
        webhook_config(f"https://{LOOPBACK}:{install.webhook_port}", authority, settings)
    )
    probe = pod_manifest("probe", annotations={"berth.dev/gpus": "7"})
    wait_for(
        lambda: not dry_run(install, probe).json()["metadata"].get("annotations"), "the webhook"
    )


def dry_run(install, pod):
    return install.cluster.http.post(PODS, json=pod, params={"dryRun": "All"})

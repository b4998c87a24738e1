"""A certificate for loopback, and the webhook registered with the real API server."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from app.lab.builders import pod_manifest
from app.lab.processes import LOOPBACK, wait_for
from app.registration import webhook_config

PODS = "/api/v1/namespaces/default/pods"


def write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "berth")])
    hour, hosts = timedelta(hours=1), [x509.IPAddress(ip_address(LOOPBACK))]
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), now - hour, now + hour
        )
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    folder.mkdir(exist_ok=True)
    (folder / "tls.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    (folder / "tls.crt").write_bytes(certificate.public_bytes(pem))
    return certificate.public_bytes(pem)


def register(rig, settings):
    """Wait until the API server calls it, which shows in a forged annotation being dropped."""
    authority = (rig.certificates / "tls.crt").read_bytes()
    rig.create_for_now(
        webhook_config(f"https://{LOOPBACK}:{rig.webhook_port}", authority, settings)
    )
    probe = pod_manifest("probe", annotations={"berth.dev/gpus": "7"})
    wait_for(lambda: not dry_run(rig, probe).json()["metadata"].get("annotations"), "the webhook")


def dry_run(rig, pod):
    return rig.cluster.http.post(PODS, json=pod, params={"dryRun": "All"})

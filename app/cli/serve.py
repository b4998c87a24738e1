"""`berth serve`: its flags, and which of them go together."""

import socket
from pathlib import Path
from typing import Annotated

from typer import Option

from app.cli.kernel_cache import seed_kernel_cache
from app.cli.options import ConfigFile, InClusterKubeconfig, namespaced
from app.errors import UserError
from app.kube.leadership import LeaseName
from app.logs import configure_logs
from app.registration import CertificateConfig
from app.settings import Settings, load_settings
from app.snapshot.format import Snapshot, read_snapshot


def serve(
    kubeconfig: InClusterKubeconfig = None,
    snapshot: Annotated[
        Path | None,
        Option(
            help="Need no cluster: read what `berth snapshot` or kubectl saved.", metavar="FILE"
        ),
    ] = None,
    config: ConfigFile = None,
    host: Annotated[str, Option(help="Off loopback, the verbs need --tls-certs.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8888,
    tls_certs: Annotated[
        Path | None,
        Option(help="Require mutual TLS, with this tls.crt, tls.key and ca.crt.", metavar="DIR"),
    ] = None,
    insecure_verbs: Annotated[
        bool, Option("--insecure-verbs", help="Let anyone who reaches --host bind pods.")
    ] = False,
    follow_lease: Annotated[
        str | None,
        Option(help="Act only while the kube-scheduler here holds it.", metavar="NAMESPACE/NAME"),
    ] = None,
    lease_host: Annotated[
        str | None,
        Option(help="That kube-scheduler's host name. Default: this one's.", metavar="NAME"),
    ] = None,
    shadow: Annotated[
        bool, Option("--shadow", help="Record what Berth would do, and change nothing.")
    ] = False,
    status_port: Annotated[
        int | None, Option(min=1, max=65535, help="Serve the read-only routes here too, alone.")
    ] = None,
    status_host: Annotated[str | None, Option(help="Default: 127.0.0.1.")] = None,
    status_service: Annotated[
        str | None,
        Option(
            help="Let in other machines' callers if RBAC lets them proxy to this Service.",
            metavar="NAMESPACE/NAME",
        ),
    ] = None,
    webhook_certs: Annotated[
        Path | None,
        Option(help="Serve the admission webhook, with this tls.crt and tls.key.", metavar="DIR"),
    ] = None,
    webhook_host: Annotated[str, Option(help="Only the webhook is served here.")] = "127.0.0.1",
    webhook_port: Annotated[int | None, Option(min=1, max=65535, help="Default: 9443.")] = None,
    webhook_secret: Annotated[
        str | None,
        Option(help="Make that certificate, and keep it in this Secret.", metavar="NAMESPACE/NAME"),
    ] = None,
    webhook_name: Annotated[
        str, Option(help="The MutatingWebhookConfiguration to put it into.", metavar="NAME")
    ] = "zz-berth",
    prometheus_url: Annotated[
        str | None, Option(help="Read metrics and the nodes' use here.", metavar="URL")
    ] = None,
    prometheus_token_file: Annotated[
        Path | None, Option(help="A bearer token for it, read for every query.", metavar="FILE")
    ] = None,
    prometheus_ca: Annotated[
        Path | None, Option(help="The certificate that signed its own.", metavar="FILE")
    ] = None,
) -> None:
    """Answer kube-scheduler's /filter, /prioritize, /preempt and /bind."""
    credentials = (prometheus_token_file, prometheus_ca)
    _refuse(
        {
            "give --kubeconfig or --snapshot, not both": kubeconfig and snapshot,
            "--webhook-port needs --webhook-certs: the API server calls only over TLS": (
                webhook_port and not webhook_certs
            ),
            "--webhook-secret needs --webhook-certs, a folder that Berth can write": (
                webhook_secret and not webhook_certs
            ),
            "--status-host needs --status-port": status_host and not status_port,
            "--status-service needs --status-port": status_service and not status_port,
            "--status-service needs a cluster to check tokens, not --snapshot": (
                status_service and snapshot
            ),
            "--prometheus-token-file and --prometheus-ca need --prometheus-url": (
                prometheus_url is None and any(credentials)
            ),
            "--follow-lease and --webhook-secret need a cluster, not --snapshot": (
                snapshot and (follow_lease or webhook_secret)
            ),
            "--lease-host needs --follow-lease": lease_host and not follow_lease,
            "give --tls-certs or --insecure-verbs, not both": tls_certs and insecure_verbs,
        }
    )
    lease = certificate = service = None
    if status_service is not None:
        service = namespaced("--status-service", status_service)
    if follow_lease is not None:
        own = lease_host or socket.gethostname()
        lease = LeaseName(*namespaced("--follow-lease", follow_lease), own)
    if webhook_secret and webhook_certs:
        secret = namespaced("--webhook-secret", webhook_secret)
        certificate = CertificateConfig(*secret, webhook_name, webhook_certs)
    seed_kernel_cache()
    saved = read_snapshot(snapshot) if snapshot else None
    settings = _settings(config, saved, monitored=prometheus_url is not None)
    settings = settings.model_copy(update={"shadow": shadow or settings.shadow})
    if settings.shadow and (lease or certificate):
        raise UserError("shadow mode writes nothing, so drop --follow-lease and --webhook-secret")
    configure_logs(settings.log_level)
    from app.http.servers import WebhookOptions
    from app.http.tls import TlsOptions
    from app.metrics_sources.prometheus import Endpoint
    from app.server import serve as server

    webhook = None
    if webhook_certs:
        webhook = WebhookOptions(webhook_host, webhook_port or 9443, webhook_certs, certificate)
    server.serve(
        settings,
        host,
        port,
        kubeconfig=kubeconfig,
        snapshot=saved,
        read_only=(status_host or "127.0.0.1", status_port) if status_port else None,
        status_service=service,
        webhook=webhook,
        prometheus=None if prometheus_url is None else Endpoint(prometheus_url, *credentials),
        lease=lease,
        trust=TlsOptions(tls_certs, insecure_verbs),
    )


def _settings(config: Path | None, saved: Snapshot | None, *, monitored: bool) -> Settings:
    settings = (saved and not config and saved.settings) or load_settings(config)
    unread = not (monitored or (saved and saved.memory))
    if unread and settings.telemetry.gpu_health.enabled:
        raise UserError("telemetry.gpuHealth is enabled, and needs --prometheus-url")
    if unread and settings.colocation.needs_prometheus:
        raise UserError("colocation has Prometheus as its source, and needs --prometheus-url")
    return settings


def _refuse(conflicts: dict[str, object]) -> None:
    """Raise the first message whose condition holds."""
    for words, holds in conflicts.items():
        if holds:
            raise UserError(words)

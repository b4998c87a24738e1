"""The commands that run and register Berth."""

import asyncio
import json
from pathlib import Path
from typing import Annotated

import yaml
from typer import Option

from app import registration
from app.errors import UserError
from app.logs import configure_logs
from app.settings import load_settings
from app.snapshot.format import read_snapshot

ConfigFile = Annotated[Path | None, Option(help="Berth's settings, as YAML.", metavar="FILE")]
Kubeconfig = Annotated[
    Path | None, Option(help="Default: the pod's service account, else kubectl's.", metavar="FILE")
]


def serve(
    kubeconfig: Kubeconfig = None,
    snapshot: Annotated[
        Path | None,
        Option(
            help="Need no cluster: read what `berth snapshot` or kubectl saved.", metavar="FILE"
        ),
    ] = None,
    config: ConfigFile = None,
    host: Annotated[str, Option(help="Anyone who can reach it can bind pods.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8888,
    status_port: Annotated[
        int | None, Option(min=1, max=65535, help="Serve the read-only routes here too, alone.")
    ] = None,
    status_host: Annotated[str | None, Option(help="Default: 127.0.0.1.")] = None,
    webhook_certs: Annotated[
        Path | None,
        Option(help="Serve the admission webhook, with this tls.crt and tls.key.", metavar="DIR"),
    ] = None,
    webhook_host: Annotated[str, Option(help="Only the webhook is served here.")] = "127.0.0.1",
    webhook_port: Annotated[int | None, Option(min=1, max=65535, help="Default: 9443.")] = None,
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
    if kubeconfig and snapshot:
        raise UserError("give --kubeconfig or --snapshot, not both")
    if webhook_port and not webhook_certs:
        raise UserError("--webhook-port needs --webhook-certs: the API server calls only over TLS")
    if status_host and not status_port:
        raise UserError("--status-host needs --status-port")
    settings = load_settings(config)
    if prometheus_url is None and (prometheus_token_file or prometheus_ca):
        raise UserError("--prometheus-token-file and --prometheus-ca need --prometheus-url")
    saved = read_snapshot(snapshot) if snapshot else None
    settings = (saved and not config and saved.settings) or settings
    unread = prometheus_url is None and not (saved and saved.memory)
    if unread and settings.telemetry.gpu_health.enabled:
        raise UserError("telemetry.gpuHealth is enabled, and needs --prometheus-url")
    if unread and settings.colocation.needs_prometheus:
        raise UserError("colocation has Prometheus as its source, and needs --prometheus-url")
    configure_logs(settings.log_level)
    from app import server
    from app.http.servers import Webhook
    from app.telemetry.prometheus import Endpoint

    webhook = Webhook(webhook_host, webhook_port or 9443, webhook_certs) if webhook_certs else None
    credentials = (prometheus_token_file, prometheus_ca)
    server.serve(
        settings,
        host,
        port,
        kubeconfig=kubeconfig,
        snapshot=saved,
        read_only=(status_host or "127.0.0.1", status_port) if status_port else None,
        webhook=webhook,
        prometheus=None if prometheus_url is None else Endpoint(prometheus_url, *credentials),
    )


def agent(
    node: Annotated[str, Option(envvar="NODE_NAME", help="This node's name.", metavar="NAME")] = "",
    kubeconfig: Kubeconfig = None,
    pod_resources: Annotated[Path, Option(help="kubelet's socket.", metavar="FILE")] = Path(
        "/var/lib/kubelet/pod-resources/kubelet.sock"
    ),
    kubelet_config: Annotated[
        Path, Option(help="For its Topology Manager policy.", metavar="FILE")
    ] = Path("/var/lib/kubelet/config.yaml"),
    host_root: Annotated[Path, Option(help="Where sys, proc and var are.", metavar="DIR")] = Path(
        "/"
    ),
    interval: Annotated[
        float, Option(min=0.05, max=10, help="Seconds between questions to kubelet.")
    ] = 1,
    once: Annotated[bool, Option("--once", help="Print what it finds, and write nothing.")] = False,
    cgroup_root: Annotated[
        Path | None,
        Option(help="Set batch pods' limits in this cgroup v2 tree.", metavar="DIR"),
    ] = None,
    devices: Annotated[bool, Option(help="Without them, it only sets those limits.")] = True,
) -> None:
    """Publish this node's GPUs and NUMA zones, and which pod has which."""
    if not (node or once):
        raise UserError("give this node's name as --node or $NODE_NAME, or try --once")
    if not (devices or cgroup_root) or (once and not devices):
        raise UserError("--no-devices needs --cgroup-root, and leaves --once nothing to print")
    configure_logs("info")
    from app.agent import daemon
    from app.agent.cgroups import Cgroups
    from app.agent.host import Host

    sources = daemon.Sources(pod_resources, Host(host_root, kubelet_config))
    cgroups = Cgroups(cgroup_root) if cgroup_root else None
    if once:
        asyncio.run(daemon.show(sources))
    else:
        asyncio.run(daemon.run(sources if devices else None, cgroups, node, kubeconfig, interval))


def webhook_config(
    url: Annotated[str, Option(help="Where the API server reaches the webhook.")],
    ca: Annotated[Path, Option(help="The certificate that signed its own.", metavar="FILE")],
    config: ConfigFile = None,
) -> None:
    """Print the MutatingWebhookConfiguration that registers the webhook."""
    try:
        authority = ca.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {ca}: {error.strerror}") from None
    _print_yaml(registration.webhook_config(url, authority, load_settings(config)))


def scheduler_config(
    url: Annotated[
        str, Option(help="Where kube-scheduler reaches Berth.")
    ] = "http://127.0.0.1:8888",
    default_scheduler: Annotated[
        bool,
        Option("--default-scheduler", help="Extend the default scheduler, not add a second one."),
    ] = False,
    kubeconfig: Annotated[
        Path | None,
        Option(help="kube-scheduler's own kubeconfig, if it is not in a pod.", metavar="FILE"),
    ] = None,
    config: ConfigFile = None,
    alias: Annotated[
        list[str] | None,
        Option(help="Also take the pods that name this scheduler. Repeatable.", metavar="NAME"),
    ] = None,
) -> None:
    """Print the KubeSchedulerConfiguration that registers Berth."""
    document = registration.scheduler_config(
        url,
        load_settings(config),
        default_scheduler=default_scheduler,
        kubeconfig=kubeconfig,
        aliases=alias or (),
    )
    _print_yaml(document)


def _print_yaml(document: object) -> None:
    # The round trip unshares repeated values, which YAML would write as anchors.
    print(yaml.safe_dump(json.loads(json.dumps(document)), sort_keys=False), end="")

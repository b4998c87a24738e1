"""The commands that run the agent and register Berth."""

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

ConfigFile = Annotated[Path | None, Option(help="Berth's settings, as YAML.", metavar="FILE")]
Kubeconfig = Annotated[
    Path | None, Option(help="Default: the pod's service account, else kubectl's.", metavar="FILE")
]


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
    from app.agent.host import HostFiles

    sources = daemon.NodeSources(pod_resources, HostFiles(host_root, kubelet_config))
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
    tls_certs: Annotated[
        Path | None,
        Option(help="kube-scheduler's tls.crt, tls.key and ca.crt, for mutual TLS.", metavar="DIR"),
    ] = None,
) -> None:
    """Print the KubeSchedulerConfiguration that registers Berth."""
    document = registration.scheduler_config(
        url,
        load_settings(config),
        default_scheduler=default_scheduler,
        kubeconfig=kubeconfig,
        aliases=alias or (),
        certificates=tls_certs,
    )
    _print_yaml(document)


def _print_yaml(document: object) -> None:
    # The round trip unshares repeated values, which YAML would write as anchors.
    print(yaml.safe_dump(json.loads(json.dumps(document)), sort_keys=False), end="")

"""The commands that run and register Berth."""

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


def serve(
    kubeconfig: Annotated[
        Path | None,
        Option(help="Default: the pod's service account, else kubectl's.", metavar="FILE"),
    ] = None,
    snapshot: Annotated[
        Path | None,
        Option(help="Need no cluster: read `kubectl get nodes,pods -A -o json`.", metavar="FILE"),
    ] = None,
    config: ConfigFile = None,
    host: Annotated[str, Option(help="Anyone who can reach it can bind pods.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8888,
) -> None:
    """Answer kube-scheduler's /filter, /prioritize, /preempt and /bind."""
    if kubeconfig and snapshot:
        raise UserError("give --kubeconfig or --snapshot, not both")
    settings = load_settings(config)
    configure_logs(settings.log_level)
    from app import server

    server.serve(settings, host, port, kubeconfig=kubeconfig, snapshot=snapshot)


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
    # The round trip unshares repeated values, which YAML would write as anchors.
    print(yaml.safe_dump(json.loads(json.dumps(document)), sort_keys=False), end="")

"""`berth scheduler-config` and `berth webhook-config`: print what registers Berth."""

import json
from pathlib import Path
from typing import Annotated

import yaml
from typer import Option

from app import registration
from app.cli.options import ConfigFile
from app.errors import UserError
from app.settings import load_settings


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

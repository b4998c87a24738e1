"""The options that several commands have."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from app.errors import UserError

_FINDING = "Finding Berth"
_NAME = r"[a-z0-9](?:[-.a-z0-9]*[a-z0-9])?"

AsJson = Annotated[bool, Option("--json", help="Print JSON, not text.")]
Namespace = Annotated[str | None, Option("--namespace", "-n", help="Default: the context's.")]
Kubeconfig = Annotated[
    Path | None, Option(help="Default: as kubectl's.", metavar="FILE", rich_help_panel=_FINDING)
]
Context = Annotated[
    str | None, Option(help="Default: the current one.", metavar="NAME", rich_help_panel=_FINDING)
]
Service = Annotated[
    str | None,
    Option(
        envvar="BERTH_SERVICE",
        help="Berth's, if it is not found.",
        metavar="NS/NAME",
        rich_help_panel=_FINDING,
    ),
]
Url = Annotated[
    str | None,
    Option(
        "--url",
        envvar="BERTH_URL",
        help="Ask here, not through the API server.",
        metavar="URL",
        rich_help_panel=_FINDING,
    ),
]
SnapshotFile = Annotated[
    Path | None, Option(help="Ask a saved cluster.", metavar="FILE", rich_help_panel=_FINDING)
]
SnapshotConfig = Annotated[
    Path | None,
    Option(help="Settings, in place of the snapshot's.", metavar="FILE", rich_help_panel=_FINDING),
]
ConfigFile = Annotated[Path | None, Option(help="Berth's settings, as YAML.", metavar="FILE")]
InClusterKubeconfig = Annotated[
    Path | None, Option(help="Default: the pod's service account, else kubectl's.", metavar="FILE")
]


def namespaced(flag: str, given: str) -> tuple[str, str]:
    """Split a flag's NAMESPACE/NAME."""
    if not (match := re.fullmatch(f"({_NAME})/({_NAME})", given)):
        raise UserError(f"{flag} is {given!r}; give NAMESPACE/NAME, such as kube-system/berth")
    return match[1], match[2]


def split_name(given: str, namespace: str) -> tuple[str, str, str]:
    """Return the namespace, kind and name of NAME, KIND/NAME or NAMESPACE/KIND/NAME."""
    parts = given.strip().split("/")
    if len(parts) > 3 or not all(parts) or {".", ".."} & {*parts}:
        raise UserError(f"{given!r} is not NAME, KIND/NAME or NAMESPACE/KIND/NAME")
    home, kind, name = [namespace, ""][: 3 - len(parts)] + parts
    return home, kind, name

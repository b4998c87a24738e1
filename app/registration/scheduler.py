"""The KubeSchedulerConfiguration that makes kube-scheduler call Berth.

docs/operations/install.md gives the reason for each choice.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from app.dialects.core.requests import uncounted_resources
from app.dialects.names import GPU_RESOURCE
from app.errors import UserError
from app.settings import Settings

_DECIDING_VERBS = {"filterVerb": "filter", "prioritizeVerb": "prioritize", "preemptVerb": "preempt"}
_COMPETING_SCORES = ("NodeResourcesFit", "NodeResourcesBalancedAllocation", "ImageLocality")
_LEASE_TIMES = {"leaseDuration": "10s", "renewDeadline": "7s", "retryPeriod": "1s"}


def scheduler_config(
    url: str,
    settings: Settings,
    *,
    default_scheduler: bool = False,
    kubeconfig: Path | None = None,
    aliases: Iterable[str] = (),
    certificates: Path | None = None,
) -> dict[str, Any]:
    entry = {"urlPrefix": checked_url(url), "nodeCacheCapable": True, "ignorable": False}
    entry |= _mutual_tls(url, certificates) if certificates else {}
    binder = {"bindVerb": "bind", "httpTimeout": f"{settings.bind_timeout_seconds}s"}
    uncounted = uncounted_resources(settings.ignored_resources)
    own = ("default-scheduler",) if default_scheduler else settings.scheduler_names
    names = list(dict.fromkeys((*own, *map(_checked_alias, aliases))))
    config: dict[str, Any] = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "percentageOfNodesToScore": 100,
    }
    if settings.shadow:
        raise UserError("in shadow mode Berth only watches, so no kube-scheduler need call it")
    if default_scheduler:
        gpus = dict.fromkeys((GPU_RESOURCE, *settings.gpu_resources))
        managed = [{"name": name, "ignoredByScheduler": False} for name in gpus]
        managed += [
            {"name": name, "ignoredByScheduler": True} for name in uncounted if name not in gpus
        ]
        config["profiles"] = [{"schedulerName": name} for name in names]
        config["extenders"] = [
            entry | _DECIDING_VERBS | binder | {"weight": 100, "managedResources": managed}
        ]
    elif "default-scheduler" in names:
        where = "schedulerNames" if "default-scheduler" in own else "--alias"
        raise UserError(
            f"{where} has default-scheduler, so two schedulers would compete for its pods;"
            " give --default-scheduler to extend that one"
        )
    else:
        config["clientConnection"] = {"qps": 500, "burst": 1000}
        config["leaderElection"] = {
            "leaderElect": True,
            "resourceNamespace": "kube-system",
            "resourceName": settings.scheduler_names[0],
            **_LEASE_TIMES,
        }
        config["profiles"] = [_profile(name, uncounted) for name in names]
        config["extenders"] = [
            entry | _DECIDING_VERBS | {"weight": 5, "httpTimeout": "5s"},
            entry | binder,
        ]
    if kubeconfig:
        config.setdefault("clientConnection", {})["kubeconfig"] = str(kubeconfig)
    return config


def _mutual_tls(url: str, folder: Path) -> dict[str, Any]:
    if urlsplit(url).scheme != "https":
        raise UserError(f"with --tls-certs, --url must begin with https://, and is {url!r}")
    files = {"certFile": "tls.crt", "keyFile": "tls.key", "caFile": "ca.crt"}
    return {"enableHTTPS": True, "tlsConfig": {k: str(folder / name) for k, name in files.items()}}


def _profile(name: str, uncounted: list[str]) -> dict[str, Any]:
    return {
        "schedulerName": name,
        "plugins": {
            "score": {
                "disabled": [{"name": plugin} for plugin in _COMPETING_SCORES],
                "enabled": [{"name": "NodeAffinity", "weight": 6}],
            }
        },
        "pluginConfig": [
            {"name": "NodeResourcesFit", "args": {"ignoredResources": list(uncounted)}},
            {"name": "PodTopologySpread", "args": {"defaultingType": "List"}},
        ],
    }


def _checked_alias(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?", name):
        raise UserError(f"--alias {name!r} is not a scheduler's name; give one like kai-scheduler")
    return name


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.query or parts.fragment:
        raise UserError(f"{url!r} is not Berth's address; give one like http://127.0.0.1:8888")
    return url.rstrip("/")

"""Finds the cluster and the credentials: in a kubeconfig, or in the pod's service account."""

import asyncio
import os
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from kubernetes_asyncio.client.configuration import Configuration
from kubernetes_asyncio.config import load_incluster_config
from kubernetes_asyncio.config.incluster_config import SERVICE_TOKEN_FILENAME
from kubernetes_asyncio.config.kube_config import FileOrData, KubeConfigLoader, KubeConfigMerger

from app.kube.exec_plugin import ExecPlugin, run_plugin

_CLUSTER_INFO = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


class Connection(Configuration):
    """The library's configuration, with the headers that act as another user."""

    impersonation: Sequence[tuple[str, str]] = ()


class _Loader(KubeConfigLoader):
    """The library's loader, with kubectl's choice of context and its way of running a plugin."""

    _user: Any
    _cluster: Any

    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        paths = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
        if not any(Path(each).expanduser().exists() for each in paths.split(os.pathsep) if each):
            raise FileNotFoundError("no such file" if kubeconfig else f"there is no {paths}")
        merged = KubeConfigMerger(paths)
        # The first file that names a context wins. The library would take the last.
        named = (each.get("current-context") for each in merged.config_files.values())
        context = context or next(filter(None, named), None)
        super().__init__(merged.config, context, config_base_path=None)

    async def load_from_exec_plugin(self) -> bool:
        """Put the plugin's credentials into the user's entry, and let the library go on to it."""
        user = {key: value for key, value in self._user.value.items() if value}
        if "exec" not in user or _has_credentials(user):
            return False
        fields = {key: value for key, value in user["exec"].items() if value}
        plugin = msgspec.convert(fields, ExecPlugin)
        found = await run_plugin(plugin, _folder_of(self._user), self._cluster_info())
        entries = {
            "token": found.token,
            "client-certificate-data": _base64(found.client_certificate_data),
            "client-key-data": _base64(found.client_key_data),
        }
        self._user.value.update({key: value for key, value in entries.items() if value})
        return False

    def impersonation(self) -> list[tuple[str, str]]:
        """Return the headers for the user's `as` and its like, which the library ignores."""
        user = self._user.value if self._user else {}
        lists = {"User": [user.get("as")], "Uid": [user.get("as-uid")]}
        lists["Group"] = user.get("as-groups") or []
        for key, values in (user.get("as-user-extra") or {}).items():
            lists[f"Extra-{quote(key, safe='')}"] = values
        return [(f"Impersonate-{key}", str(e)) for key, own in lists.items() for e in own if e]

    def _cluster_info(self) -> dict[str, Any]:
        """Return what a plugin with `provideClusterInfo` is told."""
        cluster, folder = self._cluster.value, str(_folder_of(self._cluster))
        authority = FileOrData(self._cluster, "certificate-authority", file_base_path=folder)
        extensions = {each["name"]: each["extension"] for each in cluster.get("extensions") or ()}
        info = {key: cluster.get(key) for key in _CLUSTER_INFO}
        info["certificate-authority-data"] = authority.as_data()
        info["config"] = extensions.get(_PLUGIN_EXTENSION)
        return {key: value for key, value in info.items() if value}


async def load_configuration(kubeconfig: Path | None, context: str | None) -> Connection:
    """Use the given kubeconfig, else the pod's service account, else what kubectl would."""
    configuration = Connection()
    if _is_in_pod(kubeconfig, context):
        load_incluster_config(configuration)
    else:
        loader = await asyncio.to_thread(_Loader, kubeconfig, context)
        await loader.load_and_set(configuration)
        configuration.impersonation = loader.impersonation()
    return configuration


def namespace_of(kubeconfig: Path | None, context: str | None) -> str:
    """Return the namespace that kubectl would use. The kubeconfig must have been loaded."""
    if _is_in_pod(kubeconfig, context):
        with suppress(OSError):
            return Path(SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()
        return "default"
    chosen = _Loader(kubeconfig, context).current_context or {}
    return str(chosen.get("context", {}).get("namespace") or "default")


def _is_in_pod(kubeconfig: Path | None, context: str | None) -> bool:
    told = kubeconfig or context or "KUBECONFIG" in os.environ
    return "KUBERNETES_SERVICE_HOST" in os.environ and not told


def _has_credentials(user: dict[str, Any]) -> bool:
    """Say whether a user has credentials of its own, in which case kubectl runs no plugin."""
    keys = {key.removesuffix("-data") for key in user}
    has_certificate = {"client-certificate", "client-key"} <= keys
    return has_certificate or not keys.isdisjoint(("token", "tokenFile", "username"))


def _base64(pem: str | None) -> str | None:
    return pem and b64encode(pem.encode()).decode()


def _folder_of(entry: Any) -> Path:
    return Path(entry.path).absolute().parent

"""Runs a kubeconfig's credential plugin as kubectl does, so that a login can prompt its user."""

import asyncio
import json
import os
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, Literal

import msgspec

from app.dialects.decoding.objects import ApiStruct
from app.errors import UserError


class _Variable(ApiStruct):
    name: str
    value: str | None = None


class ExecPlugin(ApiStruct):
    """The `exec` of a kubeconfig's user, less the fields that are null or empty."""

    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    install_hint: str = ""
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"
    provide_cluster_info: bool = False


class Credentials(ApiStruct):
    """A token, a client certificate with its key in PEM, or both."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None


class _ExecCredential(ApiStruct):
    api_version: str
    status: Credentials


async def run_plugin(plugin: ExecPlugin, folder: Path, cluster: dict[str, Any]) -> Credentials:
    """Return what the plugin prints. A relative path is from `folder`, which has the kubeconfig."""
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise _failure(plugin, "must prompt, but standard input is not a terminal")
    spec = {"interactive": interactive} | (
        {"cluster": cluster} if plugin.provide_cluster_info else {}
    )
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    added = {each.name: each.value or "" for each in plugin.env}
    try:
        process = await asyncio.create_subprocess_exec(
            folder / plugin.command if os.sep in plugin.command else plugin.command,
            *plugin.args,
            env=os.environ | added | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
        )
    except OSError as error:
        raise _failure(plugin, f"cannot be run: {error.strerror}. {plugin.install_hint}") from None
    output, _ = await process.communicate()
    if process.returncode:
        raise _failure(plugin, f"ended with status {process.returncode}")
    return _credentials_in(output, plugin)


def _credentials_in(output: bytes, plugin: ExecPlugin) -> Credentials:
    try:
        reply = msgspec.json.decode(output, type=_ExecCredential)
    except msgspec.DecodeError as error:
        raise _failure(plugin, f"printed no ExecCredential: {error}") from None
    if reply.api_version != plugin.api_version:
        raise _failure(plugin, f"answered in {reply.api_version}, not {plugin.api_version}")
    found = reply.status
    if not (found.token or (found.client_certificate_data and found.client_key_data)):
        raise _failure(plugin, "gave neither a token nor a certificate with its key")
    return found


def _failure(plugin: ExecPlugin, what: str) -> UserError:
    return UserError(f"the credential plugin {plugin.command} {what}".strip())

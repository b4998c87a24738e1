"""Makes the webhook's certificate, shares it among the replicas, and tells the API server of it.

A chart that made it would render differently each time, which GitOps tools take for drift. Every
replica reads the Secret. Only the leader can write.
"""

import asyncio
import json
import logging
from base64 import b64decode, b64encode
from copy import deepcopy
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from app.certificates import KeyPair, is_usable, issue
from app.kube.client import ApiError, KubeClient, WithheldError
from app.metrics import Metrics
from app.registration import ADMIT_PATH, WEBHOOKS_PATH, CertificateConfig, secret_admit_path

log = logging.getLogger(__name__)

_EAGER_SECONDS, _STEADY_SECONDS = 0.5, 5
_KEYS = ("tls.crt", "tls.key")


async def maintain_certificate(
    client: KubeClient, metrics: Metrics, config: CertificateConfig
) -> None:
    last_cause = ""
    while True:
        pause: float = _STEADY_SECONDS
        try:
            await _reconcile(client, config)
            last_cause = ""
        except WithheldError:
            pause = _EAGER_SECONDS
        except (ApiError, OSError) as error:
            metrics.writes.labels("certificate", "failed").inc()
            if str(error) != last_cause:
                log.warning("cannot set up the webhook's certificate", extra={"cause": error})
            last_cause = str(error)
        await asyncio.sleep(pause)


async def _reconcile(client: KubeClient, config: CertificateConfig) -> None:
    """Renew the Secret if need be, copy it to the folder, and update the webhook configuration."""
    namespace, name, own = (quote(each, safe="") for each in config[:3])
    secret_path = f"/api/v1/namespaces/{namespace}/secrets/{name}"
    hooks_path = f"{WEBHOOKS_PATH}/{own}"
    secret, hooks = [json.loads(await client.request("GET", p)) for p in (secret_path, hooks_path)]
    clients = [each["clientConfig"] for each in hooks.get("webhooks") or ()]
    hosts = sorted(set(map(_host_of, clients)))
    data = secret.get("data") or {}
    pair = KeyPair(*(b64decode(data.get(key, "")) for key in _KEYS))
    if not is_usable(pair, hosts):
        pair = issue(hosts)
        data |= {key: b64encode(each).decode() for key, each in zip(_KEYS, pair, strict=True)}
        await client.request("PUT", secret_path, secret | {"data": data})
        log.info("issued the webhook's certificate", extra={"hosts": hosts})
    _store(config.folder, pair)
    stored = deepcopy(clients)
    for each in clients:
        each["caBundle"] = data["tls.crt"]
        _set_path(each, secret_admit_path(pair.key))
    if clients != stored:
        await client.request("PUT", hooks_path, hooks)


def _set_path(client: dict[str, Any], path: str) -> None:
    if service := client.get("service"):
        service["path"] = path
    else:
        client["url"] = client["url"].rpartition(ADMIT_PATH)[0] + path


def _host_of(client: dict[str, Any]) -> str:
    if service := client.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return urlsplit(client["url"]).hostname or ""


def _store(folder: Path, pair: KeyPair) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for key, content in zip(_KEYS, pair, strict=True):
        path = folder / key
        if not path.exists() or path.read_bytes() != content:
            path.touch(mode=0o600)
            path.write_bytes(content)

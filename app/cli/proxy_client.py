"""Ask Berth through the API server's proxy for Services.

The user's own credentials end at the API server. Berth gets a token that is good for nothing else.
"""

import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import quote

from app.cli.client import TIMEOUT_SECONDS, Query, RefusedError, Target, error_in
from app.errors import UserError
from app.kube.client import ApiError, KubeClient, SilenceError
from app.kube.kubeconfig import namespace_of
from app.registration import (
    READER_SUFFIX,
    STATUS_LABELS,
    STATUS_PORT_NAME,
    STATUS_SERVICE,
    TOKEN_AUDIENCE,
    TOKEN_HEADER,
    TOKEN_SECONDS,
)

_BECOME_A_READER = "ask to be added to the chart's status.readers"
_FIREWALL = "see that no firewall keeps the control plane from status.port of Berth's pods"
_OTHER_WAYS = "give --service NAMESPACE/NAME, --url or --snapshot"
_SNAPSHOT_SECONDS = 3600


class _ReaderToken:
    """A short-lived token of the status Service's reader account, renewed at half its life."""

    def __init__(self, client: KubeClient, path: str) -> None:
        self.failure: ApiError | None = None
        """Why there is no token."""
        self._client, self._path = client, path
        self._token, self._renew_at = "", 0.0

    async def headers(self) -> dict[str, str]:
        """Return the token's header, if one can be had. A Berth on loopback needs none."""
        # The steady clock stops while a laptop sleeps, and the token's life does not.
        if time.time() >= self._renew_at:
            spec = {"audiences": [TOKEN_AUDIENCE], "expirationSeconds": TOKEN_SECONDS}
            try:
                reply = await self._client.request("POST", self._path, {"spec": spec})
            except ApiError as error:
                self.failure = error
                return {}
            self._token, self.failure = json.loads(reply)["status"]["token"], None
            self._renew_at = time.time() + TOKEN_SECONDS / 2
        return {TOKEN_HEADER: self._token}

    def discard(self) -> None:
        self._renew_at = 0


class ProxyClient:
    """A `BerthClient` that goes through the API server."""

    def __init__(self, client: KubeClient, service: str, namespace: str) -> None:
        self.namespace = namespace
        self._client, self._service = client, service
        home, _, name = (quote(each, safe="") for each in service.partition("/"))
        self._root = f"/api/v1/namespaces/{home}/services/{name}:{STATUS_PORT_NAME}/proxy"
        account = f"/api/v1/namespaces/{home}/serviceaccounts/{name}{READER_SUFFIX}"
        self._token = _ReaderToken(client, f"{account}/token")

    async def request(self, path: str, query: Query, body: object = None) -> bytes:
        seconds = _SNAPSHOT_SECONDS if path == "/snapshot" else TIMEOUT_SECONDS
        method, headers = "GET" if body is None else "POST", await self._token.headers()
        try:
            return await self._client.request(
                method, self._root + path, body, query, seconds, headers
            )
        except ApiError as error:
            if words := error_in(error.body):
                if error.status == 401:
                    self._token.discard()
                    words = _without_a_token(self._token.failure) or words
                raise RefusedError(error.status, words) from None
            advice = {
                0: _FIREWALL if isinstance(error, SilenceError) else "",
                403: _BECOME_A_READER,
                503: f"is Berth running and ready? If so, {_FIREWALL}",
                504: _FIREWALL,
            }
            words = f"cannot reach Berth through the Service {self._service}: {error}"
            raise UserError("; ".join(filter(None, (words, advice.get(error.status))))) from None


def _without_a_token(failure: ApiError | None) -> str:
    if failure is None:
        return ""
    advice = {403: _BECOME_A_READER, 404: "helm upgrade restores the chart's account"}
    words = f"Berth wants a token, and the API server gave none: {failure}"
    return "; ".join(filter(None, (words, advice.get(failure.status))))


@asynccontextmanager
async def through_the_api_server(where: Target) -> AsyncIterator[ProxyClient]:
    if where.service and not all(where.service.partition("/")):
        raise UserError(
            f"--service is {where.service!r}; give NAMESPACE/NAME, such as berth/{STATUS_SERVICE}"
        )
    async with KubeClient.connect(
        where.kubeconfig, where.context, "--kubeconfig, --url or --snapshot"
    ) as client:
        service = where.service or await _find_service(client)
        yield ProxyClient(client, service, namespace_of(where.kubeconfig, where.context))


async def _find_service(client: KubeClient) -> str:
    """Return `namespace/name` of Berth's status Service.

    A reader may list only the Service of the chart's own name, so that is tried second.
    """
    labels = ",".join(f"{key}={value}" for key, value in STATUS_LABELS.items())
    refusal = None
    for query in ({"labelSelector": labels}, {"fieldSelector": f"metadata.name={STATUS_SERVICE}"}):
        try:
            items = json.loads(await client.request("GET", "/api/v1/services", query=query))[
                "items"
            ]
        except ApiError as error:
            if error.status != 403:
                raise UserError(f"cannot look for Berth: {error}") from None
            refusal = error
            continue
        found = ["{namespace}/{name}".format(**each["metadata"]) for each in items]
        if len(found) > 1:
            raise UserError(
                f"there are several Berths; choose one with --service {' or '.join(found)}"
            )
        if found:
            return found[0]
    if refusal:
        advice = f"{_BECOME_A_READER}, or {_OTHER_WAYS}"
        raise UserError(f"you may not look for Berth's Service ({refusal}); {advice}")
    raise UserError(
        f"the cluster has no Service with the labels {labels};"
        f" install the chart with status.enabled, or {_OTHER_WAYS}"
    )

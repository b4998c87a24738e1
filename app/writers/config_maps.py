"""Reads and writes the ConfigMaps in which Berth keeps its own records."""

import base64
import json
from collections.abc import Mapping
from urllib.parse import quote

from app.dialects.decoding.values import Json, mapping
from app.kube.client import ApiError, KubeClient
from app.writers.patches import Patcher


class RecordMaps:
    """The ConfigMaps of one installation, each named by what follows its scheduler's name."""

    def __init__(self, client: KubeClient, patcher: Patcher, namespace: str, prefix: str) -> None:
        self._client, self._patcher = client, patcher
        self._namespace, self._prefix = namespace, prefix
        self._collection = f"/api/v1/namespaces/{quote(namespace, safe='')}/configmaps"

    def describe(self, name: str) -> str:
        return f"ConfigMap {self._namespace}/{self._prefix}-{name}"

    async def read(self, name: str) -> dict[str, bytes]:
        """Return the entries, of which a missing ConfigMap has none. Raises `ApiError`."""
        try:
            stored = json.loads(await self._client.request("GET", self._path(name)))
        except ApiError as error:
            if error.status != 404:
                raise
            return {}
        binary = {
            key: base64.b64decode(each) for key, each in mapping(stored, "binaryData").items()
        }
        return {key: each.encode() for key, each in mapping(stored, "data").items()} | binary

    async def write(self, kind: str, name: str, entries: Mapping[str, str | bytes | None]) -> bool:
        """Set these entries in one request, and say whether that worked. None removes bytes."""
        body: Json = {"metadata": {"name": f"{self._prefix}-{name}"}, "data": {}, "binaryData": {}}
        for key, each in entries.items():
            if isinstance(each, str):
                body["data"][key] = each
            else:
                body["binaryData"][key] = each and base64.b64encode(each).decode()
        status = await self._patcher.write(kind, "PATCH", self._path(name), body)
        if status == 404:
            body["binaryData"] = {key: each for key, each in body["binaryData"].items() if each}
            status = await self._patcher.write(kind, "POST", self._collection, body, 0)
        return 0 < status < 400

    def _path(self, name: str) -> str:
        return f"{self._collection}/{quote(f'{self._prefix}-{name}', safe='')}"

"""Write and delete objects straight in the lab's etcd, while a scheduler may be watching.

Each object gets a transaction, and so a resource version, of its own. If several shared one, a
watch that the API server ended among them would resume past the rest.
"""

import asyncio
import time
from collections.abc import Iterable

import aiohttp
import httpx
import msgspec

from app.lab.bench.etcd import key_of
from app.lab.control_plane.api_client import Json

_CONCURRENT_WRITES = 16
_QUIET_SECONDS = 0.5
_REQUEST_SECONDS = 600


class Storage:
    def __init__(self, etcd_url: str) -> None:
        self._url = f"{etcd_url}/v3/kv"

    def put(self, items: Iterable[Json]) -> None:
        puts = ({"key": _key(item), "value": msgspec.json.encode(item)} for item in items)
        asyncio.run(self._send_all("put", puts))

    def delete_under(self, folder: str) -> None:
        """Delete every object in a folder of the registry, such as `pods/default`."""
        first, past_last = (f"/registry/{folder}{end}".encode() for end in "/0")
        listed = self._range({"key": first, "range_end": past_last, "keys_only": True})
        keys = ({"key": each["key"]} for each in listed.get("kvs", ()))
        asyncio.run(self._send_all("deleterange", keys))

    def wait_until_quiet(self, most_seconds: float) -> None:
        """Return once nobody has written for a moment, or else after so long."""
        deadline, before = time.monotonic() + most_seconds, ""
        while time.monotonic() < deadline:
            revision = self._range({"key": b"/"})["header"]["revision"]
            if revision == before:
                return
            before = revision
            time.sleep(_QUIET_SECONDS)

    def _range(self, query: Json) -> Json:
        """msgspec writes bytes in base64, as etcd's gateway wants them."""
        with httpx.Client(trust_env=False, verify=False, timeout=_REQUEST_SECONDS) as client:
            response = client.post(f"{self._url}/range", content=msgspec.json.encode(query))
        reply: Json = response.raise_for_status().json()
        return reply

    async def _send_all(self, verb: str, requests: Iterable[Json]) -> None:
        bodies = map(msgspec.json.encode, requests)

        async def send() -> None:
            for body in bodies:
                async with session.post(f"{self._url}/{verb}", data=body) as response:
                    await response.read()

        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await asyncio.gather(*(send() for _ in range(_CONCURRENT_WRITES)))


def _key(item: Json) -> bytes:
    return f"/registry/{key_of(item)}".encode()

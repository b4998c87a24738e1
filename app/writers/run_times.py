"""Keeps the run times that Berth has learnt in a ConfigMap, for the next leader to read."""

import asyncio
import json
import logging
from itertools import count
from typing import Any
from urllib.parse import quote

import msgspec

from app.dialects.decoding.values import text
from app.kube.client import ApiError, KubeClient
from app.runtime.runtime import Runtime
from app.writers.patches import Patcher
from extender.memory.records import SavedRunTimes

log = logging.getLogger(__name__)

_KEY = "v1"
"""Another format would have another key."""
_ROUND_SECONDS, _GAP_SECONDS, _RETRY_SECONDS = 1, 10, 60


class RunTimeStore:
    """Reads the record once this replica leads, and then writes it after each change."""

    def __init__(
        self, runtime: Runtime, client: KubeClient, patcher: Patcher, namespace: str
    ) -> None:
        self._runtime, self._client, self._patcher = runtime, client, patcher
        self._name = f"{runtime.settings.scheduler_names[0]}-run-times"
        self._collection = f"/api/v1/namespaces/{quote(namespace, safe='')}/configmaps"
        self._path = f"{self._collection}/{quote(self._name, safe='')}"

    async def run(self) -> None:
        runtime, scheduler = self._runtime, self._runtime.scheduler
        while not scheduler.synced:
            await runtime.wait_while(lambda: not scheduler.synced)
        # Nothing is written before this has worked, or what is stored would be lost.
        written = await self._read()
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            if (version := scheduler.run_times_version) != written and runtime.is_leading():
                is_stored = await self._write()
                written = version if is_stored else written
                await asyncio.sleep(_GAP_SECONDS if is_stored else _RETRY_SECONDS)

    async def _read(self) -> int:
        """Give the scheduler what is stored, and return the version that needs no write."""
        scheduler = self._runtime.scheduler
        for attempt in count():
            if (stored := await self._get(warn=not attempt)) is not None:
                break
            await asyncio.sleep(min(1 + attempt, _RETRY_SECONDS))
        has_news = scheduler.run_times_version > 0
        try:
            record = text(stored, f"data.{_KEY}") or "{}"
            scheduler.put_run_times(msgspec.json.decode(record, type=SavedRunTimes))
        except msgspec.DecodeError as error:
            log.warning("the stored run times cannot be read", extra={"cause": str(error)})
        return 0 if has_news else scheduler.run_times_version

    async def _get(self, *, warn: bool) -> Any:
        try:
            return json.loads(await self._client.request("GET", self._path))
        except ApiError as error:
            if warn and error.status != 404:
                log.warning("cannot read the stored run times", extra={"cause": str(error)})
            return {} if error.status == 404 else None

    async def _write(self) -> bool:
        record = msgspec.json.encode(self._runtime.scheduler.export_run_times()).decode()
        body = {"metadata": {"name": self._name}, "data": {_KEY: record}}
        status = await self._patcher.write("run_times", "PATCH", self._path, body)
        if status == 404:
            status = await self._patcher.write("run_times", "POST", self._collection, body, 0)
        return 0 < status < 400

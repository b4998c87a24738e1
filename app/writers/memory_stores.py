"""Keeps what a leader has learnt or done in ConfigMaps, for the next one to read."""

import asyncio
import gzip
import logging
import zlib
from abc import ABC, abstractmethod
from itertools import count

import msgspec

from app.kube.client import ApiError
from app.runtime.runtime import Runtime
from app.writers.config_maps import RecordMaps
from extender.memory.records import SavedDecision, SavedRunTimes

log = logging.getLogger(__name__)

_KEY = "v1"
"""Another format would have another key."""
_RETRY_SECONDS = 60
_MAX_EVICTIONS, _MAX_EVICTION_BYTES = 4000, 256 << 10


class MemoryStore(ABC):
    """Reads one record once this replica leads, and then writes it after each change."""

    name: str
    gap_seconds: float
    """The least time between two writes."""

    def __init__(self, runtime: Runtime, maps: RecordMaps) -> None:
        self._runtime, self._scheduler, self._maps = runtime, runtime.scheduler, maps
        self._written: int | None = None
        """The version that needs no write. A write before the read would lose what is stored."""

    async def run(self) -> None:
        runtime = self._runtime
        await runtime.changed.wait_while(lambda: not self._scheduler.synced)
        await self._read()
        while True:
            await runtime.changed.wait_while(lambda: self._version() == self._written)
            is_stored = not runtime.is_leading() or await self.write()
            await asyncio.sleep(self.gap_seconds if is_stored else _RETRY_SECONDS)

    async def write(self) -> bool:
        """Store any change, and say whether all is stored."""
        if self._written not in (None, version := self._version()):
            kind = self.name.replace("-", "_")
            if await self._maps.write(kind, self.name, {_KEY: await self._export()}):
                self._written = version
        return self._written == version

    async def _read(self) -> None:
        for attempt in count():
            try:
                stored = await self._maps.read(self.name)
                break
            except ApiError as error:
                if not attempt:
                    log.warning("cannot read a record", extra={"record": self.name, "cause": error})
            await asyncio.sleep(min(1 + attempt, _RETRY_SECONDS))
        has_news = self._version() > 0
        try:
            if _KEY in stored:
                self._restore(stored[_KEY])
        except (msgspec.DecodeError, OSError, EOFError, zlib.error) as error:
            log.warning("a record is damaged", extra={"record": self.name, "cause": error})
        self._written = 0 if has_news else self._version()

    @abstractmethod
    def _version(self) -> int: ...

    @abstractmethod
    async def _export(self) -> str | bytes: ...

    @abstractmethod
    def _restore(self, stored: bytes) -> None: ...


class RunTimeStore(MemoryStore):
    """The run times of the jobs that lately ended."""

    name, gap_seconds = "run-times", 10

    def _version(self) -> int:
        return self._scheduler.run_times_version

    async def _export(self) -> str:
        return msgspec.json.encode(self._scheduler.export_run_times()).decode()

    def _restore(self, stored: bytes) -> None:
        self._scheduler.put_run_times(msgspec.json.decode(stored, type=SavedRunTimes))


class EvictionStore(MemoryStore):
    """The latest evictions, each with its reason. Events would last only an hour."""

    name, gap_seconds = "evictions", 2

    def _version(self) -> int:
        return self._scheduler.evictions_version

    async def _export(self) -> bytes:
        saved = self._scheduler.export_evictions(_MAX_EVICTIONS)
        while True:
            packed = await asyncio.to_thread(gzip.compress, msgspec.json.encode(saved), 6)
            if len(packed) <= _MAX_EVICTION_BYTES:
                return packed
            saved = saved[len(saved) // 4 + 1 :]

    def _restore(self, stored: bytes) -> None:
        saved = msgspec.json.decode(gzip.decompress(stored), type=list[SavedDecision])
        self._scheduler.put_evictions(saved)

"""Writes a snapshot of whatever Berth serves, piece by piece."""

import asyncio
import logging
import zlib
from collections.abc import AsyncIterator
from importlib.metadata import version
from itertools import count

import msgspec

from app.errors import UserError
from app.forks import CutShortError
from app.runtime.runtime import Runtime
from app.snapshot.format import KIND, VERSION
from app.snapshot.listing import StorageForbiddenError
from app.snapshot.redaction import redacted
from app.snapshot.storage import LISTED_STORAGE
from extender.memory.records import Memory

log = logging.getLogger(__name__)

_OBJECTS_PER_TURN = 25


async def snapshot_of(runtime: Runtime) -> AsyncIterator[bytes]:
    """Yield the file's bytes.

    The file is written at the API server's pace, into a compressed buffer, so that a reader who
    stalls does not keep the lock from others.
    """
    packer, packed = zlib.compressobj(1), list[bytes]()
    grown, unpacker = asyncio.Event(), zlib.decompressobj()

    async def write() -> None:
        try:
            async with runtime.snapshot_lock:
                async for piece in _pieces(runtime):
                    packed.append(packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH))
                    grown.set()
        finally:
            packed.append(b"")
            grown.set()

    writer = runtime.spawn(write())
    try:
        for number in count():
            while number == len(packed):
                await grown.wait()
                grown.clear()
            if not packed[number]:
                return
            yield unpacker.decompress(packed[number])
    finally:
        writer.cancel()


async def _pieces(runtime: Runtime) -> AsyncIterator[bytes]:
    """Yield the JSON, one object a line. A failure is too late for a status, so the file has it."""
    settings = runtime.settings.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    settings.pop("shadow", None)
    allowed = runtime.settings.telemetry.allowed_metrics
    settings["telemetry"] = settings.get("telemetry", {}) | {"allowedMetrics": allowed}
    head = {
        "kind": KIND,
        "version": VERSION,
        "berth": version("berth-scheduler"),
        "settings": settings,
    }
    pieces, separator = [msgspec.json.encode(head)[:-1], b',"items":['], b"\n"
    try:
        async for api, kind, source in runtime.backend.objects():
            item = redacted(api, kind, source, runtime.reader.grouper.workload_kinds)
            pieces.append(separator + msgspec.json.encode(item))
            separator = b",\n"
            if len(pieces) >= _OBJECTS_PER_TURN:
                yield b"".join(pieces)
                pieces.clear()
                await asyncio.sleep(0)
        tail = await _tail(runtime, has_all_storage=True)
    except StorageForbiddenError:
        tail = await _tail(runtime, has_all_storage=False)
    except UserError as error:
        log.warning("a snapshot failed", extra={"cause": str(error)})
        tail = {"error": str(error)}
    yield b"".join([*pieces, b"\n],\n", msgspec.json.encode(tail)[1:], b"\n"])


async def _tail(runtime: Runtime, *, has_all_storage: bool) -> dict[str, object]:
    """Return the file's last field. The memory is read, and encoded, on a copy of the state."""
    try:
        memory = await runtime.questions.run(
            lambda: msgspec.json.encode(_memory(runtime, has_all_storage=has_all_storage))
        )
    except CutShortError as error:
        return {"error": f"the reading of Berth's memory was cut short, as {error}"}
    return {"memory": msgspec.Raw(memory)}


def _memory(runtime: Runtime, *, has_all_storage: bool) -> Memory:
    """Return the scheduler's memory, with what the readers of objects know."""
    memory, catalog = runtime.scheduler.export_memory(runtime.now()), runtime.reader.grouper.catalog
    memory.assumes_agents = runtime.reader.holder_namespace is None
    memory.listed = sorted(map(str, catalog.listed))
    if has_all_storage and runtime.scheduler.is_storage_complete:
        memory.listed += sorted(LISTED_STORAGE)
    memory.unreadable = {str(kind): why for kind, why in catalog.unreadable.items()}
    return memory

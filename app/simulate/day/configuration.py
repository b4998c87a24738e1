"""A configuration of Berth: settings, and Queues."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import StatusObject
from app.dialects.queues import BERTH, KAI, read_queue
from app.errors import UserError
from app.files import read_documents
from app.settings import Settings
from app.settings.loading import normalize_settings_keys, parse_settings
from app.simulate.day.scenario import Scenario
from app.simulate.day.script import STEP_SECONDS
from app.simulate.key_lines import KeyLines
from app.snapshot.format import Snapshot
from extender.model.queue import NamespaceRule, Queue

_Json = dict[str, Any]


class Configuration(NamedTuple):
    settings: Settings
    queues: dict[str, Queue]

    @property
    def lends(self) -> bool:
        return self.settings.colocation.enabled and bool(self.settings.colocation.pools)


def read_configuration(scenario: Scenario, path: Path | None = None) -> Configuration:
    """Return the scenario's configuration, with a file's laid over it.

    The file's settings apply key by key, and its Queues replace the scenario's whole.
    """
    source, queues = "the scenario's settings", {each.name: each.read() for each in scenario.queues}
    setup = Configuration(parse_settings(scenario.settings, source), queues)
    if path:
        source, (changes, objects) = str(path), _read(path)
        settings = parse_settings(_over(scenario.settings, changes), KeyLines(path).place_of)
        setup = Configuration(settings, queues | _queues(source, objects))
    if setup.lends and setup.settings.colocation.max_age_seconds <= STEP_SECONDS:
        cause = f"use is simulated every {STEP_SECONDS} s, so colocation.maxAgeSeconds must be more"
        hint = "" if path else "; a --scenario's settings take the place of a snapshot's"
        raise UserError(f"{source}: {cause}{hint}")
    return setup._replace(queues={name: _opened(each) for name, each in setup.queues.items()})


def compared_configurations(scenario: Scenario, files: Sequence[Path]) -> dict[str, Configuration]:
    """Return two configurations by name: those of two files, or the scenario's and one file's."""
    paths = [None, *files][-2:]
    names = [path.name if path else "as it is" for path in paths]
    if names[0] == names[1]:
        names = [f"{turn} {name}" for turn, name in zip(("first", "second"), names, strict=True)]
    return {
        f"Berth, {name}": read_configuration(scenario, path)
        for name, path in zip(names, paths, strict=True)
    }


def with_saved_settings(scenario: Scenario, snapshot: Snapshot | None) -> Scenario:
    """Give a scenario that has no settings those of the snapshot."""
    if not (snapshot and snapshot.settings) or scenario.settings:
        return scenario
    saved = snapshot.settings.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    return scenario.model_copy(update={"settings": saved})


def _opened(queue: Queue) -> Queue:
    """Make a Queue that admits any namespace admit simulated jobs, which have none."""
    return queue if queue.namespaces == NamespaceRule() else replace(queue, namespaces=None)


def _read(path: Path) -> tuple[_Json, list[_Json]]:
    settings: list[_Json] = []
    documents, objects = read_documents(path), []
    if not documents:
        raise UserError(f"{path} is empty; give settings, Queue manifests, or both")
    for document in documents:
        if not isinstance(document, dict):
            raise UserError(f"{path} should hold a mapping of settings, Queue manifests, or both")
        if isinstance(document.get("items"), list):
            objects += document["items"]
        else:
            (objects if "kind" in document else settings).append(document)
    if len(settings) > 1:
        raise UserError(f"{path} has {len(settings)} mappings of settings; a Queue needs its kind")
    for each in objects:
        if (kind := each.get("kind") if isinstance(each, dict) else each) != "Queue":
            raise UserError(f"{path} holds a {kind}; only settings and Queues are simulated")
    try:
        changes = normalize_settings_keys(settings[0]) if settings else {}
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None
    if changes.keys() & {"queues", "settings"}:
        hint = "put the settings at the top, and each Queue in a document with `kind: Queue`"
        raise UserError(f"{path} has the form of a scenario; {hint}")
    return changes, objects


def _queues(source: str, manifests: Iterable[_Json]) -> dict[str, Queue]:
    queues: dict[str, Queue] = {}
    for number, manifest in enumerate(manifests, start=1):
        api = KAI if manifest.get("apiVersion") == KAI else BERTH
        queue = read_queue(api, *salvage(manifest, StatusObject))
        if not queue.name:
            raise UserError(f"{source}: Queue {number} has no name")
        if queue.error or queue.name in queues:
            raise UserError(f"{source}: Queue {queue.name}: {queue.error or 'it appears twice'}")
        queues[queue.name] = queue
    return queues


def _over(base: _Json, changes: _Json) -> _Json:
    return base | {
        key: _over(base[key], new)
        if isinstance(new, dict) and isinstance(base.get(key), dict)
        else new
        for key, new in changes.items()
    }

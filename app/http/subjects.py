"""Find the pods that somebody means by a name."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from app.dialects.gangs.catalog import Kind
from app.http.wire import BadRequestError
from app.runtime import Runtime
from extender.engine.journal import Deed, Entry
from extender.engine.state import Engine
from extender.model.pod import Phase, Pod

_SHORT = {
    "po": "pod",
    "deploy": "deployment",
    "sts": "statefulset",
    "rs": "replicaset",
    "cj": "cronjob",
    "lws": "leaderworkerset",
    "pg": "podgroup",
    "ksvc": "service",
}
_GANG = ("gang", "gangs")
_NAMES_COMPARED = 2000


class Subject(NamedTuple):
    title: str
    """Empty for a pod that was asked for by its own name."""
    pods: list[Pod]
    """The one to explain is first. There is none if an evicted pod has gone."""
    evictions: list[Entry]
    """Of these pods, and of earlier ones of their names or controllers. The latest is first."""


def find_subject(runtime: Runtime, namespace: str, name: str, kind: str = "") -> Subject:
    """Without a kind, a pod comes first, then a workload, a gang, and last an evicted pod."""
    engine, key = runtime.engine, f"{namespace}/{name}"
    kind = _SHORT.get(kind := kind.lower(), kind)
    may_be_a_pod = kind in ("", "pod", "pods")
    if not (
        may_be_a_pod
        or kind in _GANG
        or any(_is_meant(each, kind) for each in runtime.reader.grouper.kinds)
    ):
        raise BadRequestError(
            f"unknown kind: Berth reads no {kind[:60]}; name one of its pods", 404
        )
    if may_be_a_pod and (pod := engine.roster.named(namespace, name)):
        return Subject("", [pod], _evictions(engine, {key}, {pod.tenure.owner}))
    for title, uids in _groups(runtime, namespace, name, kind):
        if pods := sorted(filter(None, map(engine.roster.pods.get, uids)), key=_urgency):
            keys, owners = {pod.key for pod in pods}, {pod.tenure.owner for pod in pods}
            return Subject(title, pods, _evictions(engine, keys, owners))
    if may_be_a_pod and (gone := _evictions(engine, {key}, set())):
        return Subject("", [], gone)
    what = (
        "a pod, a gang or a workload with pods"
        if not kind
        else "a pod"
        if may_be_a_pod
        else f"pods of a {kind[:40]}"
    )
    hint = _hint(engine, namespace, name)
    raise BadRequestError(f"unknown pod: Berth has not seen {what} named {key}{hint}", 404)


def _groups(
    runtime: Runtime, namespace: str, name: str, kind: str
) -> Iterator[tuple[str, Iterable[str]]]:
    """Owners come before the objects that pods only name."""
    found, rows = runtime.grouping.workloads(namespace, name), runtime.reader.grouper.rows
    for each, uids in sorted(found, key=lambda pair: pair[0] not in rows):
        if _is_meant(each, kind):
            yield f"{each.name} {namespace}/{name}", uids
    for gang in runtime.engine.roster.gangs.values() if not kind or kind in _GANG else ():
        if gang.name == f"{namespace}/{name}" and gang.parent is None:
            yield f"gang {gang.name}", [*gang.pending, *gang.running, *gang.succeeded]


def _is_meant(kind: Kind, said: str) -> bool:
    name, _, group = said.partition(".")
    named = name in ("", kind.name.lower(), f"{kind.name.lower()}s")
    return named and (not group or group.endswith(kind.group))


def _urgency(pod: Pod) -> tuple[object, ...]:
    return bool(pod.node), pod.phase is not Phase.ACTIVE, pod.terminating, pod.rank


def _evictions(engine: Engine, keys: set[str], owners: set[str]) -> list[Entry]:
    done = (
        each for each in reversed(engine.journal.evictions.values()) if each.deed is Deed.EVICTED
    )
    return [each for each in done if each.pod in keys or (each.owner and each.owner in owners)]


def _hint(engine: Engine, namespace: str, name: str) -> str:
    waiting = [each.pod for each in engine.roster.pending.values()][:_NAMES_COMPARED]
    elsewhere = [pod.key for pod in waiting if pod.name == name or pod.name.startswith(f"{name}-")]
    here = {
        own: f"{namespace}/{own}"
        for pod in waiting
        if pod.namespace == namespace
        for own in (pod.name, pod.gang.name.rpartition("/")[2] if pod.gang else pod.name)
        if own != name
    }
    close = elsewhere or [
        here[each] for each in get_close_matches(name[:253], here, n=1, cutoff=0.75)
    ]
    return f"; did you mean {close[0]}?" if close else ""

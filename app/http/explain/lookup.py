"""Find the pods that somebody means by a name."""

from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from app.dialects.decoding.values import dig, is_true
from app.dialects.workloads.catalog import JOB, GroupKind, ObjectRef
from app.http.wire import BadRequestError
from app.runtime.runtime import Runtime
from extender.model.pod import Pod, PodPhase
from extender.model.text import closest_name
from extender.state.journal import Decision, DecisionKind
from extender.state.state import SchedulerState

_SHORT_KINDS = {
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
    evictions: list[Decision]
    """Of these pods, and of earlier ones of their names or controllers. The latest is first."""


async def watch_workload_kinds(runtime: Runtime, namespace: str, name: str, kind: str) -> None:
    """Berth watches only kinds that pods have named, and the workload may have no pod."""
    catalog, kind = runtime.reader.grouper.catalog, _full_kind(kind)
    if runtime.engine.store.named(namespace, name) or any(
        runtime.grouping.workloads(namespace, name)
    ):
        return
    meant = [each for each in runtime.reader.grouper.rows if _matches_kind(each, kind)]
    if unlisted := set(meant if kind else [JOB]) - catalog.listed:
        for each in unlisted:
            catalog.on_unlisted_kind(each)
        await runtime.wait_while(lambda: not unlisted.isdisjoint(catalog.listing))


def find_subject(runtime: Runtime, namespace: str, name: str, kind: str = "") -> Subject:
    """Without a kind, a pod comes first, then a workload, a gang, and last an evicted pod."""
    state, key, kind = runtime.engine, f"{namespace}/{name}", _full_kind(kind)
    may_be_a_pod = kind in ("", "pod", "pods")
    if not (
        may_be_a_pod
        or kind in _GANG
        or any(_matches_kind(each, kind) for each in runtime.reader.grouper.kinds)
    ):
        raise BadRequestError(
            f"unknown kind: Berth reads no {kind[:60]}; name one of its pods", 404
        )
    if may_be_a_pod and (pod := state.store.named(namespace, name)):
        return Subject("", [pod], _evictions(state, {key}, {pod.traits.owner}))
    for title, uids in _groups(runtime, namespace, name, kind):
        if pods := sorted(filter(None, map(state.store.pods.get, uids)), key=_urgency):
            keys, owners = {pod.key for pod in pods}, {pod.traits.owner for pod in pods}
            return Subject(title, pods, _evictions(state, keys, owners))
    if may_be_a_pod and (gone := _evictions(state, {key}, set())):
        return Subject("", [], gone)
    if subject := _without_pods(runtime, namespace, name, kind):
        return subject
    what = (
        "a pod, a gang or a workload with pods"
        if not kind
        else "a pod"
        if may_be_a_pod
        else f"pods of a {kind[:40]}"
    )
    hint = _hint(state, namespace, name)
    raise BadRequestError(f"unknown pod: Berth has not seen {what} named {key}{hint}", 404)


def _groups(
    runtime: Runtime, namespace: str, name: str, kind: str
) -> Iterator[tuple[str, Iterable[str]]]:
    """Owners come before the objects that pods only name."""
    found, rows = runtime.grouping.workloads(namespace, name), runtime.reader.grouper.rows
    for each, uids in sorted(found, key=lambda pair: pair[0] not in rows):
        if _matches_kind(each, kind):
            yield f"{each.name} {namespace}/{name}", uids
    for gang in runtime.engine.store.gangs.values() if not kind or kind in _GANG else ():
        if gang.name == f"{namespace}/{name}" and gang.parent is None:
            yield f"gang {gang.name}", [*gang.pending, *gang.running, *gang.succeeded]


def _without_pods(runtime: Runtime, namespace: str, name: str, kind: str) -> Subject | None:
    """Raises for a workload that exists, unless Berth evicted its pods."""
    state, key, grouper = runtime.engine, f"{namespace}/{name}", runtime.reader.grouper
    kinds = [each for each in grouper.rows if _matches_kind(each, kind)]
    gangs = {key} if not kind or kind in _GANG else set()
    gangs |= {f"{namespace}/{each.name}/{name}" for each in kinds}
    refs = (ObjectRef(each, namespace, name) for each in kinds)
    workload = next(
        filter(None, (grouper.catalog.objects[ref.kind].get(ref) for ref in refs)), None
    )
    title = f"{workload.ref.kind.name if workload else 'gang'} {key}"
    if workload and is_true(dig(workload.body, "spec.suspend")):
        raise BadRequestError(f"no pods: {title} is suspended, so it has no pods yet", 404)
    if gone := _evictions(state, set(), {workload.uid} if workload else set(), gangs):
        return Subject(title, [], gone)
    if workload:
        why = "it has ended, has 0 replicas, or its pods are rejected; see kubectl describe"
        raise BadRequestError(f"no pods: {title} has no pods: {why}", 404)
    return None


def _full_kind(kind: str) -> str:
    return _SHORT_KINDS.get(kind.lower(), kind.lower())


def _matches_kind(kind: GroupKind, said: str) -> bool:
    name, _, group = said.partition(".")
    named = name in ("", kind.name.lower(), f"{kind.name.lower()}s")
    return named and (not group or group.endswith(kind.group))


def _urgency(pod: Pod) -> tuple[object, ...]:
    return bool(pod.node), pod.phase is not PodPhase.ACTIVE, pod.terminating, pod.rank


def _evictions(
    state: SchedulerState, keys: set[str], owners: set[str], gangs: Set[str] = frozenset()
) -> list[Decision]:
    done = (
        each
        for each in reversed(state.journal.evictions.values())
        if each.deed is DecisionKind.EVICTED
    )
    return [
        each
        for each in done
        if each.pod in keys or each.gang in gangs or (each.owner and each.owner in owners)
    ]


def _hint(state: SchedulerState, namespace: str, name: str) -> str:
    waiting = [each.pod for each in state.store.pending.values()][:_NAMES_COMPARED]
    elsewhere = [pod.key for pod in waiting if pod.name == name or pod.name.startswith(f"{name}-")]
    here = {
        own: f"{namespace}/{own}"
        for pod in waiting
        if pod.namespace == namespace
        for own in (pod.name, pod.gang.name.rpartition("/")[2] if pod.gang else pod.name)
        if own != name
    }
    if elsewhere:
        return f"; did you mean {elsewhere[0]}?"
    close = closest_name(name, here)
    return f"; did you mean {here[close]}?" if close else ""

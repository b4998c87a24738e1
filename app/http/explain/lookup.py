"""Find the pods that a user means by a name: those of a pod, a workload or a gang."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from app.dialects.decoding.values import dig, is_true
from app.dialects.workloads.catalog import JOB, ObjectRef
from app.dialects.workloads.kind_names import GANG, POD, full_kind, matches_kind
from app.http.wire import BadRequestError
from app.runtime.runtime import Runtime
from extender.model.pod import Pod, PodPhase
from extender.model.text import did_you_mean
from extender.scheduler import Decision


class Subject(NamedTuple):
    """What a name stands for."""

    title: str | None
    """The kind and name of the workload or gang. None if a pod was named."""
    pods: list[Pod]
    """The one to explain is first. There is none if an evicted pod has gone."""
    evictions: list[Decision]
    """Of these pods, and of earlier ones of their names or controllers. The latest is first."""


def find_subject(runtime: Runtime, namespace: str, name: str, kind: str = "") -> Subject:
    """Return what the name stands for, or raise a 404 with a hint.

    Without a kind, a pod comes first, then a workload, a gang, and last an evicted pod.
    """
    known, lookup = runtime.scheduler.pods, runtime.scheduler.explainer.lookup
    key, kind = f"{namespace}/{name}", full_kind(kind)
    may_be_a_pod = kind in ("", *POD)
    if not (
        may_be_a_pod
        or kind in GANG
        or any(matches_kind(each, kind) for each in runtime.reader.grouper.kinds)
    ):
        raise BadRequestError(
            f"unknown kind: Berth reads no {kind[:60]}; name one of its pods", 404
        )
    if may_be_a_pod and (pod := known.named(namespace, name)):
        return Subject(None, [pod], lookup.evictions(pods={key}, owners={pod.traits.owner}))
    for title, uids in _groups(runtime, namespace, name, kind):
        if pods := sorted(filter(None, map(known.by_uid.get, uids)), key=_waiting_first):
            keys, owners = {pod.key for pod in pods}, {pod.traits.owner for pod in pods}
            return Subject(title, pods, lookup.evictions(pods=keys, owners=owners))
    if may_be_a_pod and (gone := lookup.evictions(pods={key})):
        return Subject(None, [], gone)
    _ask_for_workload_kinds(runtime, kind)
    if subject := _without_pods(runtime, namespace, name, kind):
        return subject
    if not kind:
        what = "a pod, a gang or a workload with pods"
    else:
        what = "a pod" if may_be_a_pod else f"pods of a {kind[:40]}"
    similar = lookup.similar_name(namespace, name)
    hint = did_you_mean(similar)
    raise BadRequestError(f"unknown pod: Berth has not seen {what} named {key}{hint}", 404)


def _groups(
    runtime: Runtime, namespace: str, name: str, kind: str
) -> Iterator[tuple[str, Iterable[str]]]:
    """Yield the title and pod UIDs of each match: owners, other objects that pods name, gangs."""
    found, rows = runtime.grouping.workloads(namespace, name), runtime.reader.grouper.workload_kinds
    for each, uids in sorted(found, key=lambda pair: pair[0] not in rows):
        if matches_kind(each, kind):
            yield f"{each.name} {namespace}/{name}", uids
    if not kind or kind in GANG:
        for members in runtime.scheduler.explainer.lookup.gangs(f"{namespace}/{name}"):
            yield f"gang {namespace}/{name}", members


def _ask_for_workload_kinds(runtime: Runtime, kind: str) -> None:
    """Have the kinds watched that a name may be of, as the workload may have no pod."""
    catalog = runtime.reader.grouper.catalog
    meant = [each for each in runtime.reader.grouper.workload_kinds if matches_kind(each, kind)]
    for each in set(meant if kind else [JOB]) - catalog.listed:
        catalog.on_unlisted_kind(each)


def _without_pods(runtime: Runtime, namespace: str, name: str, kind: str) -> Subject | None:
    """Return a workload or gang whose pods were all evicted. Raises for any other without pods."""
    key, grouper = f"{namespace}/{name}", runtime.reader.grouper
    kinds = [each for each in grouper.workload_kinds if matches_kind(each, kind)]
    gangs = {key} if not kind or kind in GANG else set()
    gangs |= {f"{namespace}/{each.name}/{name}" for each in kinds}
    refs = (ObjectRef(each, namespace, name) for each in kinds)
    workload = next(
        filter(None, (grouper.catalog.objects[ref.kind].get(ref) for ref in refs)), None
    )
    title = f"{workload.ref.kind.name if workload else 'gang'} {key}"
    if workload and is_true(dig(workload.body, "spec.suspend")):
        raise BadRequestError(f"no pods: {title} is suspended, so it has no pods yet", 404)
    owners = {workload.uid} if workload else set()
    if gone := runtime.scheduler.explainer.lookup.evictions(gangs=gangs, owners=owners):
        if not workload and gone[0].workload in gangs:
            title = f"{gone[0].workload.split('/')[1]} {key}"
        return Subject(title, [], gone)
    if workload:
        why = "it has ended, has 0 replicas, or its pods are rejected; see kubectl describe"
        raise BadRequestError(f"no pods: {title} has no pods: {why}", 404)
    return None


def _waiting_first(pod: Pod) -> tuple[object, ...]:
    return bool(pod.node), pod.phase is not PodPhase.ACTIVE, pod.terminating, pod.rank

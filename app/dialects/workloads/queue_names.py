"""Put a pod in the Queue that it names in Kueue's or Volcano's way.

Such a name may have been meant for the other scheduler alone. So it counts only if a Queue of that
name exists, and it changes nothing about the pod but its Queue.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from app.dialects import names
from app.dialects.decoding.interning import intern
from app.dialects.decoding.values import text
from app.dialects.schedulers import volcano
from app.dialects.workloads.catalog import VOLCANO_JOB, NotSeenError, OwnerLookup, Workload
from app.dialects.workloads.pod_facts import PodFacts
from extender.model.pod import Pod
from extender.model.queue import DEFAULT_QUEUE

_ADMITTED_BY_KUEUE = ("kueue.x-k8s.io/podset", "kueue.x-k8s.io/managed")
"""The labels that a running Kueue puts on the pods that it has charged to its own quotas."""
_VOLCANO_ANNOTATIONS = ("scheduling.volcano.sh/queue-name", names.VOLCANO_QUEUE)


def with_named_queue(
    lookup: OwnerLookup, pod: Pod, facts: PodFacts, owners: Sequence[Workload]
) -> Pod:
    """Return the pod in the first such Queue, unless a label or its Binding has given it one."""
    if pod.traits.queue or pod.traits.admission:
        return pod
    for name in map(str.strip, _names(lookup, facts, owners)):
        # Both schedulers fill in `default` for a job that names no queue.
        if name not in ("", DEFAULT_QUEUE) and lookup.has_queue(name):
            return replace(pod, traits=intern(replace(pod.traits, queue=name)), managed=True)
    return pod


def _names(lookup: OwnerLookup, pod: PodFacts, owners: Sequence[Workload]) -> Iterator[str]:
    """Yield the names in the order in which they count, with "" for each that is absent."""
    if pod.label(*_ADMITTED_BY_KUEUE) is None:
        yield from (each.labels.get(names.KUEUE_QUEUE, "") for each in reversed(owners))
        yield pod.labels.get(names.KUEUE_QUEUE, "")
    if group := next(filter(None, map(pod.annotations.get, volcano.GROUP_NAMES)), None):
        # Where the PodGroup decides the gang, its absence is found out there.
        with suppress(NotSeenError):
            yield text(lookup.required(volcano.POD_GROUP, group).body, "spec.queue")
    yield from (text(each.body, "spec.queue") for each in owners if each.ref.kind == VOLCANO_JOB)
    sources: tuple[PodFacts | Workload, ...] = (pod, *owners)
    for source in sources:
        yield from (source.annotations.get(key, "") for key in _VOLCANO_ANNOTATIONS)
        yield source.labels.get(names.VOLCANO_QUEUE, "")

"""The changes to a job's queue, or to its choice of one, that would let it in."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from extender.diagnosis.findings import Change
from extender.diagnosis.suppositions import Supposition
from extender.diagnosis.words import listed
from extender.model.pod import Pod
from extender.model.queue import DEFAULT_QUEUE
from extender.model.resources import GPU
from extender.model.text import closest_name
from extender.queues.limits import excesses_of, in_words, noun_for
from extender.queues.registry import Queues


def with_tenure(pod: Pod, **fields: object) -> Pod:
    return replace(pod, tenure=replace(pod.tenure, **fields))


PREEMPTIBLE = Supposition(
    Change("make_preemptible", 'label it berth.dev/preemptible: "true", so that it may borrow'),
    edit=partial(with_tenure, preemptible=True),
)


def admission(queues: Queues, pods: Sequence[Pod]) -> tuple[Supposition, bool]:
    """For pods that their queue does not take. Also say whether its ceilings are then known."""
    pod = next(each for each in pods if queues.bar(each))
    name, account = pod.tenure.queue or DEFAULT_QUEUE, queues.account_of(pod)
    if trouble := queues.tree.troubles.get(name):
        return Supposition(
            Change("mend_queue", f"mend Queue {name}: {trouble.message}", (name,))
        ), False
    if account and not account.children.members:
        names = tuple(queues.closed_to(pod.namespace, account))
        words = f"add {pod.namespace} to the namespaces of Queue {' and '.join(names)}"
        return Supposition(Change("allow_namespace", words, names, pod.namespace)), True
    others = [each.queue.name for each in account.subtree()] if account else list(queues.by_name)
    leaves = sorted(each for each in others if not queues.bar(with_tenure(pod, queue=each)))
    if chosen := min(leaves, default=None) if account else closest_name(name, leaves):
        change = Change("use_queue", f"label it berth.dev/queue: {chosen}", (chosen,))
        return Supposition(change, edit=partial(with_tenure, queue=chosen)), True
    if account:
        words = f"create a child of Queue {name} that takes it, and name that"
        return Supposition(Change("create_queue", words)), False
    quota = in_words(GPU, sum(each.demand.milli for each in pods if each.is_firm))
    words = f"create Queue {name}" + f" with a quota of {quota} GPUs" * (quota != "0")
    words += f" (those that would take it: {listed(leaves)})" * bool(leaves)
    # A trial would give a name that nobody has a row in the books.
    return Supposition(
        Change("create_queue", words, (name,), quota), edit=partial(with_tenure, queue="")
    ), False


def raises(queues: Queues, pods: Sequence[Pod]) -> Iterator[Change]:
    """A pod that holds no node in a trial is taken to cost the least that it can."""
    for each in excesses_of(queues, pods):
        kind, name = "quota" if each.firm else "limit", each.account.queue.name
        old, new = (in_words(each.resource, n) for n in (each.ceiling, each.taken + each.need))
        words = (
            f"raise the {kind} of Queue {name} for {noun_for(each.resource)} from {old} to {new}"
        )
        yield Change(f"raise_{kind}", words, (name, each.resource), new)

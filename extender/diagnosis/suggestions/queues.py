"""The changes to a job's queue, or to its choice of one, that would let it in."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from extender.diagnosis.messages.words import listed
from extender.diagnosis.result import Change
from extender.diagnosis.suggestions.what_if import WhatIf
from extender.model.pod import Pod
from extender.model.queue import DEFAULT_QUEUE
from extender.model.resources import GPU
from extender.model.text import closest_name
from extender.queues.limits import exceeded_limits, format_quantity, noun_for
from extender.queues.registry import Queues


def _with_traits(pod: Pod, **fields: object) -> Pod:
    return replace(pod, traits=replace(pod.traits, **fields))


PREEMPTIBLE = WhatIf(
    Change("make_preemptible", 'label it berth.dev/preemptible: "true", so that it may borrow'),
    edit=partial(_with_traits, preemptible=True),
)


def queue_fix(queues: Queues, pods: Sequence[Pod]) -> tuple[WhatIf, bool]:
    """For pods that their queue does not take. Also say whether its ceilings are then known."""
    pod = next(each for each in pods if queues.rejection(each))
    name, queue_node = pod.traits.queue or DEFAULT_QUEUE, queues.queue_node_of(pod)
    if not_ready := queues.tree.not_ready.get(name):
        return WhatIf(
            Change("mend_queue", f"mend Queue {name}: {not_ready.message}", (name,))
        ), False
    if queue_node and not queue_node.children.members:
        names = tuple(queues.closed_to(pod.namespace, queue_node))
        words = f"add {pod.namespace} to the namespaces of Queue {' and '.join(names)}"
        return WhatIf(Change("allow_namespace", words, names, pod.namespace)), True
    others = (
        [each.queue.name for each in queue_node.subtree()] if queue_node else list(queues.by_name)
    )
    leaves = sorted(each for each in others if not queues.rejection(_with_traits(pod, queue=each)))
    if chosen := min(leaves, default=None) if queue_node else closest_name(name, leaves):
        change = Change("use_queue", f"label it berth.dev/queue: {chosen}", (chosen,))
        return WhatIf(change, edit=partial(_with_traits, queue=chosen)), True
    if queue_node:
        words = f"create a child of Queue {name} that takes it, and name that"
        return WhatIf(Change("create_queue", words)), False
    quota = format_quantity(GPU, sum(each.shape.milli for each in pods if each.non_preemptible))
    words = f"create Queue {name}" + f" with a quota of {quota} GPUs" * (quota != "0")
    words += f" (those that would take it: {listed(leaves)})" * bool(leaves)
    # A trial would give a name that nobody has a row in the books.
    return WhatIf(
        Change("create_queue", words, (name,), quota), edit=partial(_with_traits, queue="")
    ), False


def limit_raises(queues: Queues, pods: Sequence[Pod]) -> Iterator[Change]:
    """A pod that holds no node in a trial is taken to cost the least that it can."""
    for each in exceeded_limits(queues, pods):
        kind, name = "quota" if each.non_preemptible else "limit", each.queue_node.queue.name
        old, new = (
            format_quantity(each.resource, n) for n in (each.limit, each.allocated + each.need)
        )
        words = (
            f"raise the {kind} of Queue {name} for {noun_for(each.resource)} from {old} to {new}"
        )
        yield Change(f"raise_{kind}", words, (name, each.resource), new)

"""Changes to a job's queue, or to its choice of queue, that would let it in."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from extender.diagnosis.result import Actor, Change
from extender.diagnosis.suggestions.what_if import WhatIf
from extender.model.pod import Pod, with_traits
from extender.model.queue import DEFAULT_QUEUE
from extender.model.resources import GPU
from extender.model.text import closest_name, go_duration, listed
from extender.queues.limits import do_not_disrupt_key_of, exceeded_limits, format_quantity, noun_for
from extender.queues.registry import Queues
from extender.queues.run_time_limits import max_runtime_in, runtime_refusal


def as_preemptible(pods: Sequence[Pod]) -> WhatIf:
    """Return the change that lets these pods borrow. Its `value` is an annotation to remove."""
    key = do_not_disrupt_key_of(pods)
    steps = [f"remove the annotation {key}"] if key else []
    if not key or any(pod.declines_preemption for pod in pods):
        steps.append('label it berth.dev/preemptible: "true"')
    change = Change("make_preemptible", f"{' and '.join(steps)}, so that it may borrow", value=key)
    edit = partial(with_traits, preemptible=True, do_not_disrupt_seconds=0, admission=None)
    return WhatIf(change, edit=edit)


class QueueFix(NamedTuple):
    """The change after which a queue would take some pods that it rejects."""

    what_if: WhatIf
    limits_known: bool
    """False if a queue has yet to be created or mended, so that its limits cannot be checked."""


def queue_fix(queues: Queues, pods: Sequence[Pod]) -> QueueFix:
    """Return the fix for the first pod that its queue rejects. There must be such a pod."""
    pod = next(each for each in pods if queues.rejection(each))
    name, queue_node = pod.traits.queue or DEFAULT_QUEUE, queues.queue_node_of(pod)
    if not_ready := queues.tree.not_ready.get(name):
        words = f"mend Queue {name}: {not_ready.message}"
        change = Change("mend_queue", words, (name,), by=Actor.OPERATOR)
        return QueueFix(WhatIf(change), limits_known=False)
    if queue_node is None:
        return _unknown_queue_fix(queues, name, pod, pods)
    if not queue_node.children.members:
        if not (names := tuple(queues.closed_to(pod.namespace, queue_node))):
            if runtime_refusal(queue_node, pod):
                return _shorter_runtime(max_runtime_in(queue_node))
            return _larger_budget(queues.spent_above(queue_node))
        words = f"add {pod.namespace} to the namespaces of Queue {' and '.join(names)}"
        change = Change("allow_namespace", words, names, pod.namespace, Actor.OPERATOR)
        return QueueFix(WhatIf(change), limits_known=True)
    if leaves := _accepting(queues, pod, (each.queue.name for each in queue_node.subtree())):
        return _use_queue(leaves[0])
    words = f"create a child of Queue {name} for it to name"
    return QueueFix(WhatIf(Change("create_queue", words, by=Actor.OPERATOR)), limits_known=False)


def other_queue(queues: Queues, pods: Sequence[Pod]) -> QueueFix | None:
    """Return the move to a queue that would take all of these pods, if there is one."""
    names = list(queues.by_name)
    for pod in {pod.traits: pod for pod in pods}.values():
        names = _accepting(queues, pod, names)
    return _use_queue(names[0]) if names else None


def _shorter_runtime(seconds: int) -> QueueFix:
    most = go_duration(seconds)
    change = Change("state_less", f"state at most berth.dev/runtime: {most}", value=most)
    edit = partial(with_traits, runtime_seconds=seconds)
    return QueueFix(WhatIf(change, edit=edit), limits_known=True)


def _larger_budget(names: list[str]) -> QueueFix:
    words = f"raise the budget of Queue {' and '.join(names)}"
    change = Change("raise_budget", words, tuple(names), by=Actor.OPERATOR)
    return QueueFix(WhatIf(change), limits_known=True)


def _unknown_queue_fix(queues: Queues, name: str, pod: Pod, pods: Sequence[Pod]) -> QueueFix:
    leaves = _accepting(queues, pod, list(queues.by_name))
    if meant := closest_name(name, leaves):
        return _use_queue(meant)
    quota = format_quantity(GPU, sum(each.shape.milli for each in pods if each.non_preemptible))
    words = f"create Queue {name}"
    if quota != "0":
        words += f" with a quota of {quota} GPUs"
    if leaves:
        words += f" (those that would take it: {listed(leaves)})"
    change = Change("create_queue", words, (name,), quota, Actor.OPERATOR)
    # Without the edit, a trial would give the unknown name a lasting row in the queues' usage.
    return QueueFix(WhatIf(change, edit=partial(with_traits, queue="")), limits_known=False)


def _accepting(queues: Queues, pod: Pod, names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not queues.rejection(with_traits(pod, queue=name)))


def _use_queue(name: str) -> QueueFix:
    change = Change("use_queue", f"label it berth.dev/queue: {name}", (name,))
    return QueueFix(WhatIf(change, edit=partial(with_traits, queue=name)), limits_known=True)


def limit_raises(queues: Queues, pods: Sequence[Pod]) -> Iterator[Change]:
    """Yield a raise of each quota or limit that the pods exceed.

    A pod that holds no node in the current trial is charged the least that it could cost.
    """
    for each in exceeded_limits(queues, pods):
        kind, name = "quota" if each.non_preemptible else "limit", each.queue_node.queue.name
        old, new = (
            format_quantity(each.resource, n) for n in (each.limit, each.allocated + each.need)
        )
        field = kind
        if each.user is not None:
            kind, field = "user_limit", "limitPerUser"
        noun = noun_for(each.resource)
        words = f"raise the {field} of Queue {name} for {noun} from {old} to {new}"
        yield Change(f"raise_{kind}", words, (name, each.resource), new, Actor.OPERATOR)

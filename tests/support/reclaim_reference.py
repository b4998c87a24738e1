"""Whether reclaim and moves could make room for a job, by brute force on plain numbers.

It follows docs/guides/evictions.md, and shares no code with Berth.
"""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple


class Tree(NamedTuple):
    parents: dict[str, str]
    quotas: dict[str, int]

    def path(self, queue):
        return [queue, *self.path(self.parents[queue])] if queue else []

    def children(self, parent):
        return [each for each, above in self.parents.items() if above == parent]

    def usage(self, pods):
        used = Counter()
        for pod in pods:
            used.update(dict.fromkeys(self.path(pod.queue), pod.gpus))
        return used

    def is_covered(self, path, used):
        """Say whether the first queue is within quota, and so are those above but for borrowers."""
        counted = used[path[0]]
        for child, parent in pairwise(path):
            if counted > self.quotas[child]:
                return False
            others = (each for each in self.children(parent) if each != child)
            counted += sum(min(used[each], self.quotas[each]) for each in others)
        return counted <= self.quotas[path[-1]]


class Member(NamedTuple):
    """A pod. Those of one job share its `minimum`."""

    name: str
    job: str
    queue: str
    gpus: int
    minimum: int = 1
    node: str = ""
    movable: bool = False
    preemptible: bool = True


def is_guaranteed(tree, running, waiting):
    return tree.is_covered(tree.path(waiting[0].queue), tree.usage([*running, *waiting]))


def could_start(tree, sizes, running, waiting, *, with_moves=True):
    """Try every order of reclaims, and after each every placement of the pods that may move."""
    seen, states = set(), [frozenset(running)]
    while states:
        left = states.pop()
        moving = [pod for pod in left if with_moves and _may_move(pod, left, waiting)]
        free = Counter(sizes)
        for pod in left.difference(moving):
            free[pod.node] -= pod.gpus
        if _packs(sorted(pod.gpus for pod in (*waiting, *moving)), sorted(free.values())):
            return True
        for pod in left:
            if _may_reclaim(tree, pod, left, waiting[0].queue):
                job = {each for each in left if each.job == pod.job}
                after = left - ({pod} if len(job) > pod.minimum else job)
                if after not in seen:
                    seen.add(after)
                    states.append(after)
    return False


def _may_reclaim(tree, pod, running, claimant):
    own, used = tree.path(claimant), tree.usage(running)
    path = [each for each in tree.path(pod.queue) if each not in own]
    is_protected = any(tree.is_covered(path[at:], used) for at in range(len(path)))
    return pod.preemptible and bool(path) and not is_protected


def _may_move(pod, running, waiting):
    need, job = sum(each.gpus for each in waiting), [e.gpus for e in running if e.job == pod.job]
    return pod.movable and pod.preemptible and max(job) < need and sum(job) <= need


def _packs(pods, free):
    if not pods:
        return True
    *rest, largest = pods
    places = (at for at, room in enumerate(free) if room >= largest and room not in free[:at])
    return any(_packs(rest, [*free[:at], free[at] - largest, *free[at + 1 :]]) for at in places)

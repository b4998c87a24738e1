"""Slow and plain versions of the link kernels, on tuples of GPU numbers."""

from itertools import combinations

from extender.model.gpu_links import LinkClass

PADDING = 99


def worth(scores, gpus):
    return sum(scores[a][b] for a, b in combinations(gpus, 2) if PADDING not in (a, b))


def partitions(gpus, size):
    """Every split into sets of `size`, in the plugin's order. Padding stays in one set."""
    if not gpus:
        yield []
        return
    for rest in dict.fromkeys(combinations(gpus[1:], size - 1)):
        first = (gpus[0], *rest)
        if first.count(PADDING) in (0, gpus.count(PADDING)):
            for others in partitions([gpu for gpu in gpus if gpu not in first], size):
                yield [first, *others]


def exact_choice(scores, free, size):
    padded = [*free, *[PADDING] * (-len(free) % size)]
    best = max(partitions(padded, size), key=lambda sets: sum(worth(scores, s) for s in sets))
    return max((s for s in best if PADDING not in s), key=lambda s: worth(scores, s))


def greedy_choice(scores, free, size):
    def grown(seed):
        chosen = [seed]
        while len(chosen) < size:
            others = [gpu for gpu in free if gpu not in chosen]
            chosen.append(max(others, key=lambda gpu: worth(scores, [*chosen, gpu])))
        return chosen

    return max(map(grown, free), key=lambda s: worth(scores, s))


def plugin_choice(scores, free, steps, exact_up_to):
    if sum(steps) > len(free):
        return ()
    chosen = []
    for size in steps:
        left = [gpu for gpu in free if gpu not in chosen]
        chosen += (exact_choice if len(left) <= exact_up_to else greedy_choice)(scores, left, size)
    return tuple(sorted(chosen))


def linked_groups(scores, gpus):
    groups = []
    for gpu in gpus:
        near = [group for group in groups if any(scores[gpu][other] >= 100 for other in group)]
        groups = [group for group in groups if group not in near] + [{gpu}.union(*near)]
    return groups


def link_quality(scores, gpus):
    pairs = [scores[a][b] for a, b in combinations(gpus, 2)]
    if not pairs:
        return 0, 0
    if min(pairs) >= 100:
        link_class = LinkClass.ALL_TO_ALL
    elif len(linked_groups(scores, gpus)) == 1:
        link_class = LinkClass.CONNECTED
    elif max(pairs) >= 100:
        link_class = LinkClass.PARTLY_LINKED
    else:
        link_class = LinkClass.ONE_SOCKET if min(pairs) >= 20 else LinkClass.CROSS_SOCKET
    return link_class, sum(pairs) // len(pairs)


def linked_touched(scores, free, gpus):
    return sum(len(g) for g in linked_groups(scores, free) if len(g) > 1 and g & set(gpus))

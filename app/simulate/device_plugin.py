"""NVIDIA's best-effort allocation, for the simulated kubelets.

It shares no code with Berth's prediction, so that a test of one against the other means something.
"""

from collections.abc import Sequence
from functools import cache
from itertools import combinations

from extender.model.gpu_links import GpuLinks

_Gpus = tuple[int, ...]


def preferred_allocation(topology: GpuLinks | None, free: Sequence[int], count: int) -> _Gpus:
    """Split the free GPUs into sets with the highest total score, and return the best full set.

    Ties go to what comes first. A real kubelet lists free devices in no fixed order; here they
    are in order of index.
    """
    if topology is None or count in (1, len(free)):
        return tuple(free[:count])
    scores = topology.pair_scores

    @cache
    def worth(gpus: _Gpus) -> int:
        return sum(scores[one][other] for one, other in combinations(gpus, 2))

    @cache
    def best_split(gpus: _Gpus) -> tuple[int, tuple[_Gpus, ...]]:
        if not gpus:
            return 0, ()
        sizes = {size for size in (count, len(gpus) % count) if 0 < size <= len(gpus)}
        firsts = [(gpus[0], *rest) for size in sizes for rest in combinations(gpus[1:], size - 1)]
        splits = []
        # The plugin pads the set of leftovers at its end, so it comes after longer sets like it.
        for first in sorted(firsts, key=lambda first: (*first, len(scores))):
            total, others = best_split(tuple(gpu for gpu in gpus if gpu not in first))
            splits.append((worth(first) + total, (first, *others)))
        return max(splits, key=lambda split: split[0])

    return max((gpus for gpus in best_split(tuple(free))[1] if len(gpus) == count), key=worth)

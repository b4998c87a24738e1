"""One run: shuffle, bring the demand to a load, and place the pods one by one, for good."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from app.errors import UserError
from app.simulate.pack.trace import WHOLE, TraceNode, TracePod, TraceRequest

_MAX_PODS = 2_000_000

NodeAndGpus = tuple[int, tuple[int, ...]]
"""A node's position, and its GPUs."""


class Packer(Protocol):
    """A policy that places pods one by one."""

    def place(self, ask: TraceRequest) -> NodeAndGpus | None:
        """Take the room for a pod if any node has it. Ties go to the earliest node."""


class PackingRun(NamedTuple):
    """The nodes and pods of one run, where each pod went, and how long that took."""

    machines: list[TraceNode]
    tasks: list[TracePod]
    spots: list[NodeAndGpus | None]
    """For each task, in the order of their arrival."""
    seconds: float

    def allocated(self, load: float) -> float:
        """Return the mean percentage of the GPUs that is taken while demand rounds to a load."""
        milli, capacity = np.array([each.ask.milli for each in self.tasks]), _milli(self.machines)
        arrived = np.rint(milli.cumsum() * 100 / capacity)
        taken = (milli * [spot is not None for spot in self.spots]).cumsum() * 100 / capacity
        # In a small cluster, one pod may step over the load.
        nearest = arrived[arrived <= round(load * 100)].max(initial=-1)
        return float(taken[arrived == nearest].mean()) if nearest >= 0 else 0.0


def draw(
    machines: Sequence[TraceNode], tasks: Sequence[TracePod], load: float, seed: int
) -> tuple[list[TraceNode], list[TracePod]]:
    wanted, total = load * _milli(machines), sum(each.ask.milli for each in tasks)
    if not (wanted and total):
        raise UserError(f"no {'pod asks for' if wanted else 'node has'} a GPU")
    if len(tasks) * wanted / total > _MAX_PODS:
        raise UserError(f"that load would take more than {_MAX_PODS:,} of these pods")
    rng = np.random.default_rng(seed)
    drawn = [tasks[at] for at in rng.permutation(len(tasks))]
    if total < wanted:
        while total + (task := tasks[int(rng.integers(len(tasks)))]).ask.milli <= wanted:
            drawn.append(task)
            total += task.ask.milli
    while total > wanted:
        # They are shuffled, so the last is a random one.
        total -= drawn.pop().ask.milli
    return [machines[at] for at in rng.permutation(len(machines))], drawn


def run(
    packer_for: Callable[[list[TraceNode]], Packer],
    machines: list[TraceNode],
    tasks: list[TracePod],
    advance: Callable[[], object] = lambda: None,
) -> PackingRun:
    began = time.perf_counter()
    packer, spots = packer_for(machines), []
    for task in tasks:
        spots.append(packer.place(task.ask))
        advance()
    return PackingRun(machines, tasks, spots, time.perf_counter() - began)


def _milli(machines: Sequence[TraceNode]) -> int:
    return sum(each.gpus for each in machines) * WHOLE

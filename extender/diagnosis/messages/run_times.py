"""Notes on a job's run time: whether it has overrun, or what would let it backfill."""

from collections.abc import Iterator, Sequence

from extender.diagnosis.messages.words import duration_words
from extender.engine.backfill import enforced_seconds, reservations_to_backfill
from extender.model.pod import Pod, with_traits
from extender.model.text import clock_words, go_duration, listed
from extender.placement.node_affinity import mismatch
from extender.state.state import SchedulerState


def overrun_notes(state: SchedulerState, pod: Pod, now: float) -> Iterator[str]:
    if not (pod.traits.runtime_seconds and pod.since):
        return
    stated, at = go_duration(pod.traits.runtime_seconds), clock_words(pod.overruns_at)
    verb = "passed" if pod.overruns_at <= state.unix_time(now) else "will pass"
    risk = "" if pod.wants_protection else "; past that, it may be evicted for a job that waits"
    yield f"it {verb} its stated run time of {stated} at {at}{risk}"


def backfill_notes(
    state: SchedulerState, key: str, pods: Sequence[Pod], now: float
) -> Iterator[str]:
    """Name the longest gap that the job could use if it ended in time."""
    starving, nodes, pod = state.reservations.starving, state.index.nodes, pods[0]
    skipped = {key, *reservations_to_backfill(state, pods, now)}
    gaps = [
        (each.expected_at - state.unix_time(now), other, sorted(names))
        for other, each in starving.items()
        if other not in skipped
        if (held := {one.node for one in each.placeholders} & nodes.keys())
        if (names := [name for name in held if not mismatch(pod.shape.constraints, nodes[name])])
    ]
    if not gaps or (gap := max(gaps))[0] < 1:
        return
    seconds, other, names = gap
    brief = with_traits(pod, runtime_seconds=1)
    is_enforced = enforced_seconds(state, brief) == 1 and other in reservations_to_backfill(
        state, [brief], now
    )
    means = "a berth.dev/runtime" if is_enforced else "an activeDeadlineSeconds"
    room = f"what is idle on {listed(names)} is reserved for another job"
    yield f"{room}; with {means} of under {duration_words(seconds)}, this one could backfill it"

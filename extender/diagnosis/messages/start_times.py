"""Say when a job is expected to start."""

import math

from extender.diagnosis.messages.words import duration_words
from extender.model.start_estimate import Basis, StartEstimate
from extender.model.text import clock_words, listed

_BASIS_WORDS = {
    Basis.STATED: "stated run times",
    Basis.LEARNT: "the run times of jobs that have ended",
    Basis.ARRIVALS: "the jobs that lately came",
    Basis.WAITS: "recent waits",
}


def basis_words(estimate: StartEstimate) -> list[str]:
    if not estimate.is_known:
        return []
    found = [words for basis, words in _BASIS_WORDS.items() if basis in estimate.basis]
    return found or ["timers that are known"]


def start_words(estimate: StartEstimate, unix_time: float | None = None) -> str:
    """Word an estimate from a given time on. Without one, name times of day, as an Event must."""
    if not estimate.is_known:
        why = "no run time is known of the jobs in its way"
        if estimate.looked_until:
            ahead = duration_words(estimate.looked_until - estimate.made_at)
            why = f"it did not start in the {ahead} that Berth looked ahead"
        return f"Berth cannot tell when it will start, as {why}"

    def when(moment: float) -> str:
        return clock_words(moment) if unix_time is None else duration_words(moment - unix_time)

    earliest, middle, latest = estimate.earliest, estimate.middle, estimate.latest
    at, from_now = ("at", "") if unix_time is None else ("in", " from now")
    if math.isinf(latest):
        span = f"not before {when(earliest)}{from_now}, and perhaps much later"
    else:
        span = f"between {when(earliest)} and {when(latest)}{from_now}"
    basis = listed(basis_words(estimate))
    return f"expected to start {at} about {when(middle)} ({span}), going by {basis}"

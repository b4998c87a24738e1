"""The run times that Berth has learnt, to and from the form in which they are stored."""

from extender.engine.run_times import review_guesses
from extender.memory.records import SavedJobClass, SavedRunTimes
from extender.state.run_times import JobClass, RunTimeRecord
from extender.state.state import SchedulerState


def export_run_times(state: SchedulerState) -> SavedRunTimes:
    recent, classes, percents = state.run_times.record()
    return SavedRunTimes(recent, [SavedJobClass(*key, own) for key, own in classes], percents)


def restore_run_times(state: SchedulerState, saved: SavedRunTimes) -> None:
    classes = [(JobClass(e.namespace, e.word, e.milli), e.seconds) for e in saved.classes]
    state.run_times.restore(RunTimeRecord(saved.seconds, classes, saved.percents))
    review_guesses(state)

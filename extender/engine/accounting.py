"""Enter each pod's run in the meter, count as time passes, and hold Queues to their budgets.

Every replica enters runs. Only the leader counts, a little behind the clock, so that a pod's own
times have reached it by then.
"""

from functools import partial

from msgspec.structs import replace

from extender.accounting.ledger import Ledger, OpenRecord
from extender.accounting.meter import Run
from extender.accounting.periods import DAY_SECONDS, day_of, period_around
from extender.accounting.records import Account
from extender.index.allocations import Allocation, AllocationState
from extender.model.pod import Pod, PodPhase
from extender.model.queue import DEFAULT_QUEUE, GpuBudget
from extender.model.resources import GPU
from extender.queues.budgets import BudgetUse
from extender.state.journal import DecisionKind
from extender.state.state import SchedulerState

LAG_SECONDS = 5
_STEP_SECONDS = 5
_MAX_UNCOUNTED_CHANGES, _KEPT_SECONDS = 100_000, 600
"""A standby that reads no record of a leader's keeps only so many, and then only the latest."""


def watch_pods(state: SchedulerState, now: float) -> None:
    """Enter the runs of the pods that were listed, now that their nodes are known too."""
    if not state.accounting.watched_since:
        state.accounting.watched_since = state.unix_time(now)
        for pod in state.store.pods.values():
            note_run(state, pod, now)


def set_watching(state: SchedulerState, now: float, *, is_live: bool) -> None:
    """Follow whether the watch of pods is live. A pause longer than the lag becomes a gap."""
    accounting, unix_time = state.accounting, state.unix_time(now)
    if not is_live and accounting.watched_since:
        accounting.unwatched_since = accounting.unwatched_since or unix_time
    elif is_live and accounting.unwatched_since:
        if unix_time > accounting.unwatched_since + LAG_SECONDS:
            accounting.ledger.add_gap(accounting.unwatched_since, unix_time)
        accounting.unwatched_since = 0


def note_run(state: SchedulerState, pod: Pod, now: float, *, is_gone: bool = False) -> None:
    """Enter a bound pod's run as it now stands. Call this once the index has the change."""
    accounting = state.accounting
    if not (pod.node and pod.shape.has_gpus and accounting.watched_since and accounting.is_on):
        return
    meter = accounting.ledger.meter
    old = meter.runs.get(pod.uid)
    if run := _run_of(state, pod, old, now):
        allocation = state.index.allocations.get(pod.uid)
        if old and old.end:
            run = replace(run, end=old.end, is_evicted=old.is_evicted)
        elif is_gone or allocation is None or allocation.abandoned:
            end = pod.finished or accounting.unwatched_since or state.unix_time(now)
            run = replace(run, end=max(end, run.start), is_evicted=was_evicted(state, pod))
            accounting.last_end = max(run.end, accounting.last_end)
        meter.put(pod.uid, run)
    if is_gone:
        meter.runs.pop(pod.uid, None)


def was_evicted(state: SchedulerState, pod: Pod) -> bool:
    decision = state.journal.evictions.get(pod.uid)
    is_marked = pod.disrupted or (decision is not None and decision.deed is DecisionKind.EVICTED)
    return is_marked and (pod.phase is not PodPhase.SUCCEEDED or pod.terminating)


def restore_usage(state: SchedulerState, record: OpenRecord, now: float) -> None:
    """Go on from what is stored. If this replica has counted without it, that is done again."""
    accounting = state.accounting
    ledger = Ledger() if accounting.is_counting else accounting.ledger
    ledger.restore(record)
    if accounting.is_counting:
        accounting.ledger, accounting.is_counting, accounting.watched_since = ledger, False, 0
        watch_pods(state, now)


def review_accounting(state: SchedulerState, now: float, *, force: bool = False) -> None:
    accounting, unix_time = state.accounting, state.unix_time(now)
    if state.from_snapshot or not accounting.watched_since:
        return
    if not accounting.review.restart_if_due(now, force=force):
        return
    ledger, until = accounting.ledger, (accounting.unwatched_since or unix_time) - LAG_SECONDS
    if not state.synced:
        if ledger.meter.uncounted_changes > _MAX_UNCOUNTED_CHANGES:
            ledger.meter.skip_to(unix_time - _KEPT_SECONDS)
    elif not accounting.is_counting:
        accounting.is_counting = True
        ledger.begin(unix_time, accounting.watched_since)
        # The last leader's metrics may have had this part already.
        ledger.count(until, partial(_quota_of, state))
    elif until >= ledger.counted_until + _STEP_SECONDS:
        count_until(state, until)
    _review_budgets(state, unix_time)


def count_until(state: SchedulerState, unix_time: float) -> None:
    accounting = state.accounting
    until = accounting.unwatched_since or unix_time
    for account, time in accounting.ledger.count(until, partial(_quota_of, state)).items():
        queue = account.queue if account.queue in state.queues.by_name else ""
        accounting.since_start.add({Account(queue, "", "", account.model): time})


def count_snapshot(state: SchedulerState, now: float) -> None:
    """Count what a saved cluster's pods show. Its ended pods are mostly gone, so all is a gap."""
    watch_pods(state, now)
    ledger, unix_time = state.accounting.ledger, state.unix_time(now)
    first = min((run.start for run in ledger.meter.runs.values()), default=unix_time)
    ledger.begin(max(first, unix_time - 366 * DAY_SECONDS), unix_time)
    state.accounting.is_counting = True


def _run_of(state: SchedulerState, pod: Pod, old: Run | None, now: float) -> Run | None:
    """Return the pod's run, without its end, or None if no Queue could be charged for it."""
    is_charged = state.queues.usage.is_charged(Allocation(pod, pod.node, AllocationState.BOUND, 0))
    if pod.is_holder_pod or not is_charged:
        return old
    if old is None and pod.phase is not PodPhase.ACTIVE and not pod.finished:
        return None
    if node := state.index.nodes.get(pod.node):
        model, milli = node.kind.model, pod.shape.milli_on(node.kind)
    else:
        model, milli = (old.account.model, old.milli) if old else ("", pod.shape.milli)
    queue = pod.traits.queue or (DEFAULT_QUEUE if DEFAULT_QUEUE in state.queues.by_name else "")
    account = state.accounting.shared(Account(queue, pod.namespace, pod.traits.user, model))
    # `since` is rounded up.
    start = pod.since - 1 if pod.since else old.start if old else state.unix_time(now)
    return Run(account, milli, start)


def _quota_of(state: SchedulerState, name: str) -> int:
    queue = state.queues.by_name.get(name)
    return queue.quota.get(GPU, 0) if queue else 0


def budget_use(budget: GpuBudget, gpu_hours: float, unix_time: float) -> BudgetUse:
    renews_at = period_around(day_of(unix_time), budget.period).stop * DAY_SECONDS
    return BudgetUse(budget, gpu_hours, renews_at)


def _review_budgets(state: SchedulerState, unix_time: float) -> None:
    queues, ledger, uses = state.queues, state.accounting.ledger, {}
    budgeted = queues.tree.budgeted
    uncounted = ledger.meter.measure(unix_time, lambda _: 0) if budgeted and ledger.since else {}
    by_first_day: dict[int, dict[str, float]] = {}
    for queue_node in budgeted:
        if budget := queue_node.queue.budget:
            days = period_around(day_of(unix_time), budget.period)
            if days.start not in by_first_day:
                by_first_day[days.start] = ledger.by_queue(days.start, uncounted)
            seconds = by_first_day[days.start]
            used = sum(seconds.get(each.queue.name, 0) for each in queue_node.subtree())
            use = budget_use(budget, used / 3600, unix_time)
            uses[queue_node.queue.name] = use._replace(is_known=not state.accounting.awaits_records)
    queues.set_budget_uses(uses)

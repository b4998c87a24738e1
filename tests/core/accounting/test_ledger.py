"""The meter and the ledger, against a sum that goes second by second."""

import random
from collections import Counter, defaultdict
from datetime import date
from itertools import pairwise

import pytest

from extender.accounting.ledger import Ledger
from extender.accounting.meter import Run
from extender.accounting.periods import DAY_SECONDS, period_around
from extender.accounting.records import (
    MAX_DAY_BYTES,
    OTHERS,
    Account,
    DayUsage,
    GpuTime,
    pack_day,
    unpack_day,
)
from extender.model.queue import BudgetPeriod

DAY = (date(2027, 1, 1) - date(1970, 1, 1)).days
MIDNIGHT = DAY * DAY_SECONDS
ANN = Account("q", "lab", "ann", "A100")
QUOTAS = {"q": 2000, "r": 0}


def begun(at):
    ledger = Ledger()
    ledger.begin(at, at)
    return ledger


def random_runs(chance, first):
    starts = (first + chance.randrange(200) for _ in range(12))
    return [
        Run(
            Account(chance.choice("qr"), "lab", chance.choice(["ann", "bo"]), "A100"),
            chance.choice([250, 1000, 4000]),
            start,
            start + chance.randrange(1, 90),
            chance.random() < 0.3,
        )
        for start in starts
    ]


def second_by_second(runs, first):
    found = defaultdict(Counter)
    for second in range(first, first + 300):
        now = [run for run in runs if run.start <= second < run.end]
        for run in now:
            queue = run.account.queue
            used = sum(each.milli for each in now if each.account.queue == queue)
            borrowed = max(used - QUOTAS[queue], 0) / used
            figures = found[second // DAY_SECONDS, run.account]
            figures.update(total=run.milli / 1000, borrowed=borrowed * run.milli / 1000)
    for run in (each for each in runs if each.is_evicted):
        lost = (run.end - run.start) * run.milli / 1000
        found[run.end // DAY_SECONDS, run.account].update(lost=lost)
    return {(*key, name): n for key, each in found.items() for name, n in each.items() if n}


def figures_of(ledger):
    return {
        (day, account, name): getattr(time, name)
        for day, usage in ledger.days(range(DAY - 1, DAY + 1))
        for account, time in usage.accounts.items()
        for name in ("total", "borrowed", "lost")
        if getattr(time, name)
    }


@pytest.mark.parametrize("seed", range(25))
def test_each_moment_counts_once_whenever_leaders_count_store_and_fail(seed):
    chance, first = random.Random(seed), MIDNIGHT - 150
    runs = random_runs(chance, first)
    leader, *standbys = begun(first), Ledger(), Ledger(), Ledger()
    record, days = leader.record(), {}
    moments = [first, *sorted(chance.sample(range(first + 1, first + 300), 12)), first + 300]

    for before, now in pairwise(moments):
        for number, run in enumerate(runs):
            for replica in (leader, *standbys) if run.start < now and run.end >= before else ():
                seen = run if run.end < now else Run(run.account, run.milli, run.start)
                replica.meter.put(str(number), seen)
        leader.count(now, QUOTAS.get)
        # The months are written first, and a leader may fail between the two writes.
        days |= leader.closed
        if chance.random() < 0.5:
            record = leader.record()
            for standby in standbys[1:]:
                standby.restore(record)
        if standbys and chance.random() < 0.25:
            leader = standbys.pop()
            leader.restore(record)
            for day, packed in days.items():
                leader.restore_day(day, packed)
            leader.begin(now, first)
            leader.count(now, QUOTAS.get)

    assert figures_of(leader) == pytest.approx(second_by_second(runs, first), abs=0.03)
    assert not any(usage.gaps for _, usage in leader.days(range(DAY - 1, DAY + 1)))


def test_a_time_that_nobody_watched_is_a_gap_in_which_the_pods_that_are_left_still_count():
    first = begun(MIDNIGHT - 100)
    first.count(MIDNIGHT - 60, QUOTAS.get)
    later = Ledger()
    later.meter.put("left", Run(ANN, 1000, MIDNIGHT - 30))

    later.restore(first.record())
    later.begin(MIDNIGHT + 50, watched_since=MIDNIGHT + 40)
    later.count(MIDNIGHT + 50, QUOTAS.get)

    days = [(each.gaps, each.accounts[ANN].total) for _, each in later.days(range(DAY + 1))]
    assert days == [([(MIDNIGHT - 60, MIDNIGHT)], 30), ([(MIDNIGHT, MIDNIGHT + 40)], 50)]


def test_an_evicted_pod_that_is_still_there_after_a_restart_is_not_lost_again():
    first, later = begun(MIDNIGHT), Ledger()
    evicted = Run(ANN, 1000, MIDNIGHT, MIDNIGHT + 10, is_evicted=True)
    first.meter.put("evicted", evicted)
    first.count(MIDNIGHT + 20, QUOTAS.get)

    later.restore(first.record())
    later.meter.put("evicted", evicted)
    later.count(MIDNIGHT + 30, QUOTAS.get)

    assert figures_of(later) == {(DAY, ANN, "total"): 10, (DAY, ANN, "lost"): 10}


def test_thirteen_whole_months_are_kept_beside_the_current_one():
    ledger = begun(MIDNIGHT - 500 * DAY_SECONDS)
    ledger.meter.put("long", Run(ANN, 1000, 0))

    ledger.count(MIDNIGHT + 10, QUOTAS.get)

    days = dict(ledger.days(range(DAY + 1)))
    assert list(days) == list(range(DAY - (date(2027, 1, 1) - date(2025, 12, 1)).days, DAY + 1))
    assert days[DAY - 1].accounts[ANN].total == DAY_SECONDS


def test_a_day_with_too_many_accounts_keeps_its_totals_and_its_largest_users():
    chance = random.Random(0)
    accounts = {
        Account(f"q{n % 7}", f"ns{n % 50}", chance.randbytes(12).hex(), "A100"): GpuTime(n + 1, 1)
        for n in range(5000)
    }

    packed = pack_day(DayUsage(accounts))

    kept = unpack_day(packed).accounts
    assert len(packed) <= MAX_DAY_BYTES
    assert list(accounts)[-1] in kept
    assert any(each.user == OTHERS for each in kept)
    for namespace in ("ns0", "ns49"):
        before, after = (
            sum(time.total for account, time in each.items() if account.namespace == namespace)
            for each in (accounts, kept)
        )
        assert before == after


@pytest.mark.parametrize(
    ("period", "first", "last"),
    [
        ("day", "2028-02-29", "2028-02-29"),
        ("week", "2028-02-28", "2028-03-05"),
        ("month", "2028-02-01", "2028-02-29"),
        ("quarter", "2028-01-01", "2028-03-31"),
        ("year", "2028-01-01", "2028-12-31"),
    ],
)
def test_a_period_follows_the_calendar(period, first, last):
    def day(text):
        return (date.fromisoformat(text) - date(1970, 1, 1)).days

    assert period_around(day("2028-02-29"), BudgetPeriod(period)) == range(
        day(first), day(last) + 1
    )

"""Days and budget periods, in UTC. A day is its number since 1970."""

import numpy as np

from extender.model.queue import BudgetPeriod

DAY_SECONDS = 86400

_MONTHS = {BudgetPeriod.MONTH: 1, BudgetPeriod.QUARTER: 3, BudgetPeriod.YEAR: 12}
_FIRST_MONDAY = 4


def day_of(unix_time: float) -> int:
    return int(unix_time // DAY_SECONDS)


def month_of(day: int) -> int:
    """Return the number of a day's month since 1970."""
    return int(np.datetime64(day, "D").astype("datetime64[M]").astype(int))


def first_day_of(month: int) -> int:
    return int(np.datetime64(month, "M").astype("datetime64[D]").astype(int))


def period_around(day: int, period: BudgetPeriod) -> range:
    """Return the days of the period that has this day."""
    if period is BudgetPeriod.DAY:
        return range(day, day + 1)
    if period is BudgetPeriod.WEEK:
        monday = day - (day - _FIRST_MONDAY) % 7
        return range(monday, monday + 7)
    months = _MONTHS[period]
    first = month_of(day) // months * months
    return range(first_day_of(first), first_day_of(first + months))

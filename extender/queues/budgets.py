"""How much of its budget of GPU time a queue has used, and the words for that."""

import math
from typing import NamedTuple

from extender.model.queue import GpuBudget
from extender.model.text import clock_words

_LOW_PERCENT = 80
_STEPS = 1000


class BudgetUse(NamedTuple):
    """A queue's use of its budget in the current period, with that of the queues below."""

    budget: GpuBudget
    gpu_hours: float
    renews_at: float
    """The Unix time at which the period ends."""
    is_known: bool = True
    """The stored usage has been read. Until then, the budget counts as spent."""

    @property
    def is_spent(self) -> bool:
        return self.gpu_hours >= self.budget.gpu_hours or not self.is_known

    @property
    def is_low(self) -> bool:
        return self.is_spent or 100 * self.gpu_hours >= _LOW_PERCENT * self.budget.gpu_hours

    @property
    def words(self) -> str:
        """Say that it is low or spent, after the queue's name. No figure in it changes."""
        whole = f"its budget of {self.budget.gpu_hours:.10g} GPU-hours a {self.budget.period}"
        renewal = f"new jobs wait until {clock_words(self.renews_at)}"
        if not self.is_known:
            return f"may have spent {whole}, so new jobs wait until Berth has read its usage"
        if self.is_spent:
            return f"has spent {whole}, so {renewal}"
        return f"has used over {_LOW_PERCENT}% of {whole}; once that is spent, {renewal}"

    def in_steps(self) -> "BudgetUse":
        """Return it rounded down to a thousandth of the budget, so that a status seldom changes."""
        if not (whole := self.budget.gpu_hours):
            return self._replace(gpu_hours=math.floor(self.gpu_hours))
        return self._replace(
            gpu_hours=whole * (math.floor(self.gpu_hours / whole * _STEPS) / _STEPS)
        )

"""One figure of a simulation, and its values under each scheduler."""

from collections.abc import Sequence
from typing import NamedTuple


class Measure(NamedTuple):
    """How one figure is found in the results, and how it is shown."""

    key: str
    label: str
    digits: int = 1
    best: int = -1
    """1 if more is better, and 0 if neither is."""
    phrase: str = ""
    """Its name in the summary, which leaves out a figure that has none."""
    unit: str = ""
    """What follows a value in the summary."""


class ReportLine(NamedTuple):
    """A measure, with a value for each scheduler."""

    label: str
    measure: Measure
    values: Sequence[float | None]

    @property
    def cells(self) -> list[str]:
        return ["-" if n is None else f"{n:,.{self.measure.digits}f}" for n in self.values]

    @property
    def scores(self) -> list[float | None]:
        """The values as they are shown, signed so that higher is better."""
        digits, sign = self.measure.digits, self.measure.best
        return [None if n is None else round(n, digits) * sign for n in self.values]

    @property
    def best(self) -> list[bool]:
        scores = self.scores
        top = max((each for each in scores if each is not None), default=None)
        return [each == top and len(set(scores)) > 1 and self.measure.best != 0 for each in scores]

"""The summary of a simulation: at which figures Berth did best, and at which another did better."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from app.simulate.measures import ReportLine
from extender.diagnosis.messages.words import counted
from extender.model.text import listed


class Finding(NamedTuple):
    """A sentence, and the figures that it introduces."""

    sentence: str
    figures: Sequence[str] = ()


def findings(names: Sequence[str], subject: int, lines: Iterable[ReportLine]) -> list[Finding]:
    """Compare the column `subject` with the best of the others, in each line that has a phrase.

    Figures that look equal in the table are equal here.
    """
    name = names[subject]
    lines = [each for each in lines if each.measure.phrase and each.scores[subject] is not None]
    if len(names) == 1:
        own = [f"{each.measure.phrase}: {_figure(each, subject)}" for each in lines]
        return [Finding(f"{name} ran alone, so nothing is compared.", own)]
    lines = [each for each in lines if each.measure.best and any(_rivals(each, subject))]
    better, worse, level = list[str](), list[str](), list[str]()
    for line in lines:
        leads = dict(_rivals(line, subject))
        lead = min(leads.values())
        best = [at for at in leads if leads[at] == lead]
        who = "the others" if 1 < len(best) == len(names) - 1 else listed([names[n] for n in best])
        against = f"{_figure(line, subject)}, against {_figure(line, best[0])} for {who}"
        if lead:
            (better if lead > 0 else worse).append(f"{line.measure.phrase}: {against}")
        else:
            level.append(line.measure.phrase)
    other = names[1 - subject] if len(names) == 2 else ""
    found = [] if other else [_one_by_one(names, subject, lines)]
    for how, figures in (
        (f"did better than {other or 'all the others'}", better),
        (f"did worse than {other or 'the best of the others'}", worse),
    ):
        found.append(Finding(f"{name} {how} at{':' if figures else ' nothing.'}", figures))
    if level:
        found.append(
            Finding(f"{name} was level with {other or 'the best of the others'} at:", level)
        )
    return found


def _one_by_one(names: Sequence[str], subject: int, lines: Sequence[ReportLine]) -> Finding:
    """Count wins and losses against each scheduler, as the best of the others differs by line."""
    leads, name = [dict(_rivals(line, subject)) for line in lines], names[subject]
    counts = [
        f"{other}: {name} is better at {sum(each.get(at, 0) > 0 for each in leads)},"
        f" and worse at {sum(each.get(at, 0) < 0 for each in leads)}"
        for at, other in enumerate(names)
        if at != subject
    ]
    return Finding(
        f"{name} against each of the others, in {counted(len(lines), 'figure')}:", counts
    )


def _rivals(line: ReportLine, subject: int) -> Iterator[tuple[int, float]]:
    """Yield each other column that has a value, and by how much the subject is better."""
    own = line.scores[subject] or 0
    return ((at, own - n) for at, n in enumerate(line.scores) if at != subject and n is not None)


def _figure(line: ReportLine, column: int) -> str:
    return line.cells[column] + line.measure.unit

"""A simulation's summary is computed from its figures, and says where Berth loses."""

from app.simulate.findings import findings
from app.simulate.measures import Measure, ReportLine

USE = Measure("use", "", best=1, phrase="GPUs at work", unit="%")
WAIT = Measure("wait", "", phrase="mean wait", unit=" min")
EVICTED = Measure("evicted", "", 0, phrase="pods evicted")


def lines(*rows):
    return [ReportLine("", measure, values) for measure, values in rows]


def test_wins_losses_and_ties_go_by_the_figures_as_they_are_shown():
    rows = lines((USE, [80, 60, 75]), (WAIT, [30, 20, 40]), (EVICTED, [0.2, 0, 5]))

    assert findings(["Berth", "a", "b"], 0, rows) == [
        (
            "Berth against each of the others, in 3 figures:",
            ["a: Berth is better at 1, and worse at 1", "b: Berth is better at 3, and worse at 0"],
        ),
        ("Berth did better than all the others at:", ["GPUs at work: 80.0%, against 75.0% for b"]),
        (
            "Berth did worse than the best of the others at:",
            ["mean wait: 30.0 min, against 20.0 min for a"],
        ),
        ("Berth was level with the best of the others at:", ["pods evicted"]),
    ]


def test_a_change_that_only_loses_is_said_to():
    found = findings(["before", "after"], 1, lines((WAIT, [10, 12])))

    assert found == [
        ("after did better than before at nothing.", []),
        ("after did worse than before at:", ["mean wait: 12.0 min, against 10.0 min for before"]),
    ]


def test_missing_unranked_and_unnamed_figures_are_not_compared():
    rows = lines(
        *((USE, [None, 1]), (USE, [1, None]), (WAIT._replace(best=0), [1, 2])),
        (WAIT._replace(phrase=""), [1, 2]),
    )

    assert not any(each.figures for each in findings(["Berth", "a"], 0, rows))


def test_a_lone_scheduler_is_compared_with_nothing():
    assert findings(["Berth"], 0, lines((USE, [80]))) == [
        ("Berth ran alone, so nothing is compared.", ["GPUs at work: 80.0%"])
    ]

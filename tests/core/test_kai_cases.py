"""Berth against the outcomes that KAI Scheduler's own tests expect.

The file gives each case a model-labelled class, for Berth's first release: `agree`, `a` (worse),
`b` (as good), `c` (better) or `d` (an artefact of the comparison).
"""

import pytest

from tests.support import kai_cases
from tests.support.kai_cases import expected_outcome, played_outcome

pytestmark = pytest.mark.skipif(not kai_cases.FILE.exists(), reason="../shared is absent")

MOVED_WHOLE = {"consolidation-008": 2, "cycle-consolidation-006": 3, "own-move-1": 2}
"""KAI restarts one member of a gang that cannot spare it. Berth moves all: so many."""
NOT_MOVED = "consolidation-010"
"""KAI moves a pod that is within its quota for a borrower."""
OTHERWISE = {
    *("allocate-008", "allocate-055", "allocate-067", "consolidation-011", "consolidation-019"),
    *(f"cycle-consolidation-{number:03}" for number in (1, 2, 3, 11)),
    *(f"cycle-reclaim-{number:03}" for number in (18, 22, 24, 39, 43)),
    *("cycle-preempt-004", "preempt-022", "reclaim-033", "reclaim-059", "reclaim-060"),
}
"""The cases of the classes b, c and d in which Berth's outcome is not KAI's."""

CASES = (
    [case for part in kai_cases.read_cases() for case in part] if kai_cases.FILE.exists() else []
)


def family_of(case):
    return case["id"].rpartition("-")[0].removeprefix("cycle-").partition("-")[0]


def right_outcome(case):
    expected = expected_outcome(case)
    return expected._replace(evictions=MOVED_WHOLE.get(case["id"], expected.evictions))


@pytest.mark.parametrize("family", sorted({family_of(case) for case in CASES}))
def test_berth_does_as_kai_does_or_no_worse(family):
    cases = [case for case in CASES if family_of(case) == family]

    differing = {case["id"] for case in cases if played_outcome(case) != right_outcome(case)}

    assert differing == {NOT_MOVED, *OTHERWISE} & {case["id"] for case in cases}
    assert all(case["class"] in ("b", "c", "d") for case in cases if case["id"] in OTHERWISE)


def test_nothing_within_its_quota_is_moved_for_a_borrower():
    [case] = [each for each in CASES if each["id"] == NOT_MOVED]

    cluster = kai_cases.play(case)

    assert cluster.log == []
    assert (
        "nothing within it is moved for a borrower"
        in cluster.diagnose(cluster.pods["j1-0"]).notes[0]
    )

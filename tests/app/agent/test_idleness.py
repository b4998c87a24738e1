"""From the driver's readings of use, through the agent's report, to what Berth reads in it."""

import msgspec
import pytest

from app.agent.facts import DriverGpu
from app.agent.idleness import IdleClocks
from app.dialects.gpus.agent_report import NodeReport, gpu_activity_in
from tests.support.builders import report

START = 1000


def activity_after(*percents):
    """Read GPU 0 every ten seconds. GPU 1 is always idle, and is nobody's."""
    clocks = IdleClocks()
    for number, percent in enumerate(percents):
        gpus = [DriverGpu(uuid="GPU-0", percent_busy=percent)]
        gpus += [DriverGpu(uuid="GPU-1", percent_busy=0)] * (percent is not None)
        clocks.note(gpus, START + 10 * number)
    [text] = report(2, pods={"notebook": [0]}).values()
    clocks.add_to(written := msgspec.json.decode(text, type=NodeReport))
    return gpu_activity_in(written)


@pytest.mark.parametrize(
    ("percents", "since"),
    [
        ([0] * 5, []),
        ([0] * 6, [START]),
        ([0] * 6 + [1], []),
        ([0] * 6 + [None], []),
        ([0, 0, 90] + [0] * 6, [START + 30]),
        ([0, 0, None] + [0] * 6, [START + 30]),
    ],
)
def test_a_gpu_is_idle_since_the_last_reading_that_was_busy_or_missing(percents, since):
    assert [each.since for each in activity_after(*percents).idle] == since


def test_a_driver_that_gives_no_use_leaves_the_word_to_dcgm():
    assert activity_after(*[None] * 8) is None


def test_the_report_of_an_idle_gpu_changes_seldom_and_never_gets_too_old():
    readings = [activity_after(*[0] * number) for number in range(6, 61)]

    assert len(set(readings)) == 5
    assert all(each.is_current(START + 10 * n) for n, each in enumerate(readings, start=6))

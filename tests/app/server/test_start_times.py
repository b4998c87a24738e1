"""What a round of start estimates is charged against its share of a core."""

import asyncio
import time
from unittest.mock import Mock

from app.forks import ForkLimits, Forks
from app.server.start_times import _run_round


def charge_for(future):
    runtime = Mock()
    runtime.scheduler.start_times.work_out = lambda now, on_copy: on_copy(future)
    return asyncio.run(_run_round(runtime, Forks(ForkLimits(1))))


def test_the_cpu_time_of_its_copies_counts():
    def compute():
        while time.process_time() < 0.2:
            pass

    assert charge_for(compute) > 0.15


def test_waiting_for_a_cpu_does_not():
    assert charge_for(lambda: time.sleep(1)) < 1

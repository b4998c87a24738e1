"""Waiting for a change of in-process state."""

import asyncio

from app.pacing import ChangeNotifier


def test_a_burst_of_changes_checks_a_condition_once():
    async def count_checks():
        changed, checks, done = ChangeNotifier(), [], []

        def is_waiting():
            checks.append(1)
            return not done

        waiting = asyncio.create_task(changed.wait_while(is_waiting))
        await asyncio.sleep(0)
        done.append(1)
        for _ in range(1000):
            changed.notify()
        await asyncio.wait_for(waiting, 30)
        return len(checks)

    assert asyncio.run(count_checks()) == 2


def test_a_wait_ends_at_its_deadline_if_nothing_changes():
    waiting = ChangeNotifier().wait_while(lambda: True, seconds=0.01)

    assert asyncio.run(asyncio.wait_for(waiting, 30)) is None

"""Work in a forked child: what comes back, and the limits that end it."""

import asyncio
import os
import signal
import sys

import pytest

from app.forks import CutShortError, ForkLimits, Forks, run_on_copy


def run(work, **limits):
    return asyncio.run(Forks(ForkLimits(1, **limits)).run(work))


def test_the_child_reads_the_state_and_its_changes_are_lost():
    state = ["before"]

    def work():
        state.append("after")
        return state

    assert run(work) == ["before", "after"]
    assert state == ["before"]


def test_a_child_yields_the_cpu_to_its_parent_and_its_own_copies_yield_no_more():
    def niceness():
        return os.nice(0)

    child, copy = run(lambda: (niceness(), run_on_copy(niceness)))

    assert child == copy == min(niceness() + 5, 19)


def test_an_exception_comes_back():
    with pytest.raises(ZeroDivisionError):
        run(lambda: 1 / 0)


def test_the_loop_goes_on_while_the_child_works_and_cancelling_ends_the_child(tmp_path):
    written = tmp_path / "pid"

    def work():
        written.with_suffix(".new").write_text(str(os.getpid()))
        written.with_suffix(".new").rename(written)
        while True:
            signal.pause()

    async def cancel_once_it_runs():
        task = asyncio.create_task(Forks(ForkLimits(1)).run(work))
        while not written.exists():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel_once_it_runs())

    with pytest.raises(ProcessLookupError):
        os.kill(int(written.read_text()), 0)


def hoard():
    kept = b"x" * (64 << 20)
    while kept:
        signal.pause()


@pytest.mark.parametrize(
    ("work", "limits", "cause"),
    [
        (hoard, {"seconds": 0.1}, "it took over 0.1 s"),
        pytest.param(
            hoard,
            {"mebibytes": 32},
            "it needed over 32 MiB",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells"),
        ),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), {}, "ended with status -9"),
    ],
)
def test_work_that_is_cut_short_says_why(work, limits, cause):
    with pytest.raises(CutShortError, match=cause):
        run(work, **limits)


def test_too_many_calls_are_refused_at_once():
    async def crowd():
        forks = Forks(ForkLimits(1))
        calls = [asyncio.create_task(forks.run(hoard)) for _ in range(65)]
        await asyncio.sleep(0)
        try:
            await forks.run(int)
        finally:
            for call in calls:
                call.cancel()
            await asyncio.wait(calls)

    with pytest.raises(CutShortError, match="65 others were ahead of it"):
        asyncio.run(crowd())

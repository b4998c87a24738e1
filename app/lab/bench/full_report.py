"""The rows of the benchmarks on a cluster whose GPUs are all in use."""

import math
from collections.abc import Sequence
from statistics import median

from rich.console import Console

from app.lab.bench.backlog_waking import Handovers, measure_backlog_waking
from app.lab.bench.full_cluster import full_cluster
from app.lab.bench.idle import SCRAPE_SECONDS, measure_idle
from app.lab.bench.probing import REQUESTS_PER_SECOND, FilterCall
from app.lab.bench.rows import BenchRow
from app.lab.bench.stalls import UNANSWERED, Answers, Phase, Question, stall_bench

_MAX_STALL_RATIO = 20
_MAX_IDLE_CORES = 0.03
_MAX_WAKING_RATIO = 3
_FEW_PENDING = 100
_IDLE_SECONDS_PER_NODE, _ASKING_SECONDS_PER_NODE = 0.005, 0.001
_PHASES = (("Reclaim, planning", "first eviction"), ("Reclaim, evicting", "last Binding"))


def stall_rows(
    console: Console, kubernetes: str, nodes: int, pending: int, members: int, repeats: int
) -> list[BenchRow]:
    with (
        console.status(f"Filling {nodes:,} nodes") as status,
        stall_bench(kubernetes, nodes, pending) as bench,
    ):
        idle = bench.when_idle(max(nodes * _IDLE_SECONDS_PER_NODE, 0.5))
        calm = median(call.seconds for call in idle)
        note = (
            f"Stalls: the longest /filter, of {REQUESTS_PER_SECOND} a second, on {nodes:,} full"
            f" nodes with {pending:,} pods pending. Baseline: the median of {len(idle)} when idle."
        )
        rows = [_stall_row("Idle", idle, calm, note)._replace(target="")]
        for question in bench.questions(members):
            status.update(question.name)
            answers = bench.ask(question, repeats, nodes * _ASKING_SECONDS_PER_NODE)
            rows.append(_question_row(question, answers, calm))
        status.update("Reclaiming half of the nodes")
        return rows + _reclaim_rows(bench.reclaim(), calm)


def _question_row(question: Question, answers: Answers, calm: float) -> BenchRow:
    note = f"{question.name}: {len(answers.seconds)} asked, median {median(answers.seconds):.3g} s"
    note += f", with the outcome {', '.join(sorted(answers.verdicts))}" if answers.verdicts else ""
    is_right = UNANSWERED not in answers.verdicts
    is_right &= not question.verdict or answers.verdicts == {question.verdict}
    note += "." if is_right else f", and not {question.verdict or 'an answer'}."
    return _stall_row(question.name, answers.calls, calm, note, succeeded=is_right)


def _reclaim_rows(phases: Sequence[Phase], calm: float) -> list[BenchRow]:
    rows, seconds = [], 0.0
    for phase, (name, end) in zip(phases, _PHASES, strict=False):
        seconds += phase.seconds
        outcome = "came" if phase.is_complete else "had not come, and the gang had not started,"
        note = f"{name}: the {end} {outcome} {seconds:.1f} s after the gang's submission began."
        rows.append(_stall_row(name, phase.calls, calm, note, succeeded=phase.is_complete))
    return rows


def _stall_row(
    name: str, calls: Sequence[FilterCall], calm: float, note: str, *, succeeded: bool = True
) -> BenchRow:
    longest = max(call.seconds for call in calls)
    if refusals := [call.refusal for call in calls if call.refusal]:
        note += f" {len(refusals)} of {len(calls)} calls were given no node, as in {refusals[0]}."
    times = f"{longest * 1000:.1f} ms", f"{calm * 1000:.1f} ms"
    met = succeeded and not refusals and longest / calm <= _MAX_STALL_RATIO
    return BenchRow(name, *times, longest / calm, f"<= {_MAX_STALL_RATIO}", met, note)


def waking_rows(
    console: Console, kubernetes: str, nodes: int, pending: int, handovers: int, *, bare: bool
) -> list[BenchRow]:
    sizes = [min(_FEW_PENDING, pending // 2), pending]
    with (
        console.status(f"Freeing GPUs with {sizes[0]:,} pods pending, and with {pending:,}"),
        full_cluster(kubernetes, nodes, bare=bare) as full,
    ):
        few, many = measure_backlog_waking(full, sizes, handovers)
    own, baseline = median(many.seconds), median(few.seconds)
    note = (
        f"Freed GPUs: the median time from a pod's deletion to a Binding on its node, on {nodes:,}"
        f" full nodes with {len(full.teams)} Queues that have no limits. With {_in_words(many)}."
        f" Baseline: with {_in_words(few)}."
    )
    times, ratio = (f"{own * 1000:.0f} ms", f"{baseline * 1000:.0f} ms"), own / baseline
    verdict = f"<= {_MAX_WAKING_RATIO}", ratio <= _MAX_WAKING_RATIO
    return [BenchRow(f"Freed GPUs, {pending:,} pending", *times, ratio, *verdict, note)]


def _in_words(handovers: Handovers) -> str:
    times = ", ".join(f"{each * 1000:.0f}" for each in handovers.seconds)
    return f"{handovers.pending:,} pending, {handovers.gated:,} of them gated: {times} ms"


def idle_rows(
    console: Console, kubernetes: str, nodes: int, pending: int, seconds: float
) -> list[BenchRow]:
    with (
        console.status(f"Idling with no pod pending, and with {pending:,}"),
        full_cluster(kubernetes, nodes) as full,
    ):
        own, baseline, is_gated = measure_idle(full, pending, seconds)
    note = (
        f"Idle CPU: Berth's share of a core over {seconds:g} s, on {nodes:,} full nodes with"
        f" {len(full.teams)} Queues, and /metrics read every {SCRAPE_SECONDS} s. The pods are"
        f" {'gated' if is_gated else 'refused'}. Baseline: with none pending."
    )
    if not (own.had_settled and baseline.had_settled):
        note += " Berth had not settled: it was still busy, or writing Events."
    return [
        BenchRow(
            f"Idle CPU, {pending:,} pending",
            f"{own.cores:.1%}",
            f"{baseline.cores:.1%}",
            own.cores / baseline.cores if baseline.cores else math.inf,
            f"<= {_MAX_IDLE_CORES:.0%}",
            own.cores <= _MAX_IDLE_CORES,
            note,
        )
    ]

"""`berth simulate`: say what Berth would do, with no cluster at all."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from app.errors import UserError
from app.files import check_output, write_text
from app.terminal import console

commands = typer.Typer(
    no_args_is_help=True, help="Run Berth's engine on a made-up or saved cluster, beside others."
)

AsJson = Annotated[bool, Option("--json", help="Print the figures as JSON, not as a table.")]
Html = Annotated[Path | None, Option(help="Also write one page with plots.", metavar="FILE")]


class TracePolicy(StrEnum):
    BERTH = "berth"
    FIRST_FIT = "first-fit"
    FIFO = "fifo"
    EASY = "easy"
    ALL = "all"


class PackingPolicy(StrEnum):
    BERTH = "berth"
    FGD = "fgd"
    BEST_FIT = "best-fit"
    DEFAULT = "default"
    ALL = "all"


@commands.command()
def pack(
    nodes: Annotated[
        Path | None, Option(help="CSV: sn, cpu_milli, memory_mib, gpu, model.", metavar="FILE")
    ] = None,
    pods: Annotated[
        Path | None,
        Option(
            help="CSV: name, cpu_milli, memory_mib, num_gpu, gpu_milli, gpu_spec.", metavar="FILE"
        ),
    ] = None,
    load: Annotated[float, Option(help="GPUs asked for, over GPUs there are.")] = 1.3,
    seed: Annotated[int, Option(min=0, help="Of the shuffles and draws.")] = 42,
    seeds: Annotated[int, Option(min=1, max=1000, help="Average over so many, from --seed.")] = 1,
    policy: Annotated[
        list[PackingPolicy] | None,
        Option(case_sensitive=False, help="Repeat it to compare. Default: berth."),
    ] = None,
    placements: Annotated[
        Path | None, Option(help="Write where each pod went, as CSV.", metavar="FILE")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fill a cluster with pods that never leave, and say how much of its GPUs they got."""
    chosen = dict.fromkeys(
        PackingPolicy if PackingPolicy.ALL in (policy or ()) else policy or [PackingPolicy.BERTH]
    )
    names = [each.value for each in chosen if each is not PackingPolicy.ALL]
    if not 0.01 <= load <= 10:
        raise UserError(f"--load is {load:g}; give a ratio from 0.01 to 10, such as 1.3 for 130%")
    if (nodes is None) != (pods is None):
        raise UserError("give both --nodes and --pods, or neither for a made-up sample")
    if placements and len(names) * seeds > 1:
        raise UserError("--placements takes one run; give one --policy and no --seeds")
    check_output(placements, nodes, pods)
    from app.simulate.pack import trace

    machines = trace.read_nodes(nodes) if nodes else trace.sample_nodes()
    tasks = trace.read_pods(pods) if pods else trace.sample_pods()
    from app.simulate.pack import report

    runs = report.compare(machines, tasks, names, load, range(seed, seed + seeds))
    summary, out = report.summary(runs, load), console()
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        report.show(out, summary)
        if nodes is None:
            out.print("\nA made-up sample. Try --policy all, or your own --nodes and --pods.")
    if placements:
        write_text(placements, report.placements(runs[names[0]][seed]))


@commands.command()
def day(
    scenario: Annotated[
        Path | None,
        Option(help="Nodes, Queues and workloads. Default: --example's.", metavar="FILE"),
    ] = None,
    snapshot: Annotated[
        Path | None,
        Option(help="Start from a cluster that Berth or kubectl saved.", metavar="FILE"),
    ] = None,
    config: Annotated[
        list[Path] | None,
        Option(
            help="Settings and Queues to try against the scenario's. Or give two to compare.",
            metavar="FILE",
        ),
    ] = None,
    series: Annotated[
        Path | None,
        Option(help="CSV of the services' real load: seconds, then CPU % of each.", metavar="FILE"),
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Instead of the scenario's.")] = None,
    seeds: Annotated[
        int, Option(min=1, max=100, help="Give the means of so many seeds, from that one on.")
    ] = 1,
    hours: Annotated[int | None, Option(min=1, max=168, help="Instead of the scenario's.")] = None,
    html: Html = None,
    as_json: AsJson = False,
    example: Annotated[
        bool, Option("--example", help="Print the scenario that ships, to edit, and exit.")
    ] = False,
) -> None:
    """Play a day of services, training and analytics under Berth and models of other schedulers."""
    from app.simulate.day.scenario import EXAMPLE, read_scenario

    if example:
        print(EXAMPLE.read_text(encoding="utf-8"), end="")
        return
    _check_configs(config)
    check_output(html, scenario, snapshot, series, *config or ())
    story = read_scenario(scenario or (None if snapshot else EXAMPLE), seed=seed, hours=hours)
    from app.simulate import tables
    from app.simulate.day import compare, report
    from app.simulate.load_series import read_series

    load = read_series(series) if series else None
    stories = (story.model_copy(update={"seed": story.seed + n}) for n in range(seeds))
    days = [compare.play_all(each, snapshot, config or (), load) for each in stories]
    summary = report.summary(story, *days)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        tables.show(console(), report.report_of(summary))
    if html:
        write_text(html, report.html_page(summary))


@commands.command()
def trace(
    jobs: Annotated[
        Path,
        Option(
            help="CSV: job, submit, duration, gpus, and if known runtime, user, queue."
            " Or the output of Slurm's sacct.",
            metavar="FILE",
        ),
    ],
    nodes: Annotated[
        int | None, Option(min=1, max=10_000, help="How many, besides any of --snapshot.")
    ] = None,
    gpus_per_node: Annotated[int, Option(min=1, max=16, help="Of those nodes.")] = 8,
    snapshot: Annotated[
        Path | None,
        Option(help="Start from a cluster that Berth or kubectl saved.", metavar="FILE"),
    ] = None,
    config: Annotated[
        list[Path] | None,
        Option(help="Settings and Queues to try as well. Or give two to compare.", metavar="FILE"),
    ] = None,
    policy: Annotated[
        list[TracePolicy] | None,
        Option(case_sensitive=False, help="Repeat it to compare. Default: all."),
    ] = None,
    stated: Annotated[
        float | None, Option(help="Have each job state from 1 to so many times its duration.")
    ] = None,
    estimates: Annotated[
        int, Option(min=0, help="Check the start estimates of so many jobs. Each takes seconds.")
    ] = 0,
    seed: Annotated[int, Option(min=0, help="Of the draws for those two.")] = 1,
    schedule: Annotated[
        Path | None, Option(help="Write when and where each job ran, as CSV.", metavar="FILE")
    ] = None,
    html: Html = None,
    as_json: AsJson = False,
) -> None:
    """Replay a job history under Berth and models of simple rules, and compare the waits."""
    chosen = TracePolicy if TracePolicy.ALL in (policy or [TracePolicy.ALL]) else policy or ()
    names = [each.value for each in dict.fromkeys(chosen) if each is not TracePolicy.ALL]
    if not (nodes or snapshot):
        raise UserError("give --nodes, or --snapshot for the nodes of a saved cluster")
    if stated is not None and not 1 <= stated <= 1000:
        raise UserError(f"--stated is {stated:g}; give a factor from 1 to 1000, such as 5")
    if TracePolicy.BERTH not in names and (config or estimates):
        raise UserError("--config and --estimates are for Berth; add --policy berth")
    _check_configs(config)
    for output in (schedule, html):
        check_output(output, jobs, snapshot, *config or ())
    if schedule and html and schedule.resolve() == html.resolve():
        raise UserError("give --schedule and --html different files")
    from app.simulate import tables
    from app.simulate.trace import compare, report
    from app.simulate.trace.jobs import with_stated_times

    history = compare.read_trace(jobs)
    if stated:
        history = history._replace(jobs=with_stated_times(history.jobs, stated, seed))
    clusters = compare.build_clusters(history, nodes or 0, gpus_per_node, snapshot, config or ())
    replays = list(compare.replay_all(history, clusters, names))
    summary = compare.summary_of(history, replays, estimates, seed)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        tables.show(console(), report.report_of(summary))
    if schedule:
        # That of Berth with the last --config, or else that of the first model.
        last = [each for each in replays if each.policy == TracePolicy.BERTH][-1:] or replays
        write_text(schedule, report.schedule(history.jobs, last[0].runs))
    if html:
        write_text(html, report.html_page(summary))


def _check_configs(files: list[Path] | None) -> None:
    if len(files or ()) > 2:
        raise UserError("give --config once, or twice to compare two")

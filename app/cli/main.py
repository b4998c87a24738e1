"""The entry point: it registers every command, and prints a `UserError` as one message."""

import sys
from importlib.metadata import version
from io import TextIOWrapper
from typing import Annotated

import typer

from app.cli import agent, doctor, explain, register, serve, simulate, snapshot, status
from app.errors import UserError
from app.lab import commands as lab
from app.lab.bench import command as bench
from app.terminal import printable

berth = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
berth.command()(explain.explain)
berth.command()(status.status)
berth.command()(status.ui)
berth.command()(snapshot.snapshot)
berth.command()(doctor.doctor)
berth.command()(doctor.release)
berth.command()(serve.serve)
berth.command()(agent.agent)
berth.command()(register.scheduler_config)
berth.command()(register.webhook_config)
berth.command()(lab.demo)
berth.command()(bench.bench)
berth.add_typer(lab.commands, name="lab")
berth.add_typer(simulate.commands, name="simulate")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"berth {version('berth-scheduler')}")
        raise typer.Exit


@berth.callback()
def _options(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A kube-scheduler extender for clusters that share GPUs."""


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        berth(prog_name="berth")
    except UserError as error:
        # Further lines are indented, so that none can pass for a message of its own.
        print("berth:", "\n  ".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(1)

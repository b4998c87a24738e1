"""The entry point: it registers every command, and prints a `UserError` as one message."""

import sys
from importlib.metadata import version
from io import TextIOWrapper
from typing import Annotated

import typer

from app.cli import ask, operate, serve, simulate
from app.cli import doctor as upkeep
from app.errors import UserError
from app.lab import commands as lab
from app.lab.bench import command as bench
from app.terminal import printable

berth = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
berth.command()(ask.explain)
berth.command()(ask.status)
berth.command()(ask.ui)
berth.command()(ask.snapshot)
berth.command()(upkeep.doctor)
berth.command()(upkeep.release)
berth.command()(serve.serve)
berth.command()(operate.agent)
berth.command()(operate.scheduler_config)
berth.command()(operate.webhook_config)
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

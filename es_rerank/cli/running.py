"""What the commands share: their options, and how they run and stop."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any

import typer
import uvloop
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from es_rerank.errors import Problem
from es_rerank.logs import configure_logs

UpstreamOption = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="The engine, such as http://localhost:9200. Commas part nodes."
    ),
]
PortOption = Annotated[
    int | None, typer.Option(help="Where to listen: 9280 by default, any free port with 0.")
]
ConfigOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Settings, in TOML.")]
ApiKeyOption = Annotated[
    str | None, typer.Option(envvar="ELASTIC_API_KEY", help="An encoded API key for the engine.")
]

# Names and messages come from users and engines, and are never markup.
console = Console(markup=False, highlight=False, emoji=False)


def run(command: Callable[[], Coroutine[Any, Any, None]]) -> bool:
    """Runs until the command ends (True) or a signal stops it (False), after its clean-up."""
    configure_logs("text")
    try:
        return uvloop.run(_until_signal(command))
    except Problem as problem:
        typer.echo(f"es-rerank: {problem}", err=True)
        raise typer.Exit(1) from None


def file_option(help_: str, *names: str) -> object:
    return typer.Option(*names, metavar="FILE", help=help_)


def require_writable(path: Path) -> None:
    """Before the work is done, and not after."""
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise Problem(f"Cannot write to {path}.")


def progress_bar(label: str, **options: Any) -> Progress:
    return Progress(label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), **options)


async def _until_signal(command: Callable[[], Coroutine[Any, Any, None]]) -> bool:
    task = asyncio.create_task(command())

    def stop() -> None:
        # Once only: a terminal and make may each send a signal, and the clean-up must finish.
        if not task.cancelling():
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number is not signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # nohup
            asyncio.get_running_loop().add_signal_handler(number, stop)
    try:
        await task
    except asyncio.CancelledError:
        return False
    return True

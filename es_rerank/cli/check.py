"""`es-rerank check`."""

import logging
import os
from contextlib import aclosing
from typing import Annotated

import typer
from rich.text import Text

from es_rerank import checking
from es_rerank.cli.running import ApiKeyOption, ConfigOption, UpstreamOption, console, run
from es_rerank.errors import Problem
from es_rerank.settings import load_settings

_COLOURS = {"ok": "green", "note": "yellow", "failed": "bold red"}


def check(
    index: Annotated[str | None, typer.Argument(help="By default, the five largest.")] = None,
    upstream: UpstreamOption = None,
    config: ConfigOption = None,
    api_key: ApiKeyOption = None,
) -> None:
    """Try the engine, credentials, store, models and a search, and say what to fix."""

    async def command() -> None:
        settings, failures = load_settings(config, os.environ, upstream=upstream), 0
        # The findings say what these would.
        for name in ("breaker", "pipeline", "engine.nodes"):
            logging.getLogger(f"es_rerank.{name}").setLevel(logging.ERROR)
        async with aclosing(checking.check(settings, index, api_key)) as findings:
            async for finding in findings:
                verdict = Text(f"{finding.verdict:7}", _COLOURS[finding.verdict])
                console.print(verdict + f"{finding.subject}: {finding.text}", soft_wrap=True)
                failures += finding.verdict == "failed"
        if failures:
            raise Problem(f"{failures} of the checks failed.")

    if not run(command):
        raise typer.Exit(130)

"""`es-rerank report`."""

import os
from contextlib import aclosing
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from rich import box
from rich.table import Column, Table
from rich.text import Text

from es_rerank.cli.running import (
    ApiKeyOption,
    ConfigOption,
    UpstreamOption,
    console,
    file_option,
    require_writable,
    run,
)
from es_rerank.engine.upstream import Upstream, command_headers
from es_rerank.errors import Problem
from es_rerank.feedback import report as reporting
from es_rerank.feedback.experiments import State
from es_rerank.feedback.report import ExperimentReport, Figure, Measure, PhaseReport
from es_rerank.settings import load_settings
from es_rerank.tracking.records import Records, of_run
from es_rerank.tracking.steering import read_phases, runs_of

_ROWS = {
    "ctr": ("CTR", ".1%"),
    "mrr": ("MRR of clicks", ".3f"),
    "session_depth": ("Session depth", ".2f"),
    "dwell_s": ("Dwell, s", ".1f"),
    "conversion": ("Conversion", ".1%"),
    "latency_ms": ("Latency, ms", ".1f"),
    "degraded": ("Degraded", ".1%"),
}
_COLOURS = {"better": "green", "worse": "red", None: "dim"}


def report(
    experiment: Annotated[str | None, typer.Argument(help="By default, all of them.")] = None,
    json: Annotated[Path | None, file_option("Write the figures as JSON.")] = None,
    upstream: UpstreamOption = None,
    config: ConfigOption = None,
    api_key: ApiKeyOption = None,
) -> None:
    """Show how each variant of an experiment is doing. It is safe to look at any time."""

    async def command() -> None:
        settings, reports = load_settings(config, os.environ, upstream=upstream), []
        if not (runs := [each for each in runs_of(settings) if experiment in (None, each.name)]):
            known = ", ".join(settings.experiments) or "none; give the proxy's --config"
            raise Problem(f"There is no such experiment. The settings have: {known}.")
        if json:
            require_writable(json)
        async with aclosing(Upstream(settings)) as engine:
            records = Records(settings, engine, command_headers(settings, api_key))
            stored = await records.states([each.id for each in runs])
            for name, id_, definition in runs:
                phases, _ = await read_phases(records, of_run(id_))
                state = stored[id_].state if id_ in stored else State()
                reports.append(reporting.report(name, definition, state, phases))
                _show(reports[-1])
        console.print("Intervals are 95%, by user, and hold however often you look.", style="dim")
        if json:
            json.write_bytes(msgspec.json.format(msgspec.json.encode(reports)))

    if not run(command):
        raise typer.Exit(130)


def _show(made: ExperimentReport) -> None:
    what = f"{made.kind} of {' and '.join(made.pipelines)}, {made.state.status.replace('_', ' ')}"
    console.print(f"{made.name}: {what}", style="bold")
    for change in made.state.history:
        console.print(
            f"{datetime.fromtimestamp(change.at, UTC):%F %R} UTC  {change.what}", style="dim"
        )
    for phase in made.phases:
        console.print(_table(phase))
        if wins := phase.preference:
            won = f"{made.pipelines[1]} won {wins.value:.1%} of the decided searches"
            verdict = f": {wins.verdict}" if wins.verdict else ""
            console.print(f"{won} ({_range(wins, '.1%')}){verdict}", soft_wrap=True)
        for warning in phase.warnings:
            console.print(warning, style="yellow", soft_wrap=True)
    console.print("" if made.phases else "No search has taken part yet.\n")


def _table(phase: PhaseReport) -> Table:
    columns = (Column(f"{v.label} ({v.share:.0%})", overflow="fold") for v in phase.variants)
    table = Table(f"Phase {phase.phase + 1}", *columns, box=box.SIMPLE_HEAD)
    table.add_row("Users", *(str(variant.users) for variant in phase.variants))
    table.add_row("Searches", *(str(variant.searches) for variant in phase.variants))
    for name, (label, style) in _ROWS.items():
        table.add_row(label, *(_cell(each.metrics.get(name), style) for each in phase.variants))
    return table


def _cell(measure: Measure | None, style: str) -> Text:
    if not measure:
        return Text("no data", "dim")
    cell = Text(f"{measure.value:{style}} ({_range(measure, style)})")
    if change := measure.change:
        told = f"\n{change.value:+{style}} ({_range(change, '+' + style)}) {measure.verdict or ''}"
        cell.append(told, _COLOURS[measure.verdict])
    return cell


def _range(figure: Figure, style: str) -> str:
    return (
        "too few users" if figure.low is None else f"{figure.low:{style}} to {figure.high:{style}}"
    )

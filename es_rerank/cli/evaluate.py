"""`es-rerank eval`."""

import os
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from es_rerank.cli.running import (
    ApiKeyOption,
    ConfigOption,
    UpstreamOption,
    console,
    file_option,
    progress_bar,
    require_writable,
    run,
)
from es_rerank.evaluation import page, terminal
from es_rerank.evaluation.comparison import collect, compare, with_primer
from es_rerank.evaluation.searchers import engine_searcher, run_searcher
from es_rerank.evaluation.task import read_task
from es_rerank.settings import load_settings


def evaluate(
    source: Annotated[
        Path | None, typer.Argument(help="A BEIR folder, TREC qrels, or a CSV of judgments.")
    ] = None,
    pipelines: Annotated[str, typer.Option(help="The first is the baseline.")] = "off,default",
    index: Annotated[str | None, typer.Option(help="Your index, on --upstream.")] = None,
    upstream: UpstreamOption = None,
    queries: Annotated[Path | None, file_option("The queries, if the judgments lack them.")] = None,
    search: Annotated[Path | None, file_option("Your search body, with {{query}} in it.")] = None,
    run_file: Annotated[
        Path | None, file_option("A TREC run to rerank, with no engine.", "--run")
    ] = None,
    subtopics: Annotated[Path | None, file_option("Subtopic judgments, for alpha-nDCG.")] = None,
    split: Annotated[str, typer.Option(help="Which qrels of a BEIR folder.")] = "test",
    k: Annotated[int, typer.Option(min=1, help="How many hits the @k metrics look at.")] = 10,
    relevant_from: Annotated[int, typer.Option(help="The least relevant grade.")] = 1,
    json: Annotated[Path | None, file_option("Write the report as JSON.")] = None,
    html: Annotated[Path | None, file_option("Write the report as a page with plots.")] = None,
    config: ConfigOption = None,
    api_key: ApiKeyOption = None,
) -> None:
    """Compare pipelines on judgments. Without judgments, show what they move."""

    async def command() -> None:
        settings = load_settings(config, os.environ, upstream=upstream)
        chosen = {
            n: settings.pipeline_named(n) for n in pipelines.replace(",", " ").split() or [""]
        }
        for output in filter(None, (json, html)):
            require_writable(output)
        task = read_task(source, queries, subtopics, run_file, split)
        depth = max(k, *map(settings.window_of, chosen.values()))
        settings, primer = with_primer(settings, chosen.values())
        if run_file or (task.run and not (index or search)):
            console.print(f"Reranking the run {task.run}.", style="dim", soft_wrap=True)
            searcher = run_searcher(settings, task, depth)
        else:
            searcher = engine_searcher(settings, task, depth, index, search, api_key)

        with progress_bar(
            "Searching", console=console, transient=True, disable=not console.is_terminal
        ) as bar:
            steps = bar.add_task("", total=len(task.queries))
            async with searcher as searching:
                results = await collect(
                    searching, task, [*chosen], primer, lambda: bar.advance(steps)
                )

        report = compare(task, results, k, relevant_from)
        terminal.show(report, console)
        if json:
            json.write_bytes(msgspec.json.format(msgspec.json.encode(report)))
        if html:
            html.write_text(page.render(report), encoding="utf-8")

    if not run(command):
        raise typer.Exit(130)

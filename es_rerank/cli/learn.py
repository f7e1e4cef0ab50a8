"""`es-rerank tune` and `es-rerank train`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress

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
from es_rerank.errors import Problem
from es_rerank.evaluation.inputs import read_queries
from es_rerank.evaluation.task import read_task
from es_rerank.learning import training, tuning
from es_rerank.learning.cases import Case, Contest, Labels, Source, collect, from_clicks
from es_rerank.learning.linking import relink, with_link
from es_rerank.pipeline.model_files import ModelFile
from es_rerank.pipeline.parameters import parameters, with_parameter
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.settings import Settings, load_settings

Judgments = Annotated[
    Path | None, typer.Argument(help="A BEIR folder, TREC qrels, or a CSV of judgments.")
]
Clicks = Annotated[bool, typer.Option("--clicks", help="Use the logged clicks on --index instead.")]
Days = Annotated[float, typer.Option(min=0, max=10_000, help="How far back to take clicks from.")]
Index = Annotated[str | None, typer.Option(help="Your index, on --upstream.")]
Queries = Annotated[Path | None, file_option("The queries, if the judgments lack them.")]
Search = Annotated[Path | None, file_option("Your search body, with {{query}} in it.")]
Split = Annotated[str, typer.Option(help="Which qrels of a BEIR folder.")]

_MOST_LOGGED_QUERIES = 2000
_HEADING = "# Written by es-rerank tune."


def tune(
    source: Judgments = None,
    pipeline: Annotated[str, typer.Option(help="The one to start from.")] = "default",
    output: Annotated[Path, file_option("The settings file to write.")] = Path("tuned.toml"),
    clicks: Clicks = False,
    days: Days = 28,
    index: Index = None,
    upstream: UpstreamOption = None,
    queries: Queries = None,
    search: Search = None,
    split: Split = "test",
    config: ConfigOption = None,
    api_key: ApiKeyOption = None,
) -> None:
    """Search a pipeline's weights, lambda, k1 and b, and judge the result on held-out queries."""

    async def command() -> None:
        settings = load_settings(config, os.environ, upstream=upstream)
        start = settings.pipeline_named(pipeline)
        tuning.tunable(start)
        require_writable(output)
        if output.exists() and not output.read_bytes().startswith(_HEADING.encode()):
            raise Problem(f"{output} was not written by tune. Choose another --output.")
        # Other weights may bring hits before the cross-encoder that it has not yet read.
        top = parameters(start).get("cross_encoder.top")
        needs = with_parameter(start, "cross_encoder.top", 2 * top) if top else start
        given = _Given(source, queries, split, clicks, days, Source(index, search, api_key))
        cases = await given.cases(settings, needs)
        with console.status("Tuning"):
            best, contest = await tuning.tune(start, cases)
        before = parameters(start)
        for name, value in parameters(best).items():
            if value != before[name]:
                console.print(f"{name}: {before[name]:g} -> {value:g}")
        console.print(f"nDCG@10: {contest}")
        kept = tuning.as_toml("tuned", best if contest.is_won else start)
        output.write_text(f'{_HEADING} {contest}\npipeline = "tuned"\n\n{kept}', encoding="utf-8")
        verdict = "the new values" if contest.is_won else "the old values, as no others did better"
        console.print(f"Wrote {output}, with {verdict}.", soft_wrap=True)

    if not run(command):
        raise typer.Exit(130)


def train(
    source: Judgments = None,
    output: Annotated[Path, file_option("The model, replaced if it loses.")] = Path("ranker.json"),
    teacher: Annotated[
        str, typer.Option(help="The pipeline that gives pseudo-labels.")
    ] = "default",
    alpha: Annotated[
        float, typer.Option(min=0, max=1, help="The weight of the pseudo-labels.")
    ] = training.ALPHA,
    pictures: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Learn to link these pictures to the text.")
    ] = None,
    clicks: Clicks = False,
    days: Days = 28,
    index: Index = None,
    upstream: UpstreamOption = None,
    queries: Queries = None,
    search: Search = None,
    split: Split = "test",
    config: ConfigOption = None,
    api_key: ApiKeyOption = None,
) -> None:
    """Fit a ranker to a pipeline's pseudo-labels and to any judgments or clicks."""

    async def command() -> None:
        settings = load_settings(config, os.environ, upstream=upstream)
        require_writable(output)
        if pictures:
            await _link(settings, index, pictures, output, api_key)
            return
        if not (taught_by := settings.pipeline_named(teacher)).stages:
            raise Problem("The teacher must have stages.")
        given = _Given(source, queries, split, clicks, days, Source(index, search, api_key))
        cases = await given.cases(settings, training.needs_of(taught_by), with_unjudged=True)
        judged = sum(case.is_judged for case in cases)
        judge = "the labels" if judged else "the teacher"
        console.print(f"{len(cases)} queries, {judged} of them with labels. nDCG@10 is by {judge}.")
        _announce(output, *training.retrain(output, cases, taught_by, alpha), training.serving)

    if not run(command):
        raise typer.Exit(130)


async def _link(
    settings: Settings, index: str | None, field: str, output: Path, api_key: str | None
) -> None:
    if not index:
        raise Problem("Say whose pictures to learn from: --index NAME --upstream URL")
    with _bar("Looking") as bar:
        steps = bar.add_task("")
        result = await relink(
            settings,
            index,
            field,
            output,
            api_key,
            lambda n, of: bar.update(steps, completed=n, total=of),
        )
    console.print("The measure is the reciprocal rank at which a picture finds its own text.")
    _announce(output, *result, partial(with_link, field))


def _announce(
    output: Path,
    model: ModelFile,
    contest: Contest,
    is_swapped: bool,
    use: Callable[[Path], Pipeline],
) -> None:
    console.print(str(contest))
    if is_swapped:
        console.print(f"Wrote version {model.version} to {output}. To serve it:\n", soft_wrap=True)
        console.print(tuning.as_toml("learned", use(output)), soft_wrap=True)
    else:
        console.print(f"It did not win, so {output} is as it was.", soft_wrap=True)


def _bar(label: str) -> Progress:
    return progress_bar(label, console=console, transient=True, disable=not console.is_terminal)


@dataclass(frozen=True)
class _Given:
    judgments: Path | None
    queries: Path | None
    split: str
    uses_clicks: bool
    days: float
    source: Source

    async def cases(
        self, settings: Settings, needs: Pipeline, with_unjudged: bool = False
    ) -> list[Case]:
        if self.uses_clicks:
            if self.judgments or self.queries:
                raise Problem("Give --clicks, or judgments and queries, but not both.")
            task, labels, bias = await from_clicks(
                settings, self.source, self.days, _MOST_LOGGED_QUERIES
            )
            console.print(f"Attention falls with rank to the power of {bias:.2f}.")
        else:
            task = read_task(self.judgments, self.queries, split=self.split)
            labels = Labels(task.grades, task.subtopics)
            if with_unjudged and self.queries:
                task = replace(task, queries=read_queries(self.queries) | task.queries)
        with _bar("Searching") as bar:
            steps = bar.add_task("", total=len(task.queries))
            return await collect(
                settings, task, labels, self.source, needs, lambda: bar.advance(steps)
            )

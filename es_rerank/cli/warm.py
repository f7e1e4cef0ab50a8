"""`es-rerank warm`."""

import os
import time
from typing import Annotated

import msgspec
import typer

from es_rerank import warming
from es_rerank.cli.running import (
    ApiKeyOption,
    ConfigOption,
    UpstreamOption,
    console,
    progress_bar,
    run,
)
from es_rerank.errors import Problem
from es_rerank.settings import IndexSettings, Settings, load_settings


def warm(
    index: Annotated[str, typer.Argument(help="An index, alias or pattern.")],
    upstream: UpstreamOption = None,
    config: ConfigOption = None,
    api_key: ApiKeyOption = None,
    field: Annotated[
        str | None, typer.Option(help="Embed this field alone, for retrievers that name it.")
    ] = None,
) -> None:
    """Embed an index's documents ahead of searches. Stop it at any time: a new run resumes."""

    async def command() -> None:
        settings = load_settings(config, os.environ, upstream=upstream)
        if field:
            settings = msgspec.structs.replace(settings, indices={"*": IndexSettings((field,))})
        await warm_with_progress(settings, index, api_key)

    if not run(command):
        console.print("Stopped. Run the same command to resume.")
        raise typer.Exit(130)


async def warm_with_progress(settings: Settings, index: str, api_key: str | None = None) -> None:
    start = time.monotonic()
    progress = progress_bar("Embedding", console=console)
    task = progress.add_task("")

    def show(tally: warming.Progress) -> None:
        progress.update(task, total=tally.total, completed=tally.seen)
        progress.start()

    try:
        tally = await warming.warm(settings, index, show, api_key)
    finally:
        if progress.live.is_started:
            progress.stop()
    if tally.seen and tally.without_text == tally.seen and not tally.pictures:
        raise Problem(f"No document of {index!r} has text. Name its `fields` in the settings.")
    fields = ", ".join(tally.fields.paths) if tally.fields else "guessed from each document"
    console.print(
        f"{tally.seen} documents in {time.monotonic() - start:.1f} s: {tally.embedded} embedded, "
        f"{tally.already_stored} already stored, {tally.without_text} without text. "
        f"Fields: {fields}.",
        soft_wrap=True,
    )
    if tally.pictures:
        console.print(f"{tally.pictures} pictures were new.")
    if tally.multilingual:
        console.print(f"{tally.multilingual} are not in English, and use the multilingual model.")
    if tally.evicted:
        console.print(f"The store is full and dropped {tally.evicted} entries. Raise store_max_mb.")

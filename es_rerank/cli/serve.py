"""`es-rerank serve`."""

import asyncio
import logging
import os
from typing import Annotated

import typer

from es_rerank.app import serving
from es_rerank.cli.running import ConfigOption, PortOption, UpstreamOption, run
from es_rerank.settings import load_settings

log = logging.getLogger(__name__)


def serve(
    upstream: UpstreamOption = None,
    port: PortOption = None,
    host: Annotated[str | None, typer.Option(help="Where to listen: 127.0.0.1 by default.")] = None,
    config: ConfigOption = None,
) -> None:
    """Run the proxy."""

    async def command() -> None:
        settings = load_settings(config, os.environ, upstream=upstream, port=port, host=host)
        async with serving(settings) as url:
            log.info("Ready on %s, in front of %s", url, settings.upstream)
            await asyncio.Event().wait()

    run(command)

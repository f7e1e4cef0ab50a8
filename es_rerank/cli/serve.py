"""`es-rerank serve`."""

import logging
import os
import resource
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from es_rerank.cli.running import ConfigOption, PortOption, UpstreamOption, run
from es_rerank.cli.workers import supervise, work
from es_rerank.logs import configure_logs
from es_rerank.settings import load_settings

log = logging.getLogger(__name__)


def serve(
    upstream: UpstreamOption = None,
    port: PortOption = None,
    host: Annotated[str | None, typer.Option(help="Where to listen: 127.0.0.1 by default.")] = None,
    workers: Annotated[int | None, typer.Option(help="How many processes to serve with.")] = None,
    config: ConfigOption = None,
) -> None:
    """Run the proxy. SIGHUP reloads its settings."""
    flags = {"upstream": upstream, "port": port, "host": host, "workers": workers}
    reread = partial(load_settings, config, dict(os.environ), **flags)

    async def command() -> None:
        settings = reread()
        configure_logs(settings.log_format, is_server=True)
        _allow_many_connections()

        def announce(url: str) -> None:
            engine = ", ".join(map(str, settings.upstream_urls()))
            log.info("Ready on %s, in front of %s", url, engine, extra={"url": url})

        await (supervise if settings.workers > 1 else work)(settings, reread, announce)

    run(command)


def _allow_many_connections() -> None:
    """Each request takes two, and the usual limit is 1,024 files."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

"""Building the running proxy from its settings, and taking it down again."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from es_rerank.errors import Problem
from es_rerank.proxy.messages import Call, Headers
from es_rerank.proxy.server import Proxy
from es_rerank.proxy.upstream import MAX_HEADER_BYTES, EngineUnreachable, Upstream
from es_rerank.resources import open_reranker
from es_rerank.settings import Settings

_SHUTDOWN_SECONDS = 10

log = logging.getLogger(__name__)

# aiohttp logs a malformed request with its text, which may hold a query or credentials. The
# caller has been sent a 400 that names the fault.
http_log = logging.getLogger("es_rerank.http")
http_log.addFilter(lambda r: not (r.exc_info and isinstance(r.exc_info[1], HttpProcessingError)))


@asynccontextmanager
async def serving(settings: Settings) -> AsyncIterator[str]:
    """Yields the proxy's URL once its models have loaded. It takes requests before that."""
    url = settings.upstream_url()
    if url.user or url.password:
        raise Problem(
            "Take the credentials out of `upstream`. The proxy has none of its own: "
            "each caller's are passed on."
        )
    async with AsyncExitStack() as stack:
        upstream = Upstream(url, settings.upstream_ca)
        stack.push_async_callback(upstream.aclose)
        reranker = await stack.enter_async_context(open_reranker(settings))

        proxy = Proxy(settings, upstream, reranker)
        server = web.Server(
            proxy.handle,
            handler_cancellation=True,
            auto_decompress=False,
            logger=http_log,
            access_log=None,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        runner = web.ServerRunner(server, shutdown_timeout=_SHUTDOWN_SECONDS)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, settings.host, settings.port, backlog=1024).start()
        except OSError as error:
            place = f"{settings.host}:{settings.port}"
            raise Problem(f"Cannot listen on {place}: {error.strerror}") from None
        stack.callback(asyncio.create_task(_report_if_unreachable(upstream)).cancel)

        for name in settings.standing_pipelines:
            await reranker.load_models(settings.pipeline_named(name))
        proxy.is_ready = True
        yield str(URL.build(scheme="http", host=settings.host, port=runner.addresses[0][1]))


async def _report_if_unreachable(upstream: Upstream) -> None:
    """Not fatal: beside an engine that is still starting, the proxy should wait for it."""
    try:
        await upstream.fetch(Call("HEAD", "/", "", Headers()))
    except EngineUnreachable as error:
        log.warning("%s. Requests will get a 502 until it answers.", upstream.complaint(error))

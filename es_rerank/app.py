"""Building the running proxy from its settings, changing them, and taking it down again."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from es_rerank import metrics
from es_rerank.engine.catalogue import FieldCatalogue
from es_rerank.engine.lending import CertificateIsAUser
from es_rerank.engine.messages import Call, Headers
from es_rerank.engine.upstream import MAX_HEADER_BYTES, Upstream
from es_rerank.errors import Problem
from es_rerank.pipeline.reranker import Reranker
from es_rerank.protocol.errors import HttpError
from es_rerank.proxy.cohere import CohereEndpoint
from es_rerank.proxy.console import Console
from es_rerank.proxy.events import EventsEndpoint
from es_rerank.proxy.own import OwnEndpoints
from es_rerank.proxy.server import Proxy
from es_rerank.proxy.writes import WriteFollower
from es_rerank.resources import open_ledger, open_reranker
from es_rerank.searching.reranking import Reranking
from es_rerank.settings import Settings
from es_rerank.storage.ledger import LedgerClerk
from es_rerank.storage.orders import PageOrders
from es_rerank.storage.spool import Spool
from es_rerank.tls import listening_context, load_certificate
from es_rerank.tracking.journal import Journal
from es_rerank.tracking.records import Records
from es_rerank.tracking.steering import Steering
from es_rerank.tracking.visits import Visits

FINISH_SECONDS = 25
"""For requests that are under way at a stop. Kubernetes allows 30 in all by default."""

_BACKLOG = 4096

log = logging.getLogger(__name__)

# aiohttp logs a malformed request with its text, which may hold a query or credentials. The
# caller has been sent a 400 that names the fault.
http_log = logging.getLogger("es_rerank.http")
http_log.addFilter(lambda r: not (r.exc_info and isinstance(r.exc_info[1], HttpProcessingError)))


@dataclass(frozen=True)
class Crew:
    """What a worker shares with the others."""

    sockets: Sequence[socket.socket]
    folder: Path
    on_reload: Callable[[], None]
    """Tells the others that this one was asked to reload."""
    is_replacement: bool = False
    """The others are serving, so this one takes no request until it is ready."""


@dataclass(frozen=True)
class Parts:
    """What is opened once, and outlasts a reload."""

    upstream: Upstream
    reranker: Reranker
    orders: PageOrders
    journal: Journal | None
    steering: Steering | None


class App:
    def __init__(
        self, settings: Settings, reread: Callable[[], Settings], parts: Parts, crew: Crew | None
    ) -> None:
        upstream, reranker = parts.upstream, parts.reranker
        self.url = ""
        self.tls = listening_context(settings)
        self._settings, self._reread, self._parts, self._crew = settings, reread, parts, crew
        self._reloading = asyncio.Lock()
        self._catalogue = FieldCatalogue(upstream, settings)
        self._reranking = Reranking(settings, reranker, upstream, self._catalogue, parts.orders)
        self.writes = WriteFollower(settings, upstream, self._catalogue, reranker.models)
        self.own = OwnEndpoints(settings, self._reload_everywhere)
        self.own.add("POST", "v2/rerank", CohereEndpoint(self._reranking).handle)
        self.own.add("POST or OPTIONS", "events", EventsEndpoint(settings, parts.journal).handle)
        for route in Console(self.own, parts.steering).routes():
            self.own.add(*route)
        visits = Visits(upstream, parts.journal, parts.steering)
        self.proxy = Proxy(upstream, self._reranking, self.writes, self.own, visits)

    async def load_models(self, settings: Settings) -> None:
        """A model server that is down is no reason to refuse searches."""
        for name in settings.standing_pipelines:
            await self._parts.reranker.models.load(
                settings.pipeline_named(name), needs_servers=False
            )

    async def reload(self) -> None:
        """Raises Problem, and changes nothing, if the new settings are bad."""
        async with self._reloading:
            try:
                settings = self._settings.succeeded_by(self._reread())
                require_no_credentials(settings)
                listening_context(settings)
                await self.load_models(settings)
                self._parts.upstream.configure(settings)
            except Problem as problem:
                metrics.reloads("refused").inc()
                log.error("The settings are unchanged. %s", problem)
                raise
            if self.tls:
                load_certificate(self.tls, settings)
            self._settings = self._catalogue.settings = self._reranking.settings = settings
            self.writes.settings = self.own.settings = settings
            if self._parts.steering:
                self._parts.steering.configure(settings)
            metrics.reloads("applied").inc()
            log.info("The settings have been reloaded.")

    async def drain(self, sites: Sequence[web.BaseSite]) -> None:
        """Turns load balancers away, then new connections, and lets requests finish."""
        was_ready, self.own.status = self.own.status == "ok", "draining"
        if was_ready:
            metrics.workers_ready.dec()
            await asyncio.sleep(self._settings.drain_seconds)
        for site in sites:
            await site.stop()
        give_up = time.monotonic() + FINISH_SECONDS
        await asyncio.sleep(0.05)  # For a request whose connection has just been accepted.
        while self.proxy.in_flight and time.monotonic() < give_up:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def _reload_everywhere(self) -> None:
        await self.reload()
        if self._crew:
            self._crew.on_reload()


@asynccontextmanager
async def serving(
    settings: Settings, reread: Callable[[], Settings] | None = None, crew: Crew | None = None
) -> AsyncIterator[App]:
    """Yields the proxy once its models have loaded. It takes requests before that."""
    require_no_credentials(settings)
    async with AsyncExitStack() as stack:
        parts = await _open_parts(stack, settings, crew)
        app = App(settings, reread or (lambda: settings), parts, crew)
        stack.callback(app.writes.close)
        if crew and crew.is_replacement:
            await app.load_models(settings)

        sockets = crew.sockets if crew else listen(settings)
        app.url = url_of(settings, sockets)
        server = web.Server(
            app.proxy.handle,
            handler_cancellation=True,
            auto_decompress=False,
            logger=http_log,
            access_log=None,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        runner = web.ServerRunner(server, shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        sites = [web.SockSite(runner, s, ssl_context=app.tls, backlog=_BACKLOG) for s in sockets]
        for site in sites:
            await site.start()
        stack.push_async_callback(app.drain, sites)
        stack.callback(asyncio.create_task(_look_at_the_engine(parts.upstream)).cancel)

        await app.load_models(settings)
        app.own.status = "ok"
        metrics.workers_ready.inc()
        yield app


async def _open_parts(stack: AsyncExitStack, settings: Settings, crew: Crew | None) -> Parts:
    upstream = await stack.enter_async_context(aclosing(Upstream(settings, serves_others=True)))
    reranker = await stack.enter_async_context(open_reranker(settings))
    ledger = open_ledger(settings, crew.folder if crew else None)
    clerk = await stack.enter_async_context(aclosing(LedgerClerk(ledger))) if ledger else None
    journal = steering = None
    if settings.log_events:
        records = Records(settings, upstream)
        spool = Spool(settings.cache / f"spool-{settings.events_prefix}.sqlite")
        journal = await stack.enter_async_context(aclosing(Journal(spool, records)))
        steering = stack.enter_context(closing(Steering(settings, records)))
    return Parts(upstream, reranker, PageOrders(clerk), journal, steering)


def for_one_command(settings: Settings) -> Settings:
    """For a proxy that a command starts on loopback, and sends its own searches through."""
    nodes = tuple(str(url.with_user(None)) for url in settings.upstream_urls())
    return msgspec.structs.replace(
        settings,
        upstream=nodes,
        host="127.0.0.1",
        port=0,
        workers=1,
        tls_cert=None,
        drain_seconds=0,
        access_log=False,
        log_events=False,
        experiments={},
    )


def listen(settings: Settings, is_shared: bool = False) -> list[socket.socket]:
    """The kernel spreads new connections over shared sockets that have the same port."""
    sockets, port = list[socket.socket](), settings.port
    try:
        found = socket.getaddrinfo(settings.host, port, type=socket.SOCK_STREAM)
        for family, host in dict.fromkeys((family, address[0]) for family, *_, address in found):
            sockets.append(
                socket.create_server(
                    (host, port), family=family, backlog=_BACKLOG, reuse_port=is_shared
                )
            )
            port = sockets[0].getsockname()[1]
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise Problem(f"Cannot listen on {settings.host}:{port}: {cause}") from None
    return sockets


def url_of(settings: Settings, sockets: Sequence[socket.socket]) -> str:
    scheme = "https" if settings.tls_cert else "http"
    return str(URL.build(scheme=scheme, host=settings.host, port=sockets[0].getsockname()[1]))


def require_no_credentials(settings: Settings) -> None:
    if any(url.user or url.password for url in settings.upstream_urls()):
        raise Problem(
            "Take the credentials out of `upstream`. The proxy has none of its own: "
            "each caller's are passed on."
        )


async def _look_at_the_engine(upstream: Upstream) -> None:
    """A node that is down is logged, and not fatal: it may still be starting."""
    try:
        await upstream.fetch(Call("HEAD", "/", "", Headers(), is_read=True))
    except CertificateIsAUser as error:
        log.error("%s", error)
    except HttpError:
        pass

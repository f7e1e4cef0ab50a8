"""Where every request comes in, and is sent one way or another."""

import re
import time

import msgspec
from aiohttp import web

from es_rerank.pipeline.reranker import Reranker
from es_rerank.protocol.errors import HttpError, bad_request
from es_rerank.protocol.media import MAX_BODY_BYTES
from es_rerank.protocol.options import OPTION_HEADERS
from es_rerank.protocol.outcome import Outcome
from es_rerank.protocol.paths import Endpoint, route
from es_rerank.protocol.sniffing import advertise
from es_rerank.proxy.answers import Answer, Forward, Rewritten
from es_rerank.proxy.bridge import Bridge
from es_rerank.proxy.messages import Call, Headers, end_to_end
from es_rerank.proxy.msearch import MsearchEndpoint
from es_rerank.proxy.reranking import Reranking
from es_rerank.proxy.search import SearchEndpoint
from es_rerank.proxy.streaming import SMALL_BODY_BYTES, relay, take_body
from es_rerank.proxy.upstream import EngineUnreachable, Upstream
from es_rerank.settings import Settings

_NOT_FORWARDED = {"host", "expect", *map(str.lower, OPTION_HEADERS)}
_NEVER_RERANKED = {
    Endpoint.SCROLL: "scroll",
    Endpoint.ASYNC_SEARCH: "async_search",
    Endpoint.MSEARCH_TEMPLATE: "template",
}
_HOST = re.compile(r"(?P<name>[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(?::(?P<port>[0-9]+))?")


class Proxy:
    def __init__(self, settings: Settings, upstream: Upstream, reranker: Reranker) -> None:
        reranking = Reranking(settings, reranker, upstream)
        self.is_ready = False
        self._upstream = upstream
        self._reranker = reranker
        self._bridge = Bridge(upstream)
        self._single = SearchEndpoint(upstream, reranking)
        self._multi = MsearchEndpoint(upstream, reranking)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path, _, query = request.raw_path.partition("?")
        endpoint, index = route(request.method, path)
        is_search = endpoint not in (Endpoint.OTHER, Endpoint.OWN, Endpoint.SNIFF)
        extra = Headers()
        try:
            if not path.startswith("/"):
                raise bad_request("the request target must be a path")
            if endpoint is Endpoint.OWN:
                return self._own(path)
            body = await take_body(request, MAX_BODY_BYTES if is_search else SMALL_BODY_BYTES)
            headers = end_to_end(request.headers, _NOT_FORWARDED)
            own = {
                name: request.headers[name] for name in OPTION_HEADERS if name in request.headers
            }
            call = await self._bridge.adapt(
                Call(request.method, path, query, headers, body, own), extra
            )
            if is_search:
                return await self._search(request, call, endpoint, index, extra)
            if endpoint is Endpoint.SNIFF:
                return await self._sniff(request, call, extra)
            return await relay(request, await self._upstream.open(call), extra)
        except HttpError as error:
            if is_search:
                unreachable = isinstance(error, EngineUnreachable)
                reason = "engine_unreachable" if unreachable else "bad_option"
                extra["X-Rerank"] = str(Outcome("skipped", reason))
            return _json(error.status, error.body(), extra)

    async def _search(
        self, request: web.BaseRequest, call: Call, endpoint: Endpoint, index: str, extra: Headers
    ) -> web.StreamResponse:
        start = time.perf_counter()
        answer = await self._answer(call, endpoint, index)
        extra["X-Rerank"] = answer.outcome
        elapsed = time.perf_counter() - start
        if isinstance(answer, Rewritten):
            extra["Server-Timing"] = _timing(answer.reply.seconds, elapsed - answer.reply.seconds)
            return answer.response(request, extra)
        source = await self._upstream.open(answer.call)
        extra["Server-Timing"] = _timing(time.perf_counter() - start - elapsed, elapsed)
        return await relay(request, source, extra)

    async def _answer(self, call: Call, endpoint: Endpoint, index: str) -> Answer:
        if endpoint in _NEVER_RERANKED or not isinstance(call.body, bytes):
            return Forward(
                call, str(Outcome("skipped", _NEVER_RERANKED.get(endpoint, "too_large")))
            )
        if endpoint is Endpoint.MSEARCH:
            return await self._multi.search(call, call.body, index)
        return await self._single.search(call, call.body, index, endpoint is Endpoint.TEMPLATE)

    async def _sniff(self, request: web.BaseRequest, call: Call, extra: Headers) -> web.Response:
        """The address by which this client came is the one that is sure to work for it."""
        if not (host := _HOST.fullmatch(request.host)):
            raise bad_request("the Host header is not a host and port")
        port = host["port"] or (443 if request.headers.get("X-Forwarded-Proto") == "https" else 80)
        reply = await self._upstream.fetch(call)
        body = advertise(reply.body, f"{host['name']}:{port}")
        return Rewritten(reply, body).response(request, extra)

    def _own(self, path: str) -> web.Response:
        if path.rstrip("/") != "/_rerank/health":
            raise HttpError(404, "resource_not_found_exception", f"no such endpoint [{path}]")
        if not self.is_ready:
            return _json(503, msgspec.json.encode({"status": "loading"}))
        return _json(200, msgspec.json.encode({"status": "ok", "backlog": self._reranker.backlog}))


def _json(status: int, body: bytes, headers: Headers | None = None) -> web.Response:
    return web.Response(status=status, body=body, headers=headers, content_type="application/json")


def _timing(engine_seconds: float, own_seconds: float) -> str:
    return f"engine;dur={engine_seconds * 1000:.1f}, rerank;dur={own_seconds * 1000:.1f}"

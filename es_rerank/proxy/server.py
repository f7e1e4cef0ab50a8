"""Where every request comes in, and is sent one way or another."""

import hashlib
import logging
import re
import time
from collections.abc import AsyncIterator

from aiohttp import web

from es_rerank import metrics
from es_rerank.engine.messages import Call, Headers, end_to_end
from es_rerank.engine.upstream import Upstream
from es_rerank.protocol.errors import HttpError, bad_request
from es_rerank.protocol.limits import LimitExceeded
from es_rerank.protocol.options import OPTION_HEADERS
from es_rerank.protocol.outcome import Outcome
from es_rerank.protocol.paths import SEARCHES, Endpoint, is_read, route
from es_rerank.protocol.sniffing import advertise
from es_rerank.proxy.bridge import bridged
from es_rerank.proxy.own import OwnEndpoints
from es_rerank.proxy.streaming import SMALL_BODY_BYTES, relay, take_body, take_whole_body
from es_rerank.proxy.writes import MAX_RECEIPT_BYTES, WriteFollower
from es_rerank.searching.answers import Answer, Forward, Rewritten, announce, json_response
from es_rerank.searching.batch import Batch
from es_rerank.searching.msearch import MsearchEndpoint
from es_rerank.searching.rank_eval import RankEvalEndpoint
from es_rerank.searching.reranking import Reranking
from es_rerank.searching.search import SearchEndpoint
from es_rerank.tracking.visits import Visits

_NOT_FORWARDED = {"host", "expect", *map(str.lower, OPTION_HEADERS)}
_NEVER_RERANKED = {
    Endpoint.SCROLL: "scroll",
    Endpoint.ASYNC_SEARCH: "async_search",
}
# A search's answer is held up to this size, so that one that breaks off can become a 502.
_HELD_ANSWER_BYTES = 4 * 2**20
_HOST = re.compile(r"(?P<name>[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(?::(?P<port>[0-9]+))?")

access_log = logging.getLogger("es_rerank.access")


class Proxy:
    def __init__(
        self,
        upstream: Upstream,
        reranking: Reranking,
        writes: WriteFollower,
        own: OwnEndpoints,
        visits: Visits,
    ) -> None:
        self.in_flight = 0
        self._upstream = upstream
        self._reranking = reranking
        self._writes = writes
        self._own = own
        self._single = SearchEndpoint(upstream, reranking, visits)
        self._multi = MsearchEndpoint(upstream, reranking, self._single, Batch(upstream, reranking))
        self._rank_eval = RankEvalEndpoint(upstream, reranking, self._single)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        start, extra = time.perf_counter(), Headers()
        path, _, query = request.raw_path.partition("?")
        endpoint, index = route(request.method, path)
        self.in_flight += 1
        try:
            if not path.startswith("/"):
                raise bad_request("the request target must be a path")
            if endpoint is Endpoint.OWN:
                return await self._own.handle(request, path)
            call = await bridged(
                await self._call(request, endpoint, path, query), self._upstream, extra
            )
            response = await self._respond(request, call, endpoint, index, extra)
        except HttpError as error:
            if endpoint in SEARCHES:
                announce([Outcome("skipped", _reason_for(error))], extra)
            response = json_response(error.status, error.body(), extra)
        finally:
            self.in_flight -= 1
        if self._own.status == "draining":
            response.force_close()
        metrics.responses(f"{response.status // 100}xx").inc()
        if self._reranking.settings.access_log:
            _log_access(request, endpoint, response.status, extra, time.perf_counter() - start)
        return response

    async def _call(
        self, request: web.BaseRequest, endpoint: Endpoint, path: str, query: str
    ) -> Call:
        body: bytes | AsyncIterator[bytes]
        if endpoint in SEARCHES:
            body = await take_whole_body(request, self._reranking.settings.max_body_bytes)
        else:
            body = await take_body(request)
        return Call(
            request.method,
            path,
            query,
            end_to_end(request.headers, _NOT_FORWARDED),
            body,
            {name: request.headers[name] for name in OPTION_HEADERS if name in request.headers},
            is_read=isinstance(body, bytes) and is_read(request.method, endpoint, query),
            certificate=_certificate(request),
        )

    async def _respond(
        self, request: web.BaseRequest, call: Call, endpoint: Endpoint, index: str, extra: Headers
    ) -> web.StreamResponse:
        if endpoint in SEARCHES:
            return await self._search(request, call, endpoint, index, extra)
        if endpoint is Endpoint.SNIFF:
            return await self._sniff(request, call, extra)
        if endpoint is Endpoint.WRITE and self._reranking.settings.embed_writes:
            reply = await self._upstream.send(call, MAX_RECEIPT_BYTES)
            self._writes.follow(call, index, reply)
        else:
            reply = await self._upstream.send(call, SMALL_BODY_BYTES, may_be_live=True)
        return await relay(request, reply, extra)

    async def _search(
        self, request: web.BaseRequest, call: Call, endpoint: Endpoint, index: str, extra: Headers
    ) -> web.StreamResponse:
        start = time.perf_counter()
        answer = await self._answer(call, endpoint, index)
        if isinstance(answer, Rewritten):
            reply = answer.reply
        else:
            reply = await self._upstream.send(answer.call, _HELD_ANSWER_BYTES)
        await self._reranking.orders.shared()
        announce(answer.outcomes, extra)
        _time(reply.seconds, time.perf_counter() - start - reply.seconds, extra)
        if isinstance(answer, Rewritten):
            return answer.response(request, extra)
        return await relay(request, reply, extra)

    async def _answer(self, call: Call, endpoint: Endpoint, index: str) -> Answer:
        if endpoint in _NEVER_RERANKED:
            return Forward(call, [Outcome("skipped", _NEVER_RERANKED[endpoint])])
        if endpoint in (Endpoint.MSEARCH, Endpoint.MSEARCH_TEMPLATE):
            return await self._multi.search(call, index, endpoint is Endpoint.MSEARCH_TEMPLATE)
        if endpoint is Endpoint.RANK_EVAL:
            return await self._rank_eval.evaluate(call, index)
        return await self._single.search(call, index, endpoint is Endpoint.TEMPLATE)

    async def _sniff(self, request: web.BaseRequest, call: Call, extra: Headers) -> web.Response:
        """The address by which this client came is the one that is sure to work for it."""
        if not (host := _HOST.fullmatch(request.host)):
            raise bad_request("the Host header is not a host and port")
        is_secure = request.secure or request.headers.get("X-Forwarded-Proto") == "https"
        reply = await self._upstream.fetch(call)
        body = advertise(reply.body, f"{host['name']}:{host['port'] or (443 if is_secure else 80)}")
        return Rewritten(reply, body).response(request, extra)


def _certificate(request: web.BaseRequest) -> bytes:
    tls = request.get_extra_info("ssl_object")
    return hashlib.sha256(tls.getpeercert(binary_form=True) or b"").digest() if tls else b""


def _reason_for(error: HttpError) -> str:
    if isinstance(error, LimitExceeded):
        return "over_limit"
    return "engine_unreachable" if error.status >= 500 else "bad_option"


def _time(engine_seconds: float, own_seconds: float, headers: Headers) -> None:
    metrics.search_seconds("engine").observe(engine_seconds)
    metrics.search_seconds("rerank").observe(own_seconds)
    timing = f"engine;dur={engine_seconds * 1000:.1f}, rerank;dur={own_seconds * 1000:.1f}"
    headers["Server-Timing"] = timing


def _log_access(
    request: web.BaseRequest, endpoint: Endpoint, status: int, extra: Headers, seconds: float
) -> None:
    """Without the path, which may hold a document's id, and the query string."""
    details = {
        "method": request.method,
        "endpoint": endpoint.name.lower(),
        "status": status,
        "ms": round(seconds * 1000, 1),
        "rerank": extra.get("X-Rerank"),
    }
    access_log.info("%s %s %s %s ms %s", *details.values(), extra=details)

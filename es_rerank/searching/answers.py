"""The two ways in which a search ends."""

import gzip
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from aiohttp import web

from es_rerank import metrics
from es_rerank.engine.messages import Call, Headers, Reply
from es_rerank.engine.upstream import Upstream
from es_rerank.protocol.media import accepts_gzip
from es_rerank.protocol.outcome import Outcome, summarise


@dataclass(frozen=True, slots=True)
class Forward:
    """Send the caller's own request, and stream back whatever the engine says."""

    call: Call
    outcomes: Sequence[Outcome]


@dataclass(frozen=True, slots=True)
class Rewritten:
    """The engine's status and headers, with a new body."""

    reply: Reply
    body: bytes
    outcomes: Sequence[Outcome] = ()

    @classmethod
    def unchanged(cls, reply: Reply, outcome: Outcome) -> Self:
        return cls(reply, reply.body, [outcome])

    def response(self, request: web.BaseRequest, extra: Headers) -> web.Response:
        headers, body = self.reply.headers, self.body
        headers.update(extra)
        headers.popall("Content-Length", None)
        if accepts_gzip(request.headers):
            headers["Content-Encoding"] = "gzip"
            body = gzip.compress(body, compresslevel=1, mtime=0)
        return web.Response(status=self.reply.status, headers=headers, body=body)


Answer = Forward | Rewritten


async def held(answer: Answer, upstream: Upstream) -> Reply:
    """The whole answer, for a request of which this search is only a part."""
    if isinstance(answer, Forward):
        return await upstream.fetch(answer.call)
    return replace(answer.reply, body=answer.body)


def announce(outcomes: Sequence[Outcome], headers: Headers) -> None:
    headers["X-Rerank"] = summarise(outcomes)
    for outcome in outcomes:
        metrics.searches(outcome.status, outcome.reason or "", outcome.pipeline or "").inc()


def json_response(status: int, body: bytes, headers: Headers | None = None) -> web.Response:
    return web.Response(status=status, body=body, headers=headers, content_type="application/json")

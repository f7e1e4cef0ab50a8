"""Moving bodies between the caller and the engine in constant memory."""

import asyncio
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web

from es_rerank.engine.messages import Headers, Reply
from es_rerank.protocol.errors import HttpError
from es_rerank.protocol.limits import body_too_large

SMALL_BODY_BYTES = 65_536
"""Up to this size, one read and one write are quicker than streaming."""

_BODY_SECONDS = 60


async def take_body(request: web.BaseRequest) -> bytes | AsyncIterator[bytes]:
    """The request's body: whole if it is small, otherwise as a stream."""
    if not request.body_exists:
        return b""
    _invite_body(request)
    if request.content_length is not None and request.content_length <= SMALL_BODY_BYTES:
        return await request.content.read()
    return request.content.iter_any()


async def take_whole_body(request: web.BaseRequest, limit: int) -> bytes:
    """Raises HttpError for one that is past the limit, or that does not arrive."""
    if (request.content_length or 0) > limit:
        raise body_too_large(limit)
    _invite_body(request)
    body = bytearray(request.content.read_nowait())
    if not request.content.at_eof():
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while len(body) <= limit and (chunk := await request.content.readany()):
                    body += chunk
        except TimeoutError:
            reason = f"the search's body did not arrive within {_BODY_SECONDS} seconds"
            raise HttpError(408, "timeout_exception", reason) from None
    if len(body) > limit:
        raise body_too_large(limit)
    return bytes(body)


def _invite_body(request: web.BaseRequest) -> None:
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def relay(request: web.BaseRequest, reply: Reply, extra: Headers) -> web.StreamResponse:
    """Pass the engine's response on as it is, with extra headers."""
    reply.headers.update(extra)
    if not reply.rest and request.method != "HEAD":
        return web.Response(status=reply.status, headers=reply.headers, body=reply.body)
    response = web.StreamResponse(status=reply.status, headers=reply.headers)
    try:
        await response.prepare(request)
        if reply.rest:
            await response.write(reply.body)
            async for chunk in reply.rest.content.iter_any():
                await response.write(chunk)
    except (aiohttp.ClientError, ConnectionError):
        # The status has gone out. Only a broken connection can say that the body is short.
        if request.transport:
            request.transport.abort()
    finally:
        reply.close()
    return response

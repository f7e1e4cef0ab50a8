"""Moving bodies between the caller and the engine in constant memory."""

from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web

from es_rerank.proxy.messages import Headers, end_to_end
from es_rerank.proxy.upstream import read_all

SMALL_BODY_BYTES = 65_536
"""Up to this size, one read and one write are quicker than streaming."""


async def take_body(request: web.BaseRequest, limit: int) -> bytes | AsyncIterator[bytes]:
    """The request's body: whole if it fits the limit, otherwise as a stream."""
    if not request.body_exists:
        return b""
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    head = bytearray()
    if (request.content_length or 0) <= limit:
        while len(head) <= limit:
            if not (chunk := await request.content.readany()):
                return bytes(head)
            head += chunk
    return _resume(bytes(head), request.content)


async def _resume(head: bytes, rest: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    if head:
        yield head
    async for chunk in rest.iter_any():
        yield chunk


async def relay(
    request: web.BaseRequest, source: aiohttp.ClientResponse, extra: Headers
) -> web.StreamResponse:
    """Pass the engine's response on as it is, with extra headers."""
    async with source:
        headers = end_to_end(source.headers)
        headers.update(extra)
        length = source.content_length
        if request.method != "HEAD" and length is not None and length <= SMALL_BODY_BYTES:
            body = await read_all(source)
            return web.Response(status=source.status, headers=headers, body=body)
        response = web.StreamResponse(status=source.status, headers=headers)
        try:
            await response.prepare(request)
            async for chunk in source.content.iter_any():
                await response.write(chunk)
        except (aiohttp.ClientError, ConnectionError):
            # The status has gone out. Only a broken connection can say that the body is short.
            if request.transport:
                request.transport.abort()
        return response

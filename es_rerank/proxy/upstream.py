"""The connection to the engine, with every helpful default of an HTTP client turned off."""

import math
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import aiohttp
from yarl import URL

from es_rerank.errors import Problem
from es_rerank.protocol.errors import HttpError
from es_rerank.protocol.outcome import skipped
from es_rerank.proxy.messages import Call, Headers, Reply, end_to_end

MAX_HEADER_BYTES = 65_536

_CONNECT_SECONDS = 5


class EngineUnreachable(HttpError):
    def __init__(self, cause: Exception) -> None:
        timed_out = isinstance(cause, TimeoutError)
        self.cause = str(cause) or type(cause).__name__
        super().__init__(
            504 if timed_out else 502,
            "upstream_exception",
            f"es_rerank got no answer from the engine: {self.cause}",
        )


class Upstream:
    def __init__(self, url: URL, ca_file: str | None = None) -> None:
        self.address = str(url.with_user(None)).rstrip("/")
        self.is_elasticsearch = False
        """Going by its answers so far."""
        try:
            tls = ssl.create_default_context(cafile=ca_file) if ca_file else True
        except OSError as error:
            raise Problem(f"Cannot read upstream_ca, {ca_file}: {error}") from None
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            # A jar would send one caller's cookie with the next caller's request.
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            # A reindex may take hours. The caller decides how long to wait.
            timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS),
            max_field_size=MAX_HEADER_BYTES,
            read_bufsize=2**20,
        )

    async def open(self, call: Call) -> aiohttp.ClientResponse:
        """The response as soon as its headers are in. The caller must release it."""
        # Without encoded=True, `/index/_doc/%2E%2E` would become `/index/`.
        url = URL(self.address + call.path + ("?" + call.query if call.query else ""), encoded=True)
        with _as_unreachable():
            response = await self._session.request(
                call.method,
                url,
                headers=call.headers,
                data=call.body or None,
                allow_redirects=False,
                middlewares=() if call.method in ("GET", "HEAD") else (_never_retry,),
            )
        # Elasticsearch names itself to any known user. A refusal may come from a gateway instead.
        if (named := "X-Elastic-Product" in response.headers) or response.status in (200, 406):
            self.is_elasticsearch = named
        return response

    async def fetch(self, call: Call, max_bytes: float = math.inf) -> Reply:
        """The whole response, uncompressed. Raises KeepEngineOrder if it is too large."""
        headers = call.headers.copy()
        headers.popall("Accept-Encoding", None)
        start, chunks, size = time.perf_counter(), [], 0
        async with await self.open(replace(call, headers=headers)) as response:
            with _as_unreachable():
                while chunk := await response.content.readany():
                    chunks.append(chunk)
                    size += len(chunk)
                    if max(size, response.content_length or 0) > max_bytes:
                        raise skipped("too_large")
        seconds = time.perf_counter() - start
        return Reply(response.status, end_to_end(response.headers), b"".join(chunks), seconds)

    def complaint(self, error: EngineUnreachable) -> str:
        """For the operator, who unlike a caller may be told the engine's address."""
        return f"Cannot reach the engine at {self.address}: {error.cause}"

    async def aclose(self) -> None:
        await self._session.close()


def command_headers(url: URL, api_key: str | None) -> Headers:
    """For a command's own requests, with the credentials that its user gave."""
    headers = Headers({"Content-Type": "application/json"})
    if api_key:
        headers["Authorization"] = f"ApiKey {api_key}"
    elif url.user:
        headers["Authorization"] = aiohttp.encode_basic_auth(url.user, url.password or "")
    return headers


async def read_all(response: aiohttp.ClientResponse) -> bytes:
    with _as_unreachable():
        return await response.read()


@contextmanager
def _as_unreachable() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, TimeoutError) as error:
        raise EngineUnreachable(error) from error


async def _never_retry(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp repeats a PUT or DELETE whose connection broke, unless it fails in another way."""
    with _as_unreachable():
        return await send(request)

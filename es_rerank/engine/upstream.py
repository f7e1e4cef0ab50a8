"""The connection to the engine, with every helpful default of an HTTP client turned off."""

import asyncio
import math
import time
from contextlib import suppress

import aiohttp
from msgspec.structs import replace
from yarl import URL

from es_rerank.engine.lending import LendingGuard, NotVetted
from es_rerank.engine.messages import Call, Headers, Reply, end_to_end
from es_rerank.engine.nodes import Nodes
from es_rerank.protocol.errors import HttpError
from es_rerank.protocol.outcome import skipped
from es_rerank.settings import Settings
from es_rerank.tls import upstream_context

MAX_HEADER_BYTES = 65_536

_CONNECT_SECONDS = 3
_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, NotVetted)
# Another node may do better than one that is starting, stopping or cut off.
_NODE_TROUBLE = (502, 503, 504)


class EngineUnreachable(HttpError):
    def __init__(self, error: Exception) -> None:
        self.was_sent = not isinstance(error, _NOT_CONNECTED)
        self.timed_out = isinstance(error, TimeoutError)
        self.cause = _cause(error)
        super().__init__(
            504 if self.timed_out else 502,
            "upstream_exception",
            f"es_rerank got no answer from the engine: {self.cause}",
        )


class Upstream:
    def __init__(self, settings: Settings, *, serves_others: bool = False) -> None:
        """A command's certificate is its user's own. A server's must not be lent to its callers."""
        self.is_elasticsearch = False
        """Going by its answers so far."""
        self.nodes = Nodes(self._answers)
        self._has_asked = False
        self._serves_others = serves_others
        self.configure(settings)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            # A jar would send one caller's cookie with the next caller's request.
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            # A reindex may take hours. Only reads have a time limit.
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            max_field_size=MAX_HEADER_BYTES,
            read_bufsize=2**20,
        )

    def configure(self, settings: Settings) -> None:
        """All or nothing. Requests under way keep their connections."""
        addresses = [str(url.with_user(None)).rstrip("/") for url in settings.upstream_urls()]
        self._tls = upstream_context(settings)
        self.address = ", ".join(addresses)
        self.nodes.use(addresses)
        self._read_seconds = settings.upstream_timeout_ms / 1000
        is_guarded = self._serves_others and settings.upstream_cert
        self._guard = LendingGuard(self.ask_node) if is_guarded else None

    async def send(self, call: Call, hold_bytes: float, *, may_be_live: bool = False) -> Reply:
        """The reply: whole if it is within `hold_bytes`, and else with the rest to be streamed.

        A live reply, one of no stated length that may come slowly, is not held. A call goes on to
        the next node if nothing was sent, or if it is a read.
        """
        start, nodes = time.perf_counter(), self.nodes.in_turn()
        limit = self._read_seconds * call.patience if call.is_read else None
        troubled, failures = None, list[EngineUnreachable]()
        while nodes:
            address, *nodes = nodes
            try:
                async with asyncio.timeout(limit):
                    if self._guard:
                        await self._guard.vet(address)
                    reply = await self._exchange(address, call, hold_bytes, may_be_live)
            except (aiohttp.ClientError, TimeoutError, NotVetted) as error:
                failure = EngineUnreachable(error)
                if self._serves_others and (failure.timed_out or not failure.was_sent):
                    self.nodes.failed(address, failure.cause, was_slow=failure.was_sent)
                if failure.was_sent:
                    # A kept-alive connection may just have been closed, so it gets one more try.
                    again = [] if any(each.was_sent for each in failures) else [address]
                    may_repeat = call.is_read and not failure.timed_out
                    nodes = [*filter(self.nodes.is_up, nodes), *again] if may_repeat else []
                failures.append(failure)
                continue
            self.nodes.answered(address)
            reply.seconds = time.perf_counter() - start
            if reply.rest or not call.is_read or reply.status not in _NODE_TROUBLE:
                return reply
            troubled, nodes = reply, list(filter(self.nodes.is_up, nodes))
        if troubled:
            return troubled
        raise max(reversed(failures), key=lambda each: each.was_sent)

    async def fetch(self, call: Call, max_bytes: float = math.inf) -> Reply:
        """The whole reply, uncompressed. Raises KeepEngineOrder if it is too large."""
        if "Accept-Encoding" in call.headers:
            call = replace(call, headers=end_to_end(call.headers, {"accept-encoding"}))
        reply = await self.send(call, max_bytes)
        if reply.rest:
            reply.close()
            raise skipped("too_large")
        return reply

    async def identify(self, call: Call) -> bool:
        """Whether it is Elasticsearch. Any answer to a known user tells, even a refusal."""
        if not self._has_asked:
            self._has_asked = (await self.fetch(call.get("/"))).status != 401
        return self.is_elasticsearch

    async def ask_node(self, address: str, path: str, headers: Headers | None = None) -> Reply:
        """A GET of one node. Raises aiohttp's own errors."""
        call = Call("GET", path, "", headers or Headers(), is_read=True)
        async with asyncio.timeout(self._read_seconds):
            return await self._exchange(address, call, math.inf, False)

    def complaint(self, error: EngineUnreachable) -> str:
        """For the operator, who unlike a caller may be told the engine's address."""
        return f"Cannot reach the engine at {self.address}: {error.cause}"

    async def aclose(self) -> None:
        self.nodes.use([])
        await self._session.close()

    async def _exchange(self, address: str, call: Call, hold: float, may_be_live: bool) -> Reply:
        # Without encoded=True, `/index/_doc/%2E%2E` would become `/index/`.
        url = URL(address + call.path + ("?" + call.query if call.query else ""), encoded=True)
        response = await self._session.request(
            call.method,
            url,
            headers=call.headers,
            data=call.body or None,
            allow_redirects=False,
            ssl=self._tls,
            middlewares=() if call.is_read or call.method == "POST" else (_never_retry,),
        )
        # Elasticsearch names itself to any known user. A refusal may come from a gateway instead.
        if (named := "X-Elastic-Product" in response.headers) or response.status in (200, 406):
            self.is_elasticsearch = named
        reply = Reply(response.status, end_to_end(response.headers), b"", rest=response)
        length = response.content_length
        if may_be_live if length is None else length > hold and call.method != "HEAD":
            return reply
        try:
            chunks, size = [], 0
            while size <= hold and (chunk := await response.content.readany()):
                chunks.append(chunk)
                size += len(chunk)
        except BaseException:
            response.close()
            raise
        reply.body = b"".join(chunks)
        if size <= hold:
            response.release()
            reply.rest = None
        return reply

    async def _answers(self, address: str) -> bool:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(_CONNECT_SECONDS):
                return (await self.ask_node(address, "/")).status not in _NODE_TROUBLE
        return False


def command_headers(settings: Settings, api_key: str | None) -> Headers:
    """For a command's own requests, with the credentials that its user gave."""
    headers = Headers({"Content-Type": "application/json"})
    if api_key:
        headers["Authorization"] = f"ApiKey {api_key}"
    elif (url := settings.upstream_urls()[0]).user:
        headers["Authorization"] = aiohttp.encode_basic_auth(url.user, url.password or "")
    return headers


def _cause(error: BaseException) -> str:
    """Without the URL that aiohttp's messages quote, which may hold a query."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return str(error.certificate_error)
        case aiohttp.ClientConnectorError():
            return error.os_error.strerror or str(error.os_error)
        case NotVetted():
            return "it cannot yet say who the client certificate is"
        case TimeoutError():
            return "it took too long"
        case aiohttp.ClientResponseError():
            return "its answer was not HTTP"
    return "the connection broke"


async def _never_retry(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp repeats a PUT or DELETE whose connection broke, unless it fails in another way."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if isinstance(error, _NOT_CONNECTED):
            raise
        raise aiohttp.ClientConnectionError from error

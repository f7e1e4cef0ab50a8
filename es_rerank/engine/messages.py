"""Requests and responses on their way through the proxy."""

import hashlib
import re
from collections.abc import AsyncIterable, Container, Mapping
from dataclasses import dataclass
from typing import Self

import msgspec
from aiohttp import ClientResponse
from msgspec.structs import replace
from multidict import CIMultiDict, MultiMapping

from es_rerank.protocol.media import content_type_for
from es_rerank.protocol.paths import without_params

Headers = CIMultiDict[str]

# RFC 9110, section 7.6.1.
_HOP_BY_HOP = frozenset(
    """connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer
    transfer-encoding upgrade""".split()
)
_IDENTIFYING = re.compile(
    "account|auth|cert|email|group|ident|jwt|key|org|principal|role|run-?as|session|tenant|token"
    "|user(?!-agent)",
    re.I,
)
_OWN_IDENTIFYING = ("X-Rerank-User", "X-Rerank-Session")
# Headers and cookies that change from one request of a caller to the next.
_VOLATILE = re.compile(r"csrf|xsrf|idempotency|^\s*(?:AWSALB|_ga|_gid|__cf|__utm|_dd_|_hj)", re.I)


def end_to_end(headers: MultiMapping[str], also_without: Container[str] = ()) -> Headers:
    """The headers that a proxy passes on, repeats included."""
    named = {n.strip() for v in headers.getall("Connection", ()) for n in v.lower().split(",")}
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if (key := name.lower()) not in _HOP_BY_HOP and key not in named and key not in also_without
    )


class Call(msgspec.Struct, frozen=True):
    """A request to the engine. The path and the query are raw, as the caller sent them."""

    method: str
    path: str
    query: str
    headers: Headers
    body: bytes | AsyncIterable[bytes] = b""
    own_headers: Mapping[str, str] = {}
    """Those addressed to the proxy, which the engine is not sent."""
    is_read: bool = False
    """It may be sent twice, and has a time limit."""
    patience: float = 1.0
    """Its share of that limit."""
    certificate: bytes = b""
    """A hash of the caller's own, if it showed one."""

    @property
    def whole_body(self) -> bytes:
        assert isinstance(self.body, bytes)
        return self.body

    def caller(self) -> bytes:
        """Tells callers apart, by whichever headers may carry their identity."""
        found = [
            (name.lower(), value)
            for name, value in self.headers.items()
            if _IDENTIFYING.search(name) and not _VOLATILE.search(name)
        ]
        found += [(name, self.own_headers.get(name, "")) for name in _OWN_IDENTIFYING]
        if "Authorization" not in self.headers:
            cookies = ";".join(self.headers.getall("Cookie", ())).split(";")
            found += [("", c.strip()) for c in cookies if not _VOLATILE.search(c.partition("=")[0])]
        return hashlib.sha256(self.certificate + ascii(sorted(found)).encode()).digest()

    def with_body(self, body: bytes) -> Self:
        headers = self.headers.copy()
        headers.popall("Content-Length", None)
        headers.popall("Content-Encoding", None)
        if not self.body:
            headers["Content-Type"] = content_type_for(headers.get("Accept", ""))
        return replace(self, headers=headers, body=body)

    def with_json(self, body: bytes) -> Self:
        """Whatever the type of the caller's own body was."""
        return replace(self, body=b"").with_body(body)

    def without(self, params: Container[str]) -> Self:
        return replace(self, query=without_params(self.query, params))

    def widened(self, body: bytes, without_params: Container[str]) -> Self:
        """It gets less time, as the caller's own search is still to be tried if it fails."""
        return replace(self.without(without_params).with_body(body), patience=1 / 3)

    def get(self, path: str, query: str = "") -> Self:
        """Another request for JSON, with this caller's credentials."""
        own = {"accept", "content-encoding", "content-length", "content-type"}
        headers = end_to_end(self.headers, own)
        return type(self)("GET", path, query, headers, is_read=True, certificate=self.certificate)


@dataclass(slots=True)
class Reply:
    status: int
    headers: Headers
    body: bytes
    seconds: float = 0.0
    """How long the engine took to give it."""
    rest: ClientResponse | None = None
    """Where more of the body is to be read, if it is not all held. It must then be closed."""

    def close(self) -> None:
        if self.rest:
            self.rest.release()


class Refused(Exception):
    """The engine's error for a part of a request, which is then the answer to all of it."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply

"""Media types and content encodings."""

import re
import zlib
from collections.abc import Mapping

from es_rerank.protocol.limits import body_too_large, check_nesting
from es_rerank.protocol.outcome import skipped

MAX_READ_BYTES = 4 * 2**20
MAX_READ_CONTAINERS = 100_000
"""Parsing a search with more bytes, or more objects and arrays, would hold up the others."""

_JSON = re.compile(r"\s*application/(?:[\w.]+\+)?(?:json|x-ndjson)\s*(?:;.*)?", re.IGNORECASE)
_OTHER_FORMATS = re.compile("yaml|cbor|smile", re.IGNORECASE)
_VERSIONED = re.compile(r"application/vnd\.elasticsearch\+([\w-]+)(?:\s*;\s*compatible-with=\d+)?")
_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(?:\.0*)?\s*(?:,|$))", re.IGNORECASE)


def json_body(headers: Mapping[str, str], body: bytes, limit: int) -> bytes:
    """The inflated body, if the engine would read it as JSON. Raises HttpError past a limit."""
    if not body:
        return body
    body = inflated(headers, body, limit)
    if not _JSON.fullmatch(headers.get("Content-Type", "")):
        raise skipped("not_json")
    check_nesting(body[:MAX_READ_BYTES])
    return body


def require_readable_size(json: bytes) -> None:
    if len(json) > MAX_READ_BYTES or json.count(b"{") + json.count(b"[") > MAX_READ_CONTAINERS:
        raise skipped("too_large")


def inflated(headers: Mapping[str, str], body: bytes, limit: int) -> bytes:
    encoding = headers.get("Content-Encoding", "identity").lower()
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise skipped("unreadable_body")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | (16 if encoding == "gzip" else 0))
    try:
        body = inflater.decompress(body, limit + 1)
    except zlib.error:
        raise skipped("unreadable_body") from None
    if len(body) > limit:
        raise body_too_large(limit)
    if not inflater.eof or inflater.unused_data:
        raise skipped("unreadable_body")
    return body


def require_json_answer(headers: Mapping[str, str], params: Mapping[str, str]) -> None:
    wishes = headers.get("Accept", "") + headers.get("Content-Type", "")
    if params.get("format", "json") != "json" or _OTHER_FORMATS.search(wishes):
        raise skipped("not_json")


def content_type_for(accept: str) -> str:
    """For a body that the proxy adds: Elasticsearch wants both headers versioned, or neither."""
    versioned = _VERSIONED.search(accept)
    return versioned[0] if versioned else "application/json"


def unversioned(media_types: str) -> str:
    """Elasticsearch's own media types replaced by the plain ones that OpenSearch knows."""
    return _VERSIONED.sub(r"application/\1", media_types)


def accepts_gzip(headers: Mapping[str, str]) -> bool:
    return _GZIP.search(headers.get("Accept-Encoding", "")) is not None

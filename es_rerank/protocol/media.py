"""Media types and content encodings."""

import re
import zlib
from collections.abc import Mapping

from es_rerank.protocol.outcome import skipped

MAX_BODY_BYTES = 4 * 2**20
"""The largest search body that is read, before and after inflating."""

_JSON = re.compile(r"\s*application/(?:[\w.]+\+)?(?:json|x-ndjson)\s*(?:;.*)?", re.IGNORECASE)
_OTHER_FORMATS = re.compile("yaml|cbor|smile", re.IGNORECASE)
_VERSIONED = re.compile(r"application/vnd\.elasticsearch\+([\w-]+)(?:\s*;\s*compatible-with=\d+)?")
_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(?:\.0*)?\s*(?:,|$))", re.IGNORECASE)


def json_body(headers: Mapping[str, str], body: bytes) -> bytes:
    """The inflated body, if the engine would read it as JSON."""
    if not body:
        return body
    if not _JSON.fullmatch(headers.get("Content-Type", "")):
        raise skipped("not_json")
    encoding = headers.get("Content-Encoding", "identity").lower()
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise skipped("unreadable_body")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | (16 if encoding == "gzip" else 0))
    try:
        inflated = inflater.decompress(body, MAX_BODY_BYTES + 1)
    except zlib.error:
        raise skipped("unreadable_body") from None
    if len(inflated) > MAX_BODY_BYTES:
        raise skipped("too_large")
    if not inflater.eof or inflater.unused_data:
        raise skipped("unreadable_body")
    return inflated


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

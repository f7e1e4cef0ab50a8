"""Limits on a search, far above real use. Past one, it is refused before any work is done."""

import re

import numpy as np

from es_rerank.protocol.errors import HttpError

MAX_NESTING = 500
MAX_QUERY_LENGTH = 100_000
MAX_SEARCHES = 10_000

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1


class LimitExceeded(HttpError):
    def __init__(self, status: int, what: str) -> None:
        super().__init__(status, "illegal_argument_exception", f"es_rerank refuses {what}")


def body_too_large(limit: int) -> LimitExceeded:
    what = f"a body of more than {limit:,} bytes, compressed or not; for searches see [max_body_mb]"
    return LimitExceeded(413, what)


def check_nesting(json: bytes) -> None:
    if json.count(b"{") + json.count(b"[") <= MAX_NESTING:
        return
    marks = np.frombuffer(_ESCAPE.sub(b"", json).translate(None, _NOT_STRUCTURE), np.uint8)
    in_string = np.logical_xor.accumulate(marks == ord('"'))
    if _STEPS[marks[~in_string]].cumsum(dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise LimitExceeded(400, f"a search body that is nested more than {MAX_NESTING} deep")


def check_query_length(text: str) -> str:
    if len(text) > MAX_QUERY_LENGTH:
        raise LimitExceeded(400, f"a query text of more than {MAX_QUERY_LENGTH} characters")
    return text


def check_search_count(ndjson: bytes) -> None:
    if ndjson.count(b"\n") // 2 > MAX_SEARCHES:
        raise LimitExceeded(400, f"an _msearch of more than {MAX_SEARCHES} searches")

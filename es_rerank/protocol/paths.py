"""Request paths and URL parameters.

Both are handled in their raw form, and decoded only after splitting: `%2F` inside an index name
is not a separator, and `/a/%5Fsearch` is not a search.
"""

import re
from collections.abc import Container
from enum import Enum, auto
from functools import lru_cache
from urllib.parse import quote, unquote, unquote_plus

from es_rerank.protocol.outcome import skipped


class Endpoint(Enum):
    SEARCH = auto()
    MSEARCH = auto()
    TEMPLATE = auto()
    MSEARCH_TEMPLATE = auto()
    RANK_EVAL = auto()
    SCROLL = auto()
    ASYNC_SEARCH = auto()
    SNIFF = auto()
    WRITE = auto()
    OWN = auto()
    OTHER = auto()


SEARCHES = frozenset(Endpoint) - {Endpoint.SNIFF, Endpoint.WRITE, Endpoint.OWN, Endpoint.OTHER}


_INDEX = r"(?:/(?P<index>[^/]+))?"
_READS = {
    endpoint: re.compile(pattern + "/?")
    for endpoint, pattern in {
        Endpoint.SEARCH: _INDEX + "/_search",
        Endpoint.MSEARCH: _INDEX + "/_msearch",
        Endpoint.TEMPLATE: _INDEX + "/_search/template",
        Endpoint.MSEARCH_TEMPLATE: _INDEX + "/_msearch/template",
        Endpoint.RANK_EVAL: _INDEX + "/_rank_eval",
        Endpoint.SCROLL: "/_search/scroll(?:/[^/]+)?",
        Endpoint.ASYNC_SEARCH: _INDEX + "/(?:_async_search|_plugins/_asynchronous_search)",
        Endpoint.SNIFF: "/_nodes(?:/_all)?/http",
    }.items()
}
_WRITE = re.compile(_INDEX + "/(?:_bulk|_doc(?:/[^/]+)?|(?:_create|_update)/[^/]+)/?")


def route(method: str, raw_path: str) -> tuple[Endpoint, str]:
    """The endpoint, and the decoded index expression ("" if the path has none)."""
    if raw_path.startswith("/_rerank/"):
        return Endpoint.OWN, ""
    if method in ("PUT", "POST") and (match := _WRITE.fullmatch(raw_path)):
        return Endpoint.WRITE, unquote(match["index"] or "")
    if method in ("GET", "POST"):
        for endpoint, pattern in _READS.items():
            if match := pattern.fullmatch(raw_path):
                return endpoint, unquote(match.groupdict().get("index") or "")
    return Endpoint.OTHER, ""


def is_read(method: str, endpoint: Endpoint, raw_query: str) -> bool:
    """Whether the request changes nothing, and is meant to be answered soon."""
    if endpoint in (Endpoint.SCROLL, Endpoint.ASYNC_SEARCH, Endpoint.RANK_EVAL):
        return False  # A cursor moves on, a task is started, or it may take minutes.
    if endpoint in SEARCHES:
        return "scroll=" not in raw_query
    return method in ("GET", "HEAD") and "wait_for" not in raw_query and "timeout" not in raw_query


def index_names(expression: str) -> list[str]:
    """The names and patterns that an expression asks for, without its exclusions."""
    return [name for name in expression.split(",") if not name.startswith("-")]


def covers(pattern: str, expression: str) -> bool:
    """Whether the pattern matches every name that a search of the expression asks for."""
    return all(matches(pattern, name) for name in index_names(expression or "_all"))


def index_path(expression: str) -> str:
    """The raw path of an index expression, for the proxy's own requests."""
    return "/" + quote(expression, safe=",*:")


def read_params(raw_query: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in raw_query.split("&") if pair]
    params = {unquote_plus(name): unquote_plus(value) for name, _, value in pairs}
    # Engines disagree on whether `;` separates parameters, and on which repeat counts.
    if ";" in raw_query or len(params) < len(pairs):
        raise skipped("ambiguous_parameters")
    return params


def without_params(raw_query: str, names: Container[str]) -> str:
    pairs = raw_query.split("&")
    return "&".join(p for p in pairs if p and unquote_plus(p.partition("=")[0]) not in names)


@lru_cache(maxsize=1024)
def _wildcard(pattern: str) -> re.Pattern[str]:
    first, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups keep a pattern with many stars from backtracking exponentially.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""), re.DOTALL)


def matches(pattern: str, name: str) -> bool:
    """The engines' wildcard, in which only `*` is special."""
    return _wildcard(pattern).fullmatch(name) is not None if "*" in pattern else pattern == name

"""What a caller may ask of the proxy, in `ext.es_rerank` or in headers."""

from collections.abc import Mapping
from typing import Annotated

import msgspec

from es_rerank.protocol.body import Body
from es_rerank.protocol.errors import bad_request
from es_rerank.protocol.limits import check_query_length

MAX_WINDOW = 10_000
MAX_DEADLINE_MS = 60_000

WindowSize = Annotated[int, msgspec.Meta(ge=1, le=MAX_WINDOW)]
Coordinate = Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]
DeadlineMs = Annotated[float, msgspec.Meta(ge=0)]

OPTION_HEADERS = {
    "X-Rerank-Pipeline": "pipeline",
    "X-Rerank-Deadline-Ms": "deadline_ms",
    "X-Rerank-User": "user",
    "X-Rerank-Session": "session",
}


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pipeline: str | None = None
    query: Annotated[str, msgspec.Meta(pattern=r"\S")] | None = None
    query_vector: Annotated[tuple[Coordinate, ...], msgspec.Meta(min_length=1)] | None = None
    window: WindowSize | None = None
    deadline_ms: DeadlineMs | None = None
    user: str | None = None
    session: str | None = None

    def __post_init__(self) -> None:
        if self.query_vector and not any(self.query_vector):
            raise ValueError("query_vector must not be all zeros")


def read_options(headers: Mapping[str, str], body: Body) -> Options:
    """The body's options, with the headers' as their defaults."""
    options = _convert(body.options, "ext.es_rerank", True) if body.had_options else Options()
    for header, name in OPTION_HEADERS.items():
        if header in headers:
            value = getattr(_convert({name: headers[header]}, header, False), name)
            if getattr(options, name) is None:
                options = msgspec.structs.replace(options, **{name: value})
    check_query_length(options.query or "")
    return options


def _convert(value: object, source: str, strict: bool) -> Options:
    try:
        return msgspec.convert(value, Options, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise bad_request(f"[{source}] {error}") from None

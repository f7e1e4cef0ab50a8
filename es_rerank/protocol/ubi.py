"""User Behavior Insights 1.3: what a search says of itself, and the records that are kept."""

import hashlib
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec

from es_rerank.protocol.body import UNREADABLE, decode_elements
from es_rerank.protocol.errors import HttpError, bad_request
from es_rerank.protocol.limits import MAX_QUERY_LENGTH, check_nesting

FORMAT_VERSION = 1
MAX_EVENTS = 1000
MAX_EVENT_BYTES = 2**20
MAX_ATTRIBUTE_BYTES = 2**14

Id = Annotated[str, msgspec.Meta(max_length=100)]


class Asked(msgspec.Struct, omit_defaults=True):
    """`ext.ubi`."""

    query_id: Id | None = None
    user_query: Annotated[str, msgspec.Meta(max_length=MAX_QUERY_LENGTH)] | None = None
    client_id: Id | None = None
    application: Id | None = None
    object_id_field: Id | None = None
    query_attributes: dict[str, Any] = {}


class Trial(msgspec.Struct):
    """A search's part in an experiment."""

    run: str
    phase: int
    variant: int
    label: str
    share: float
    """Of users, who should get this variant."""
    unit: str
    """A hash of the user or the session."""
    lot: float
    """From 0 to 1 for each unit, whatever its variant, by which to take a sample."""
    teams: list[int] = []
    """If two rankings were interleaved, which of them put in each hit."""


class Served(msgspec.Struct):
    index: str
    start: int
    outcome: str
    pipeline: str | None
    ms: float
    session: str | None = None
    trial: Trial | None = None
    format: int = FORMAT_VERSION


class QueryRecord(Asked, kw_only=True):
    timestamp: datetime
    query_response_id: str = ""
    query_response_hit_ids: list[str] = []
    es_rerank: Served


class _Object(msgspec.Struct):
    object_id: Annotated[str, msgspec.Meta(max_length=512)] | int


class _Position(msgspec.Struct):
    ordinal: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None = None
    xy: dict[str, float] | None = None


class Attributes(msgspec.Struct):
    object: _Object | None = None
    position: _Position | None = None
    dwell_ms: Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None = None


class Event(msgspec.Struct):
    """The members that are checked and read. Any others are kept as they came."""

    action_name: Annotated[str, msgspec.Meta(min_length=1, max_length=100)]
    timestamp: str
    query_id: Id | None = None
    client_id: Id | None = None
    session_id: Id | None = None
    user_id: Id | None = None
    application: Id | None = None
    event_attributes: Attributes = msgspec.field(default_factory=Attributes)

    def __post_init__(self) -> None:
        try:
            datetime.fromisoformat(self.timestamp)
        except ValueError:
            raise ValueError("timestamp must be in ISO 8601, as 2030-01-31T12:00:00Z is") from None


def read_asked(ubi: Any) -> Asked:
    try:
        asked = msgspec.convert(ubi, Asked)
    except msgspec.ValidationError as error:
        raise bad_request(f"[ext.ubi] {error}") from None
    if len(msgspec.json.encode(asked.query_attributes)) > MAX_ATTRIBUTE_BYTES:
        raise bad_request(f"[ext.ubi] query_attributes may have {MAX_ATTRIBUTE_BYTES} bytes")
    return asked


def read_events(data: bytes) -> list[tuple[Event, str, bytes]]:
    """One object, an array, or one a line. Gives each with its id and its document.

    The id is a hash of the content, so an event that is sent again is stored once.
    """
    check_nesting(data := data.removeprefix(b"\xef\xbb\xbf").strip())
    try:
        is_array = data.startswith(b"[")
        raws = (
            decode_elements(data)
            if is_array
            else msgspec.json.Decoder(msgspec.Raw).decode_lines(data)
        )
    except UNREADABLE as error:
        raise bad_request(f"the events are not JSON: {error}") from None
    if not 1 <= len(raws) <= MAX_EVENTS:
        raise HttpError(
            413 if raws else 400, "illegal_argument_exception", f"send 1 to {MAX_EVENTS} events"
        )
    events = []
    for number, raw in enumerate(raws, start=1):
        try:
            # A page's attributes are text, so its numbers often come in quotes.
            event = msgspec.json.decode(raw, type=Event, strict=False)
            document = msgspec.json.encode(msgspec.json.decode(raw), order="sorted")
        except UNREADABLE as error:
            raise bad_request(f"event {number}: {error}. None has been stored.") from None
        events.append((event, hashlib.sha256(document).hexdigest()[:32], document))
    return events


def now() -> datetime:
    moment = datetime.now(UTC)
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)

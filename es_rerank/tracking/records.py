"""The proxy's own indices in the engine: searches, events, and where experiments stand.

Their credentials are used here and nowhere else, and never for a caller's request.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, suppress
from typing import Any, NamedTuple, TypeVar

import msgspec

from es_rerank.engine.messages import Call, Headers
from es_rerank.engine.scrolling import scroll
from es_rerank.engine.upstream import Upstream
from es_rerank.errors import Problem
from es_rerank.feedback.experiments import State
from es_rerank.feedback.impressions import Impression
from es_rerank.feedback.pages import FirstPages
from es_rerank.mappings import mapping
from es_rerank.protocol.body import UNREADABLE, Document
from es_rerank.protocol.errors import HttpError
from es_rerank.protocol.ubi import Event, QueryRecord
from es_rerank.settings import Settings
from es_rerank.storage.spool import Record

T = TypeVar("T")

KINDS = ("queries", "events", "experiments")

_REQUEST_SECONDS = 60
# The engine will say the same however often it is asked.
_REFUSED_FOR_GOOD = 400


class _TooLarge(Problem):
    pass


class Stored(NamedTuple):
    state: State
    version: str
    """The URL parameters that let a write succeed only if nobody else has written since."""


class _StateDocument(msgspec.Struct):
    id: str = msgspec.field(name="_id")
    found: bool = False
    state: State | None = msgspec.field(name="_source", default=None)
    seq_no: int = msgspec.field(name="_seq_no", default=0)
    primary_term: int = msgspec.field(name="_primary_term", default=0)
    error: dict[str, Any] | None = None


class _States(msgspec.Struct):
    docs: list[_StateDocument]


class _Item(msgspec.Struct):
    status: int
    error: dict[str, Any] = {}


class _Bulk(msgspec.Struct):
    items: list[dict[str, _Item]]


class _Count(msgspec.Struct):
    count: int


class Records:
    """Methods raise Problem if the engine cannot be reached or refuses."""

    def __init__(
        self, settings: Settings, upstream: Upstream, headers: Headers | None = None
    ) -> None:
        self._upstream = upstream
        self._prefix = settings.events_prefix
        self._headers = Headers(headers or {"Content-Type": "application/json"})
        if settings.events_authorization:
            self._headers.setdefault("Authorization", settings.events_authorization)

    async def create_indices(self) -> None:
        for kind in KINDS:
            path = f"/{self._prefix}_{kind}"
            status, mapped = await self._send(
                "GET", f"{path}/_field_caps?fields=query_id", allowed=(200, 404)
            )
            if b'"text"' in mapped:
                raise Problem(
                    f"{path[1:]} has query_id as text, so events cannot be matched to searches. "
                    "Reindex or delete it."
                )
            if status == 404:
                definition = msgspec.json.encode(mapping(f"ubi_{kind}"))
                status, answer = await self._send("PUT", path, definition, allowed=(200, 400))
                if status == 400 and b"already_exists" not in answer:
                    raise Problem(f"The engine will not create {path[1:]}: {answer[:300]!r}")

    async def deliver(self, records: Sequence[Record]) -> tuple[list[str], dict[str, str]]:
        """The ids of those that the engine now has, and why it refuses others for good."""
        lines = (
            b'{"create":{"_index":"%s_%s","_id":"%s"}}\n%s\n'
            % (self._prefix.encode(), each.kind.encode(), each.id.encode(), each.document)
            for each in records
        )
        try:
            bulk = await self._ask(_Bulk, "POST", "/_bulk", b"".join(lines))
        except _TooLarge:
            if len(records) == 1:
                return [], {records[0].id: "too_large"}
            half = len(records) // 2
            first, second = await self.deliver(records[:half]), await self.deliver(records[half:])
            return first[0] + second[0], first[1] | second[1]
        items = {r.id: item["create"] for r, item in zip(records, bulk.items, strict=True)}
        delivered = [id_ for id_, item in items.items() if item.status in (201, 409)]
        causes = {id_: str(item.error.get("type")) for id_, item in items.items() if item.error}
        refused = {i: causes[i] for i, item in items.items() if item.status == _REFUSED_FOR_GOOD}
        if records and not (delivered or refused):
            raise Problem(f"The engine takes no records: {next(iter(causes.values()), '')}.")
        return delivered, refused

    async def states(self, runs: Sequence[str]) -> dict[str, Stored]:
        """Of the runs that have begun."""
        path, body = f"/{self._prefix}_experiments/_mget", msgspec.json.encode({"ids": runs})
        documents = (await self._ask(_States, "POST", path, body)).docs
        if any(each.error and "index_not_found" not in str(each.error) for each in documents):
            raise Problem("The engine cannot say where the experiments stand.")
        return {
            each.id: Stored(
                each.state, f"if_seq_no={each.seq_no}&if_primary_term={each.primary_term}"
            )
            for each in documents
            if each.state
        }

    async def write_state(self, run: str, state: State, version: str = "op_type=create") -> bool:
        """False if another process has written first."""
        path, body = f"/{self._prefix}_experiments/_doc/{run}?{version}", msgspec.json.encode(state)
        return (await self._send("PUT", path, body, allowed=(200, 201, 409)))[0] != 409

    async def count(self, filters: list[Any]) -> int:
        path = f"/{self._prefix}_queries/_count?ignore_unavailable=true"
        body = msgspec.json.encode({"query": {"bool": {"filter": filters}}})
        return (await self._ask(_Count, "POST", path, body)).count

    async def impressions(self, filters: list[Any]) -> AsyncIterator[list[Impression]]:
        """The first pages that pass the filters, with their events, a batch at a time."""
        pages, newest_first = FirstPages(), {"timestamp": "desc"}
        async for records in self._read("queries", filters, QueryRecord, newest_first):
            events = defaultdict[str | None, list[Event]](list)
            of_these = {"terms": {"query_id": [record.query_id for record in records]}}
            async for batch in self._read("events", [of_these], Event):
                for event in batch:
                    events[event.query_id].append(event)
            yield pages.among(records, events)

    async def _read(
        self, kind: str, filters: list[Any], type_: type[T], sort: object = "_doc"
    ) -> AsyncIterator[list[T]]:
        call = Call("POST", "/", "", self._headers)
        search = {"query": {"bool": {"filter": filters}}, "sort": sort}
        async with aclosing(
            scroll(self._upstream, call, f"{self._prefix}_{kind}", search)
        ) as pages:
            async for _, hits in pages:
                yield [found for hit in hits if (found := _converted(hit.source, type_))]

    async def _ask(self, type_: type[T], method: str, path: str, body: bytes) -> T:
        try:
            return msgspec.json.decode((await self._send(method, path, body))[1], type=type_)
        except UNREADABLE as error:
            raise Problem(f"Cannot read the engine's answer to {path}: {error}") from None

    async def _send(
        self, method: str, target: str, body: bytes = b"", allowed: Sequence[int] = (200,)
    ) -> tuple[int, bytes]:
        path, _, query = target.partition("?")
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                reply = await self._upstream.fetch(Call(method, path, query, self._headers, body))
        except (HttpError, TimeoutError) as error:
            raise Problem(str(error) or "The engine took too long.") from None
        if reply.status not in allowed:
            advice = " Check `events_authorization`." if reply.status in (401, 403) else ""
            kind = _TooLarge if reply.status == 413 else Problem
            raise kind(f"The engine answered {method} {path} with {reply.status}.{advice}")
        return reply.status, reply.body


def of_run(run: str) -> list[Any]:
    return [{"term": {"es_rerank.trial.run": run}}]


def _converted(document: Document, type_: type[T]) -> T | None:
    """Other programs may write to these indices too."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(document, type_, strict=False)
    return None

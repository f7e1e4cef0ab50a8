"""`/_rerank/events`: what users did with their results."""

import msgspec
from aiohttp import web

from es_rerank import metrics
from es_rerank.engine.messages import Headers
from es_rerank.feedback.impressions import CONVERSIONS
from es_rerank.protocol.errors import HttpError, bad_request
from es_rerank.protocol.limits import LimitExceeded
from es_rerank.protocol.media import inflated
from es_rerank.protocol.outcome import KeepEngineOrder
from es_rerank.protocol.ubi import MAX_EVENT_BYTES, Event, read_events
from es_rerank.proxy.guards import refuse_other_sites
from es_rerank.proxy.streaming import take_whole_body
from es_rerank.searching.answers import json_response
from es_rerank.settings import Settings
from es_rerank.storage.spool import Record
from es_rerank.tracking.journal import Journal


class EventsEndpoint:
    def __init__(self, settings: Settings, journal: Journal | None) -> None:
        self._origins = settings.events_origins
        self._journal = journal

    async def handle(self, request: web.BaseRequest) -> web.Response:
        """Pages of the listed sites may post events, and read the answer."""
        headers = Headers({"Vary": "Origin"})
        if (origin := request.headers.get("Origin")) in self._origins:
            headers["Access-Control-Allow-Origin"] = origin
            headers["Access-Control-Allow-Headers"] = "Content-Type"
        else:
            refuse_other_sites(request)
        if request.method == "OPTIONS":
            return web.Response(status=204, headers=headers)
        try:
            accepted = await self._take(request)
        except HttpError as error:
            return json_response(error.status, error.body(), headers)
        return json_response(202, msgspec.json.encode({"accepted": accepted}), headers)

    async def _take(self, request: web.BaseRequest) -> int:
        if not self._journal:
            raise HttpError(403, "illegal_state_exception", "set log_events to keep events")
        try:
            body = await take_whole_body(request, MAX_EVENT_BYTES)
            data = inflated(request.headers, body, MAX_EVENT_BYTES)
        except LimitExceeded:
            raise LimitExceeded(413, f"more than {MAX_EVENT_BYTES} bytes of events") from None
        except KeepEngineOrder:
            raise bad_request("the body is not compressed as Content-Encoding says") from None
        events = read_events(data)
        if not await self._journal.keep([Record(id_, "events", doc) for _, id_, doc in events]):
            raise HttpError(
                503, "unavailable_exception", "the events were not kept; send them again"
            )
        for event, *_ in events:
            _count(event)
        return len(events)


def _count(event: Event) -> None:
    action, position = event.action_name.lower(), event.event_attributes.position
    kind = "click" if action == "click" else "conversion" if action in CONVERSIONS else "other"
    metrics.events(kind).inc()
    if kind == "click" and position and position.ordinal:
        metrics.click_ranks.observe(position.ordinal)

"""The proxy's own endpoints, under `/_rerank/`."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from es_rerank import metrics
from es_rerank.errors import Problem
from es_rerank.protocol.errors import HttpError, bad_request
from es_rerank.proxy.guards import require_token
from es_rerank.searching.answers import json_response
from es_rerank.settings import Settings

Handler = Callable[[web.BaseRequest], Awaitable[web.Response]]

PREFIX = "/_rerank/"


class OwnEndpoints:
    def __init__(self, settings: Settings, reload: Callable[[], Awaitable[None]]) -> None:
        self.settings = settings
        self.status = "loading"
        """Then "ok", and at last "draining"."""
        self._reload = reload
        self._workers_awaited = settings.workers > 1
        self._routes: dict[str, tuple[str, Handler]] = {
            "live": ("GET", self._live),
            "ready": ("GET", self._ready),
            "health": ("GET", self._ready),
            "metrics": ("GET", self._metrics),
            "reload": ("POST", self._reload_settings),
        }

    def add(self, method: str, path: str, handler: Handler) -> None:
        self._routes[path] = method, handler

    async def handle(self, request: web.BaseRequest, path: str) -> web.Response:
        if not (route := self._routes.get(path.removeprefix(PREFIX).rstrip("/"))):
            raise HttpError(404, "resource_not_found_exception", f"no such endpoint [{path}]")
        method, handler = route
        if request.method.replace("HEAD", "GET") not in method.split(" or "):
            raise HttpError(405, "illegal_argument_exception", f"[{path}] takes only {method}")
        return await handler(request)

    async def _live(self, _: web.BaseRequest) -> web.Response:
        return _answer(200, status="ok")

    async def _ready(self, _: web.BaseRequest) -> web.Response:
        """The engine has no say: if it is down, taking every proxy out would help nobody."""
        if self._workers_awaited:
            self._workers_awaited = metrics.gauge_total("workers_ready") < self.settings.workers
        if self.status != "ok" or self._workers_awaited:
            return _answer(503, status="draining" if self.status == "draining" else "loading")
        return _answer(200, status="ok", backlog=metrics.gauge_total("queue_depth", "documents"))

    async def _metrics(self, _: web.BaseRequest) -> web.Response:
        body = await asyncio.to_thread(metrics.exposition)
        return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def _reload_settings(self, request: web.BaseRequest) -> web.Response:
        require_token(request, self.settings.admin_token, "admin_token")
        try:
            await self._reload()
        except Problem as problem:
            raise bad_request(f"The settings are unchanged. {problem}") from None
        return _answer(200, status="reloaded")


def _answer(code: int, **members: object) -> web.Response:
    return json_response(code, msgspec.json.encode(members))

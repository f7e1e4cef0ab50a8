"""The console: a page that searches like any client, and the API for experiments."""

from collections.abc import Iterator
from functools import partial
from importlib.resources import files

import msgspec
from aiohttp import web

from es_rerank.errors import Problem
from es_rerank.feedback.decisions import Action
from es_rerank.pipeline.presets import BUILT_IN
from es_rerank.protocol.body import UNREADABLE
from es_rerank.protocol.errors import HttpError, bad_request
from es_rerank.proxy.guards import refuse_other_sites, require_token
from es_rerank.proxy.own import Handler, OwnEndpoints
from es_rerank.proxy.streaming import SMALL_BODY_BYTES, take_whole_body
from es_rerank.searching.answers import json_response
from es_rerank.tracking.steering import Steering

_SCRIPTS = ("main", "dom", "compare", "live", "experiments")
_FILES = {
    "console": ("index.html", "text/html"),
    "console/style.css": ("style.css", "text/css"),
    **{f"console/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS},
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class _Order(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    action: Action


class Console:
    def __init__(self, own: OwnEndpoints, steering: Steering | None) -> None:
        self._own, self._steering = own, steering

    def routes(self) -> Iterator[tuple[str, str, Handler]]:
        for path, (name, media_type) in _FILES.items():
            yield "GET", path, partial(_file, name, media_type)
        yield "GET", "pipelines", self._pipelines
        yield "GET or POST", "experiments", self._experiments

    async def _pipelines(self, request: web.BaseRequest) -> web.Response:
        refuse_other_sites(request)
        settings = self._own.settings
        names = dict.fromkeys([settings.pipeline, *BUILT_IN, *settings.pipelines])
        windows = {name: settings.window_of(settings.pipeline_named(name)) for name in names}
        return json_response(200, msgspec.json.encode({"windows": windows}))

    async def _experiments(self, request: web.BaseRequest) -> web.Response:
        require_token(request, self._own.settings.admin_token, "admin_token")
        if not (steering := self._steering):
            return json_response(200, b'{"experiments":[]}')
        if request.method == "POST":
            try:
                order = msgspec.json.decode(
                    await take_whole_body(request, SMALL_BODY_BYTES), type=_Order
                )
                await steering.steer(order.name, order.action)
            except (*UNREADABLE, Problem) as error:
                raise bad_request(str(error)) from None
        try:
            reports = [await steering.report(run) for run in steering.runs]
        except Problem as problem:
            raise HttpError(502, "upstream_exception", str(problem)) from None
        return json_response(200, msgspec.json.encode({"experiments": reports}))


async def _file(name: str, media_type: str, request: web.BaseRequest) -> web.Response:
    if request.path == "/_rerank/console/":  # The page's links are relative.
        return web.Response(status=308, headers={"Location": "../console"})
    headers = {
        "Content-Security-Policy": _POLICY,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
    }
    body = files(__name__).joinpath(name).read_bytes()
    return web.Response(body=body, headers=headers, content_type=media_type, charset="utf-8")

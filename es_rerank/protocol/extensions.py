"""OpenSearch's `ext.rerank` and `ext.mmr`, as wishes about an ordinary search."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from es_rerank.protocol.body import Body
from es_rerank.protocol.directions import Wishes
from es_rerank.protocol.errors import HttpError, bad_request
from es_rerank.protocol.limits import check_query_length
from es_rerank.protocol.options import MAX_WINDOW
from es_rerank.protocol.outcome import skipped
from es_rerank.protocol.search import read_page
from es_rerank.protocol.values import FieldName

T = TypeVar("T")

NAMES = frozenset({"rerank", "mmr"})

_MAX_PATH_CHARS = 1000


class _Context(msgspec.Struct):
    query_text: str | None = None
    query_text_path: Annotated[str, msgspec.Meta(max_length=_MAX_PATH_CHARS)] | None = None


class _Rerank(msgspec.Struct):
    query_context: _Context


class _Mmr(msgspec.Struct, forbid_unknown_fields=True):
    diversity: float = 0.5
    candidates: int | None = None
    vector_field_path: FieldName | None = None
    vector_field_data_type: str | None = None
    vector_field_space_type: str | None = None
    explain: bool = False


def as_ordinary_search(body: Body, params: Mapping[str, str]) -> Body:
    """Raises KeepEngineOrder if the engine has been told to do the work itself."""
    if params.get("search_pipeline", body.values.get("search_pipeline", "_none")) != "_none":
        raise skipped("engines_own")
    ext, wishes = body.extensions, Wishes()
    if "rerank" in ext:
        wishes.query = _query_text(_convert(ext, "rerank", _Rerank).query_context, body.values)
    if "mmr" in ext:
        mmr = _convert(ext, "mmr", _Mmr)
        if not 0 <= mmr.diversity <= 1:
            raise bad_request("diversity in mmr query extension must be between 0.0 and 1.0")
        if mmr.candidates is not None and not 1 <= mmr.candidates <= MAX_WINDOW:
            raise bad_request(f"candidates in mmr query extension must be from 1 to {MAX_WINDOW}")
        wishes.lambda_ = 1 - mmr.diversity
        wishes.window = mmr.candidates or min(3 * read_page(params, body.values)[1], MAX_WINDOW)
        wishes.vector_field = mmr.vector_field_path or _vector_field(body.values.get("query"))
    return msgspec.structs.replace(body.without_extensions(NAMES), wishes=wishes)


def _convert(ext: dict[str, Any], name: str, kind: type[T]) -> T:
    try:
        return msgspec.convert(ext[name], kind, strict=False)
    except msgspec.ValidationError as error:
        # OpenSearch reads `mmr` as it parses the request, and `rerank` only afterwards.
        error_type = "parsing_exception" if name == "mmr" else "illegal_argument_exception"
        raise HttpError(400, error_type, f"[ext.{name}] {error}") from None


def _query_text(context: _Context, request: Any) -> str:
    if (context.query_text is None) == (context.query_text_path is None):
        raise bad_request('Specify either "query_text" or "query_text_path", and not both')
    found = context.query_text
    if context.query_text_path is not None:
        found = request
        for step in context.query_text_path.split("."):
            if isinstance(found, list) and step.isdecimal() and int(step) < len(found):
                found = found[int(step)]
            elif isinstance(found, dict):
                found = found.get(step)
            elif step != "query":  # The path is into the long form, {field: {"query": text}}.
                found = None
    if not isinstance(found, str):
        raise bad_request("query_text_path must point to a string field")
    return check_query_length(found)


def _vector_field(query: Any) -> str | None:
    match query:
        case {"knn": dict(fields)} | {"neural": dict(fields)} if len(fields) == 1:
            return str(next(iter(fields)))
    return None

"""Elasticsearch's retriever trees: reading them, and refusing what Elasticsearch would refuse.

A tree with anything that is not known here is left for the engine, which may know it.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from es_rerank.protocol.body import as_list
from es_rerank.protocol.errors import HttpError
from es_rerank.protocol.limits import LimitExceeded, check_query_length
from es_rerank.protocol.options import MAX_WINDOW, Coordinate
from es_rerank.protocol.outcome import skipped

MAX_RETRIEVERS = 32

Json = dict[str, Any]
Normalizer = Literal["none", "minmax", "l2_norm"]
Weight = Annotated[float, msgspec.Meta(ge=0, le=1e30)]
Text = Annotated[str, msgspec.Meta(min_length=1)]

# What a retriever replaces, in the order in which Elasticsearch names them.
_REPLACED = ("query", "knn", "search_after", "terminate_after", "sort", "rescore", "rank")
_PARAMS_THAT_SET = {"q": "query", "sort": "sort", "terminate_after": "terminate_after"}


class Retriever(msgspec.Struct, kw_only=True):
    kind: ClassVar[str]
    filter: Json | list[Json] = []
    min_score: float | None = None
    name: str | None = msgspec.field(name="_name", default=None)

    @property
    def children(self) -> list["Retriever"]:
        return []

    def walk(self) -> Iterator["Retriever"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Standard(Retriever, kw_only=True):
    kind = "standard"
    query: Json | None = None
    sort: Any = None
    search_after: Any = None
    terminate_after: int | None = None
    collapse: Json | None = None


class Knn(Retriever, kw_only=True):
    kind = "knn"
    field: Text
    query_vector: Any = None
    query_vector_builder: Json | None = None
    k: Annotated[int, msgspec.Meta(ge=1)]
    num_candidates: int | None = None
    similarity: float | None = None
    rescore_vector: Json | None = None


class Compound(Retriever, kw_only=True):
    rank_window_size: Annotated[int, msgspec.Meta(ge=1)] = 10


class _OneChild(Compound, kw_only=True):
    retriever: Any
    field: Text

    def __post_init__(self) -> None:
        self.retriever = _read(self.retriever)

    @property
    def children(self) -> list[Retriever]:
        return [self.retriever]


class TextSimilarity(_OneChild, kw_only=True):
    kind = "text_similarity_reranker"
    inference_text: Text
    inference_id: str | None = None
    allow_rerank_failures: bool = False
    chunk_rescorer: Json | None = None


class Diversify(_OneChild, kw_only=True):
    kind = "diversify"
    type: Literal["mmr"]
    lambda_: Annotated[float, msgspec.Meta(ge=0, le=1)] = msgspec.field(name="lambda")
    size: Annotated[int, msgspec.Meta(ge=1)] | None = None
    query_vector: list[Coordinate] | None = None


class Member(msgspec.Struct):
    retriever: Any
    weight: Weight = 1.0
    normalizer: Normalizer | None = None


class Fusion(Compound, kw_only=True):
    retrievers: list[Any] = []
    """Each is a Member, once it has been read."""
    query: Text | None = None
    fields: list[str] | None = None

    def __post_init__(self) -> None:
        if bool(self.retrievers) == bool(self.query):
            raise invalid(f"[{self.kind}] must provide [retrievers] or [query], but not both")
        if self.fields and not self.query:
            raise invalid(f"[{self.kind}] [query] must be provided when [fields] is specified")
        if self.query:
            words = {"query": self.query, "type": "most_fields", "lenient": True}
            query = {"multi_match": words | ({"fields": self.fields} if self.fields else {})}
            self.retrievers = [{"standard": {"query": query}}]
        self.retrievers = [_read_member(each, self.kind) for each in self.retrievers]

    @property
    def children(self) -> list[Retriever]:
        return [member.retriever for member in self.retrievers]


class Rrf(Fusion, kw_only=True):
    kind = "rrf"
    rank_constant: Annotated[int, msgspec.Meta(ge=1, le=2**31)] = 60


class Linear(Fusion, kw_only=True):
    kind = "linear"
    normalizer: Normalizer | None = None


_KINDS = {each.kind: each for each in (Standard, Knn, TextSimilarity, Diversify, Rrf, Linear)}


def read_tree(values: Json, params: Mapping[str, str]) -> Retriever:
    """Raises HttpError for one that is invalid, and KeepEngineOrder for one that is not known."""
    root = _read(values["retriever"])
    retrievers = list(root.walk())
    if isinstance(root, Knn) or len(retrievers) > MAX_RETRIEVERS:
        raise skipped("retriever")
    given = values.keys() | {_PARAMS_THAT_SET[name] for name in params.keys() & _PARAMS_THAT_SET}
    if conflicts := [name for name in _REPLACED if name in given]:
        raise invalid(f"cannot specify [retriever] and [{', '.join(conflicts)}]")
    if isinstance(root, Compound):
        if "scroll" in params:
            raise invalid(f"cannot specify [{root.kind}] and [scroll]")
        for retriever in retrievers:
            _validate(retriever)
    return root


def require_room(root: Compound, size: int) -> None:
    if size > root.rank_window_size:
        window = f"[rank_window_size: {root.rank_window_size}]"
        raise invalid(f"[{root.kind}] requires {window} be greater than or equal to [size: {size}]")


def invalid(reason: str) -> HttpError:
    return HttpError(400, "action_request_validation_exception", f"Validation Failed: 1: {reason};")


def _unparsable(reason: str) -> HttpError:
    return HttpError(400, "x_content_parse_exception", reason)


def _read(tree: Any) -> Retriever:
    if not isinstance(tree, dict) or len(tree) != 1:
        raise HttpError(400, "parsing_exception", "a retriever must be an object with one member")
    [(kind, options)] = tree.items()
    known = _KINDS[kind].__struct_encode_fields__ if kind in _KINDS else None
    if not known or (isinstance(options, dict) and options.keys() - known):
        raise skipped("retriever")
    if kind == "diversify" and isinstance(options, dict):  # noqa: SIM102
        if isinstance(options.get("query_vector"), str):
            raise skipped("retriever")  # In hexadecimal or base64, by the field's element type.
    try:
        return msgspec.convert(options, _KINDS[kind], strict=False)
    except msgspec.ValidationError as error:
        raise _unparsable(f"[{kind}] {str(error).replace('`$.', '`')}") from None


def _read_member(entry: Any, kind: str) -> Member:
    """A retriever, or an object that has one and its weight."""
    is_weighted = isinstance(entry, dict) and bool(entry.keys() & Member.__struct_fields__)
    if is_weighted and entry.keys() - Member.__struct_fields__:
        raise _unparsable(f"[{kind}] takes a retriever's weight beside its key [retriever]")
    try:
        member = msgspec.convert(entry, Member, strict=False) if is_weighted else Member(entry)
    except msgspec.ValidationError as error:
        raise _unparsable(f"[{kind}] {str(error).replace('`$.', '`')}") from None
    member.retriever = _read(member.retriever)
    return member


def _validate(retriever: Retriever) -> None:
    match retriever:
        case Standard() if retriever.search_after is not None:
            raise invalid("[search_after] cannot be used in children of compound retrievers")
        case TextSimilarity():
            check_query_length(retriever.inference_text)
        case Diversify() if (retriever.size or 0) > retriever.rank_window_size:
            raise invalid("[diversify] [size] cannot be greater than the [rank_window_size]")
        case Linear() if retriever.query and not retriever.normalizer:
            raise invalid("[linear] [normalizer] must be provided when [query] is specified")
        case Linear() if (retriever.min_score or 0) < 0:
            raise invalid("[linear] [min_score] must be greater than or equal to 0")
    if not isinstance(retriever, Compound):
        return
    if (window := retriever.rank_window_size) > MAX_WINDOW:
        raise LimitExceeded(400, f"a [rank_window_size] of more than {MAX_WINDOW}")
    for child in retriever.children:
        if isinstance(child, Compound) and window > child.rank_window_size:
            raise invalid(
                f"[{retriever.kind}] requires [rank_window_size: {window}] to be smaller than or "
                f"equal to its sub retriever's {child.kind} "
                f"[rank_window_size: {child.rank_window_size}]"
            )


def filters_of(retriever: Retriever) -> list[Json]:
    return as_list(retriever.filter)

"""Learning how an index's pictures go with its texts, from the pairs that it already has."""

from collections.abc import Callable, Sequence
from contextlib import aclosing
from pathlib import Path

import numpy as np
import xxhash
from msgspec.structs import replace

from es_rerank.engine.catalogue import FieldCatalogue
from es_rerank.engine.messages import Call
from es_rerank.engine.scrolling import scroll
from es_rerank.engine.upstream import Upstream, command_headers
from es_rerank.errors import Problem
from es_rerank.learning.cases import HELD_OUT_SHARE, Contest
from es_rerank.learning.training import incumbent_in, next_version
from es_rerank.pipeline.gallery import stacked, with_pictures
from es_rerank.pipeline.models import Models
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.presets import POINTWISE
from es_rerank.pipeline.reranker import NO_DEADLINE_SECONDS
from es_rerank.pipeline.stages.pictures import Link, Pictures
from es_rerank.pipeline.window import Window
from es_rerank.protocol.documents import document_texts
from es_rerank.protocol.values import value_at
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.contrastive import fit_link, partner_ranks
from es_rerank.resources import open_models
from es_rerank.settings import Settings

MIN_PAIRS, MAX_PAIRS = 30, 20_000

_CAPTION_CHARS = 200
_MAX_JUDGED = 2000


async def relink(
    settings: Settings,
    index: str,
    field: str,
    path: Path,
    api_key: str | None,
    on_progress: Callable[[int, int], None],
) -> tuple[Link, Contest, bool]:
    """The new link, how it did against the one in the file, and whether it has taken its place.

    They are judged by the reciprocal rank at which a held-out picture finds its own text. The
    first link must beat chance.
    """
    incumbent = incumbent_in(path, Link)
    async with open_models(settings) as models:
        ids, captions, pictures, picture_model = await _pairs(
            settings, models, index, field, api_key, on_progress
        )
        if len(ids) < MIN_PAIRS:
            raise Problem(
                f"{index!r} has {len(ids)} documents with both text and a picture in {field!r}, "
                f"and {MIN_PAIRS} are needed. Check picture_folder and picture_urls."
            )
        embedder = await models.shelf.embedders.main.loaded()
        distinct, partners = np.unique(captions, return_inverse=True)
        texts = np.array([each.pooled for each in embedder.embed_queries(distinct.tolist())])

    held_out = np.array(
        [xxhash.xxh3_64_digest(id_.encode())[0] < 256 * HELD_OUT_SHARE for id_ in ids]
    )
    centre = pictures.mean(axis=0)
    whole, trial = (
        fit_link(pictures[used] - centre, texts, partners[used]).astype("<f4").tobytes()
        for used in (slice(None), ~held_out)
    )
    link = Link(
        **next_version(path, incumbent),
        picture_model=picture_model,
        text_model=embedder.key("").hex(),
        centre=tuple(centre.tolist()),
        matrix=whole,
        trial_matrix=trial,
    )
    judged = np.flatnonzero(held_out)[:_MAX_JUDGED]

    def qualities(of: Link) -> list[float]:
        of = replace(of, matrix=of.trial_matrix or of.matrix)
        ranks = partner_ranks(of.mapped(pictures[judged]), texts, partners[judged])
        return [1 / rank for rank in ranks.tolist()]

    before = [float(np.mean(1 / np.arange(1, len(texts) + 1)))] * len(judged)
    if incumbent and _is_comparable(incumbent, link):
        before = qualities(incumbent)
    if (contest := Contest.of(before, qualities(link))).is_won:
        link.save(path)
    return link, contest, contest.is_won


def with_link(field: str, path: Path) -> Pipeline:
    return Pipeline((*POINTWISE, Pictures(field, str(path.resolve()))))


def _is_comparable(one: Link, other: Link) -> bool:
    kinds = {(each.text_model, each.picture_model, len(each.centre)) for each in (one, other)}
    return len(kinds) == 1


async def _pairs(
    settings: Settings,
    models: Models,
    index: str,
    field: str,
    api_key: str | None,
    on_progress: Callable[[int, int], None],
) -> tuple[Sequence[str], list[str], Floats, str | None]:
    """A picture's text is its document's first line, which is the most like a query."""
    call = Call("POST", "/", "", command_headers(settings, api_key))
    ids, captions, vectors, picture_model, seen = [], [], [], None, 0
    async with aclosing(Upstream(settings)) as upstream:
        fields = await FieldCatalogue(upstream, settings).text_fields(call, index, patience=None)
        search = {"_source": [field, *(fields.paths if fields else "*")]}
        async with aclosing(scroll(upstream, call, index, search, size=100)) as pages:
            async for total, hits in pages:
                texts = document_texts([hit.source for hit in hits], fields)
                values = [
                    value_at(h.source, field) if t else None
                    for h, t in zip(hits, texts, strict=True)
                ]
                window = Window("", texts, np.zeros(len(hits)), {field: values})
                window, _ = await with_pictures(
                    models, window, field, False, lambda: NO_DEADLINE_SECONDS
                )
                assert window.pictures is not None
                picture_model = picture_model or window.picture_model
                for at in np.flatnonzero(window.pictures.any(axis=1)):
                    ids.append(hits[at].id)
                    captions.append(texts[at].partition("\n")[0][:_CAPTION_CHARS])
                    vectors.append(window.pictures[at])
                on_progress(seen := seen + len(hits), total)
                if len(ids) >= MAX_PAIRS:
                    break
    return ids, captions, stacked(vectors), picture_model

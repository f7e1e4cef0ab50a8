"""The built-in pipelines."""

from statistics import median

from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.stages.cascade import CrossEncoder, Logits, Prune
from es_rerank.pipeline.stages.listwise import Coverage, Mmr
from es_rerank.pipeline.stages.pairwise import Feedback, Smooth, TermFeedback
from es_rerank.pipeline.stages.pointwise import Bm25, Cosine, Engine, IndexVectors, Maxsim
from es_rerank.pipeline.window import Window
from es_rerank.protocol.directions import Wishes
from es_rerank.protocol.options import MAX_WINDOW
from es_rerank.ranking.graph import MAX_COMPLETE
from es_rerank.ranking.mmr import redundancy
from es_rerank.ranking.terms import UNSPACED_RUN

_POOLED = (Engine(weight=0.25), Cosine(weight=0.4))
# MaxSim is the dearest stage, and seldom lifts a hit that both of the others put low.
POINTWISE = (*_POOLED, Maxsim(weight=0.35, share=0.4))
DEFAULT = (*POINTWISE, Feedback(), Smooth())
# The cross-encoder comes before the feedback, which then learns from better hits.
_CASCADE = (
    *_POOLED,
    Maxsim(weight=0.35),
    CrossEncoder(),
    TermFeedback(weight=0.2, temperature=0.8),
    Feedback(weight=0.6, temperature=0.8),
    Smooth(),
)
_LEXICAL = (Engine(weight=0.7), Bm25(weight=0.3), TermFeedback())
_VARIED = (*DEFAULT, Mmr(lambda_="adaptive"))

_TIGHT_DEADLINE_SECONDS = 0.02
_LONG_TEXT_CHARS = 4000
_REDUNDANT_SHARE = 0.3
_AMBIGUOUS_WORDS = 3


class Choice(Pipeline, frozen=True, kw_only=True):
    """A pipeline that another has handed over to."""

    name: str


_STATISTICS = Choice(_LEXICAL, name="statistics")
_PRUNED = Choice((*_POOLED, Prune(DEFAULT, keep=200)), name="pruning")
_CHUNKED = Choice(POINTWISE, name="chunked")
_MMR = Choice(_VARIED, name="mmr")
_FUSION = Choice(DEFAULT, name="fusion")
_COVERAGE = Choice((Engine(), Coverage()), name="coverage")


class Auto(Pipeline, frozen=True):
    def for_request(self, query: str, seconds: float) -> Pipeline:
        return _STATISTICS if seconds <= _TIGHT_DEADLINE_SECONDS else self

    def for_window(self, window: Window, candidates: int) -> Pipeline:
        if candidates > MAX_COMPLETE:
            return _PRUNED
        # A long document's overall vector blurs its topics, so only its passages are compared.
        if median(map(len, window.texts)) > _LONG_TEXT_CHARS:
            return _CHUNKED
        if redundancy(window.engine_scores, window.vectors) >= _REDUNDANT_SHARE:
            return _MMR
        return _FUSION


class Diverse(Pipeline, frozen=True):
    def for_request(self, query: str, seconds: float) -> Pipeline:
        """A short query may mean several things, of which a model would pick just one.

        A longer one has said what it means, and only needs repeats taken out.
        """
        unspaced = sum(map(len, UNSPACED_RUN.findall(query)))
        words = len(UNSPACED_RUN.sub(" ", query).split()) + unspaced / 2
        return _COVERAGE if words <= _AMBIGUOUS_WORDS else _MMR


BUILT_IN = {
    "default": Pipeline(DEFAULT),
    "best": Pipeline(_CASCADE, deadline_ms=2000),
    "diverse": Diverse(_VARIED),
    "lexical": Pipeline(_LEXICAL),
    "auto": Auto(DEFAULT),
    "off": Pipeline(()),
}

# For a caller who names a model.
CROSS_ENCODER_ALONE = Pipeline((Logits(top=MAX_WINDOW),))
EMBEDDER_ALONE = Pipeline((Cosine(),))


def diversified(pipeline: Pipeline, wishes: Wishes, has_query: bool) -> Pipeline:
    """The pipeline with MMR at its end. With the index's vectors, the engine judges relevance."""
    assert wishes.lambda_ is not None
    stages = pipeline.stages if has_query else (Engine(),)
    if wishes.vector_field:
        stages = (Engine(), IndexVectors(field=wishes.vector_field, weight=0))
    picking = Mmr(lambda_=wishes.lambda_, depth=min(wishes.window or 1, MAX_COMPLETE))
    return Pipeline((*stages, picking))

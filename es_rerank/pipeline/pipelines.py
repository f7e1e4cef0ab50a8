"""A pipeline is a list of stages, with the size of its window and its deadline."""

from functools import cached_property, reduce
from operator import or_

import msgspec

from es_rerank.pipeline.stages import AnyStage, Need, Stage
from es_rerank.pipeline.stages.cascade import Logits, grounded
from es_rerank.pipeline.stages.learned import Learned
from es_rerank.pipeline.stages.listwise import Mmr
from es_rerank.pipeline.stages.pictures import Pictures
from es_rerank.pipeline.stages.pointwise import Cosine, Decay, IndexVectors
from es_rerank.pipeline.window import Window
from es_rerank.protocol.options import DeadlineMs, WindowSize
from es_rerank.protocol.values import ValueFields


class Pipeline(msgspec.Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    stages: tuple[AnyStage, ...]
    window: WindowSize | None = None
    deadline_ms: DeadlineMs | None = None

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "stages", grounded(self.stages))
        if len({s.field for s in self._all_stages if isinstance(s, IndexVectors)}) > 1:
            raise ValueError("a pipeline can use only one field of index_vectors")
        if len(self._picture_fields) > 1:
            raise ValueError("a pipeline can use only one field of pictures")
        if self.value_fields.vector and Need.TOKENS in self.needs:
            raise ValueError("maxsim needs the model's token vectors, which index_vectors replaces")

    def for_request(self, query: str, seconds: float) -> "Pipeline":
        """A pipeline that chooses may hand over to another, before the search or after it."""
        return self

    def for_window(self, window: Window, candidates: int) -> "Pipeline":
        """`window` is the largest group of the candidates that can be ranked together."""
        return self

    @property
    def learned_versions(self) -> tuple[object, ...]:
        """Its models of the moment, which may change while it serves."""
        return tuple(stage.model() for stage in self.stages if isinstance(stage, Learned))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(stage.describe() for stage in self.stages)

    @cached_property
    def needs(self) -> Need:
        return reduce(or_, (stage.needs for stage in self._all_stages), Need.NOTHING)

    @cached_property
    def value_fields(self) -> ValueFields:
        dates = tuple({s.field: None for s in self._all_stages if isinstance(s, Decay)})
        vectors = (s.field for s in self._all_stages if isinstance(s, IndexVectors))
        return ValueFields(dates, next(vectors, None), tuple(self._picture_fields))

    @cached_property
    def picture_field(self) -> str | None:
        return next(iter(self._picture_fields), None)

    @cached_property
    def needs_picture_model(self) -> bool:
        """For the query. Otherwise it is needed only once a hit's picture is not a vector."""
        return any(isinstance(stage, Pictures) and not stage.link for stage in self.stages)

    @property
    def _picture_fields(self) -> set[str]:
        shown = {stage.field for stage in self.stages if isinstance(stage, Pictures)}
        return shown | {s.pictures for s in self._all_stages if isinstance(s, Mmr) and s.pictures}

    @cached_property
    def embeds_documents(self) -> bool:
        """Whether it needs the model's vectors of the hits, and not the index's or none."""
        return Need.VECTORS in self.needs and not self.value_fields.vector

    @cached_property
    def compares_with_query(self) -> bool:
        """Whether the query's vector has any say."""
        return any(isinstance(s, Cosine) and s.weight for s in self._all_stages)

    @property
    def gives_logits(self) -> bool:
        return any(isinstance(stage, Logits) for stage in self.stages)

    @property
    def _all_stages(self) -> list[Stage]:
        return [inner for stage in self.stages for inner in stage.walk()]

"""Fitting a linear model to a teacher's scores and to labels, and putting it into service."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from es_rerank.errors import Problem
from es_rerank.learning.cases import Case, Contest
from es_rerank.pipeline.model_files import M, ModelFile, kept_as
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.presets import DEFAULT
from es_rerank.pipeline.stages.learned import Feature, Learned, LinearModel
from es_rerank.pipeline.stages.pairwise import TermFeedback
from es_rerank.pipeline.stages.pointwise import Bm25
from es_rerank.pipeline.stages.stage import stage_parts
from es_rerank.protocol.ubi import now
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.fusion import best_first
from es_rerank.ranking.learning import Example, fit, labelled, pseudo_labelled

ALPHA = 0.7

# Those of `default`, which weights of 1 give back exactly, and then two that read the words.
FEATURES: tuple[Feature, ...] = (*DEFAULT, Bm25(weight=0.1), TermFeedback(weight=0.1))

Scorer = Callable[[Case], Floats]


def needs_of(teacher: Pipeline) -> Pipeline:
    """One that has the models make all that the teacher and the features will ask for."""
    if teacher.value_fields.vector:
        raise Problem("The teacher must not use index_vectors, as the ranker embeds for itself.")
    return Pipeline((*teacher.stages, *FEATURES), teacher.window)


def serving(path: Path) -> Pipeline:
    return Pipeline((Learned(str(path.resolve())),))


def scorer_of(pipeline: Pipeline) -> Scorer:
    return lambda case: stage_parts(pipeline.stages, case.window).sum(axis=1)


def examples(cases: Sequence[Case], teacher: Pipeline) -> tuple[list[Example], list[Example]]:
    """The teacher pseudo-labels every case. Those that have grades are also labelled."""
    pseudo, real = list[Example](), list[Example]()
    for case in cases:
        features = stage_parts(FEATURES, case.window)
        pseudo.append(pseudo_labelled(features, scorer_of(teacher)(case)))
        gains = np.array([max(case.grades.get(id_, 0), 0) for id_ in case.ids], np.float64)
        real += filter(None, [labelled(features, gains)])
    return pseudo, real


def retrain(
    path: Path, cases: Sequence[Case], teacher: Pipeline, alpha: float
) -> tuple[LinearModel, Contest, bool]:
    """The new model, how it did against the one in the file, and whether it has taken its place.

    With no file yet, it must beat the teacher. With no labels, the teacher is the judge, and the
    first model has nothing to beat.
    """
    incumbent = incumbent_in(path, LinearModel)
    training, held_out = ([c for c in cases if c.is_held_out == side] for side in (False, True))
    has_labels = any(case.is_judged for case in cases)
    if incumbent and incumbent.had_labels and not has_labels:
        raise Problem(f"No query has a label, and {path} was trained with some. It is as it was.")
    held_out = [_taught(case, teacher) if not has_labels else case for case in held_out]
    if not (training and (held_out := [case for case in held_out if case.is_judged])):
        raise Problem("There are too few queries to hold a third of them out.")
    weights = fit(*examples(training, teacher), alpha).round(6).tolist()
    model = LinearModel(
        **next_version(path, incumbent),
        stages=FEATURES,
        weights=tuple(weights),
        had_labels=has_labels,
    )

    def qualities(score: Scorer) -> list[float]:
        return [case.quality(best_first(score(case)).tolist()) for case in held_out]

    rival = (lambda case: incumbent.scores(case.window)) if incumbent else scorer_of(teacher)
    contest = Contest.of(qualities(rival), qualities(lambda case: model.scores(case.window)))
    if is_swapped := contest.is_won or not (has_labels or incumbent):
        model.save(path)
    return model, contest, is_swapped


def _taught(case: Case, teacher: Pipeline) -> Case:
    """With the teacher's ten best as its grades."""
    best = best_first(scorer_of(teacher)(case))[:10].tolist()
    return case._replace(grades={case.ids[at]: 10 - rank for rank, at in enumerate(best)})


def incumbent_in(path: Path, kind: type[M]) -> M | None:
    try:
        return kind.read(path) if path.exists() else None
    except ValueError as error:
        raise Problem(f"It will not replace what it cannot read: {error}") from None


def next_version(path: Path, incumbent: ModelFile | None) -> dict[str, Any]:
    version = incumbent.version + 1 if incumbent else 1
    while kept_as(path, version).exists():  # Someone has gone back to an older one.
        version += 1
    return {"format": 1, "version": version, "trained_at": now().isoformat()}

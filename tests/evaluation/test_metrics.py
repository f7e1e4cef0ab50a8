from itertools import product

import pyndeval
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from es_rerank.evaluation import metrics
from es_rerank.evaluation.significance import holm, paired_randomisation_test

DOCUMENTS = st.sampled_from("abcdefghijklmno")
RANKINGS = st.lists(DOCUMENTS, min_size=1, unique=True)


@given(RANKINGS, st.dictionaries(DOCUMENTS, st.integers(0, 3), min_size=1), st.integers(1, 3))
def test_metrics_agree_with_trec_eval(ranked, grades, least):
    names = {"ndcg_cut.5", "map", "recip_rank", "recall.5"}
    run = {"q": {document: -float(rank) for rank, document in enumerate(ranked)}}
    expected = pytrec_eval.RelevanceEvaluator({"q": grades}, names, least).evaluate(run)["q"]
    relevant = {document for document, grade in grades.items() if grade >= least}
    assert expected == pytest.approx(
        {
            "ndcg_cut_5": metrics.ndcg(ranked, grades, 5),
            "map": metrics.average_precision(ranked, relevant),
            "recip_rank": metrics.reciprocal_rank(ranked, relevant),
            "recall_5": metrics.recall(ranked, relevant, 5),
        }
    )


@given(
    RANKINGS, st.dictionaries(DOCUMENTS, st.sets(st.sampled_from("1234"), min_size=1), min_size=1)
)
def test_alpha_ndcg_agrees_with_ndeval(ranked, subtopics):
    qrels = [
        ("q", s, document, 1) for document, served in subtopics.items() for s in sorted(served)
    ]
    run = [("q", document, -float(rank)) for rank, document in enumerate(ranked)]
    expected = pyndeval.ndeval(qrels, run, ["alpha-nDCG@10"])["q"]["alpha-nDCG@10"]
    assert metrics.alpha_ndcg(ranked, subtopics, 10) == pytest.approx(expected)


def test_a_grade_of_zero_is_a_judgment():
    assert metrics.unjudged_share(["a", "b", "c", "d", "e"], {"a": 0, "b": 1, "e": 1}, 4) == 0.5


@pytest.mark.parametrize(
    "differences", [[0.0] * 4, [0.1] * 6, [0.3, -0.1, 0.2, 0.05, -0.2, 0.4, 0.1]]
)
def test_the_randomisation_test_is_near_the_exact_one(differences):
    sums = [sum(each) for each in product(*((d, -d) for d in differences))]
    exact = sum(abs(total) >= abs(sum(differences)) - 1e-12 for total in sums) / len(sums)
    assert paired_randomisation_test(differences) == pytest.approx(exact, abs=0.015)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert holm([]) == []

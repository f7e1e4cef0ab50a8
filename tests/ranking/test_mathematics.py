import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from es_rerank.ranking import graph as graphs
from es_rerank.ranking.bm25 import bm25
from es_rerank.ranking.clusters import sample_topics
from es_rerank.ranking.coverage import cover
from es_rerank.ranking.decay import freshness
from es_rerank.ranking.feedback import term_feedback
from es_rerank.ranking.fusion import rank_discounts, softmax, z_scores
from es_rerank.ranking.graph import Graph, similarity_graph
from es_rerank.ranking.maxsim import maxsim, sign_bits
from es_rerank.ranking.mmr import adaptive_lambda, mmr
from es_rerank.ranking.pagerank import pagerank
from es_rerank.ranking.sif import sif_cosines
from es_rerank.ranking.smoothing import smooth
from es_rerank.ranking.terms import TermMatrix, terms
from es_rerank.ranking.vectors import DocumentVectors, TextVectors, unit, unpack_tokens
from es_rerank.ranking.voting import WinRates, borda, reciprocal_rank_fusion, win_pagerank

generators = st.integers(0, 2**32).map(np.random.default_rng)
counts = st.integers(1, 30)


def directions(generator, count):
    return unit(generator.normal(size=(count, 8)))


def topics(sizes):
    """Vectors in tight clusters of these sizes, and the cluster of each."""
    topic = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(0).normal(0, 0.01, (len(topic), 64))
    return unit(np.eye(64)[topic] + noise), topic


@given(generators, st.integers(2, 30), st.floats(1e-3, 1e30))
def test_z_scores_ignore_the_scale(generator, count, scale):
    values = generator.uniform(size=count)
    assert z_scores(values * scale + scale) == pytest.approx(z_scores(values), abs=1e-6)
    assert z_scores(values).std() == pytest.approx(1)


@pytest.mark.parametrize("values", [[0.0, 0.0], [0.1] * 7, [0.3, 0.1 + 0.2], [5.0]])
def test_equal_values_carry_no_signal(values):
    assert not z_scores(np.array(values)).any()


@given(generators, counts, counts, st.sampled_from([3, 64, 100, 384, 1024]))
def test_maxsim_on_stored_bits_is_the_definition_on_signs(generator, documents, words, dimensions):
    query, weights = generator.normal(size=(words, dimensions)), generator.uniform(1, 9, words)
    texts = [
        generator.normal(size=(generator.integers(1, 20), dimensions)) for _ in range(documents)
    ]
    packed = [TextVectors(unit(text[:3]), sign_bits(text), weights).pack() for text in texts]
    stored = DocumentVectors.unpack(packed, dimensions)

    best = [(np.sign(query) @ np.sign(text).T).max(axis=1) / dimensions for text in texts]
    found = maxsim(sign_bits(query), weights, *unpack_tokens(packed, dimensions), dimensions)
    assert found == pytest.approx(np.average(best, axis=1, weights=weights))
    cosines = [(unit(text[:3]) @ unit(query[0])).max() for text in texts]
    assert stored.best_cosines(unit(query[0])) == pytest.approx(cosines, abs=1e-4)


@given(generators, st.integers(2, 30), st.floats(0, 0.95))
def test_smoothing_solves_its_equation(generator, count, strength):
    scores, vectors = generator.normal(size=count), directions(generator, count)
    walk = np.exp(vectors @ vectors.T / 0.05) * (1 - np.eye(count))
    walk /= walk.sum(axis=1, keepdims=True)
    solution = np.linalg.solve(np.eye(count) - strength * walk, scores)
    assert smooth(scores, similarity_graph(vectors), strength, 0.05) == pytest.approx(
        solution, abs=1e-4
    )


@given(generators, st.integers(2, 30), st.floats(0.01, 1), st.floats(0, 0.95))
def test_pagerank_is_a_distribution_and_isolated_hits_keep_their_share(
    generator, count, threshold, damping
):
    relevance, graph = (
        softmax(generator.normal(size=count), 1),
        similarity_graph(directions(generator, count)),
    )
    shares = pagerank(relevance, graph, threshold, damping)
    is_isolated = graph.similarities.max(axis=1) < threshold
    assert shares.sum() == pytest.approx(1, abs=1e-5)
    assert shares[is_isolated] == pytest.approx(relevance[is_isolated], abs=1e-5)
    listed = Graph(graph.similarities, np.tile(np.arange(count), (count, 1)))
    assert pagerank(relevance, listed, threshold, damping) == pytest.approx(shares)


def test_the_neighbour_of_the_best_hit_is_lifted():
    graph, scores = similarity_graph(topics([2, 2])[0][[0, 2, 1, 3]]), np.array([2, 0.1, 0, -2])
    for lifted in (smooth(scores, graph, 0.3, 0.05), pagerank(softmax(scores, 1), graph, 0.6, 0.5)):
        assert list(np.argsort(-lifted)) == [0, 2, 1, 3]


def test_a_large_window_gets_a_sparse_graph_of_true_neighbours():
    vectors, topic = topics([50] * (graphs.MAX_COMPLETE // 50 + 1))
    graph = similarity_graph(vectors)
    assert graph.similarities.shape[1] < 30
    assert (topic[graph.neighbours] == topic[:, None]).all()
    scores = (topic == 3).astype(float)
    assert smooth(scores, graph, 0.5, 0.05) == pytest.approx(2 * scores, abs=1e-5)


@given(generators, counts, st.integers(1, 4))
def test_votes_equal_those_of_the_written_out_win_rate_matrix(generator, count, rankers):
    signals, weights = (
        generator.integers(0, 5, (rankers, count)) / 1,
        generator.uniform(1, 3, rankers),
    )
    matrix = np.average((np.sign(signals[:, :, None] - signals[:, None]) + 1) / 2, 0, weights)
    wins = WinRates(signals, weights)
    assert borda(wins) == pytest.approx(matrix.mean(axis=1))
    shares = np.linalg.solve(np.eye(count) - 0.85 * matrix / matrix.sum(axis=0), np.ones(count))
    assert win_pagerank(wins, 0.85) == pytest.approx(shares / shares.sum(), abs=1e-6)


def test_reciprocal_rank_fusion():
    fused = reciprocal_rank_fusion(np.array([[3, 2, 1], [0, 5, 5.0]]), np.array([1, 2.0]), 60)
    assert fused == pytest.approx([1 / 61 + 2 / 63, 1 / 62 + 2 / 61, 1 / 63 + 2 / 61])


@given(generators, counts, st.floats(0, 1))
def test_selections_pick_each_hit_once(generator, count, lambda_):
    relevance, vectors = rank_discounts(generator.uniform(size=count)), directions(generator, count)
    for order in (
        mmr(relevance, vectors, lambda_, count),
        sample_topics(relevance, vectors, 4, lambda_, count),
        cover(relevance, vectors, count),
    ):
        assert sorted(order) == list(range(count))
    by_relevance = list(np.argsort(-relevance))
    assert list(mmr(relevance, vectors, 1, count)) == by_relevance
    assert list(sample_topics(relevance, vectors, 4, 1, count)) == by_relevance


@pytest.mark.parametrize("size", [6, 400])
def test_selections_show_every_topic_before_repeating_one(size):
    vectors, topic = topics([size] * 3)
    relevance = np.linspace(1, 0.8, len(topic))
    for order in (
        mmr(relevance, vectors, 0.5, 3),
        sample_topics(relevance, vectors, 3, 0.3, 3),
        cover(relevance, vectors, 3),
    ):
        assert list(topic[order]) == [0, 1, 2]


def test_lambda_falls_as_the_window_repeats_itself():
    scores = np.arange(20.0)
    lambdas = [adaptive_lambda(scores, topics(sizes)[0]) for sizes in ([1] * 20, [2] * 10, [20])]
    assert lambdas == pytest.approx([0.9, 0.65, 0.425])


def test_terms_are_stems_and_for_chinese_characters_and_pairs():
    assert terms("The Running shoes, 2 of them") == ["run", "shoe", "2", "them"]
    assert terms("iPhone手机壳") == ["手", "机", "壳", "手机", "机壳", "iphon"]


def test_bm25_by_hand():
    matrix = TermMatrix.of(["cat cat dog", "dog", "", "bird fish cats eel"])
    rarity = np.log(5 / 2.5)
    expected = [rarity * 2 / (2 + 1.2 * 1.375), 0, 0, rarity / (1 + 1.2 * 1.75)]
    assert bm25("cat", matrix, 1.2, 0.75, 0) == pytest.approx(expected)
    assert bm25("cat", matrix, 0, 0, 0) == pytest.approx([rarity, 0, 0, rarity])
    assert not bm25("the", TermMatrix.of(["", "a"]), 1.2, 0.75, 0).any()


def test_smoothing_narrows_the_gap_between_rare_and_common_terms():
    matrix = TermMatrix.of(["rare", *["common"] * 99])
    raw, smoothed = (bm25("rare common", matrix, 1.2, 0.75, s)[:2] for s in (0, 200))
    assert raw[0] / raw[1] > 100 > 5 > smoothed[0] / smoothed[1] > 1


def test_term_feedback_finds_what_shares_the_best_hits_words():
    matrix = TermMatrix.of(["jaguar engine speed", "jaguar jungle prey", "jaguar engine oil", ""])
    assert list(np.argsort(-term_feedback(matrix, np.array([1, 0, 0, 0.0])))) == [0, 2, 1, 3]


def test_sif_discounts_what_every_document_says():
    documents = [np.array([0] * 9 + [word]) for word in (1, 2, 3)]
    assert sif_cosines(np.array([0, 0, 0, 2]), documents, np.eye(4), 0.01).argmax() == 1


def test_freshness():
    assert list(freshness(np.array([-5, 0, 30, 60, np.nan]), 30)) == [1, 1, 0.5, 0.25, 0]

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from es_rerank.ranking.fusion import z_scores
from es_rerank.ranking.maxsim import maxsim, sign_bits
from es_rerank.ranking.mmr import mmr
from es_rerank.ranking.smoothing import smooth
from es_rerank.ranking.vectors import DocumentVectors, TextVectors

generators = st.integers(0, 2**32).map(np.random.default_rng)
counts = st.integers(1, 30)


def cosines(generator, count):
    vectors = generator.normal(size=(count, 8))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors @ vectors.T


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
    packed = [TextVectors(text[0], sign_bits(text), weights).pack() for text in texts]
    stored = DocumentVectors.unpack(packed, dimensions)

    best = [(np.sign(query) @ np.sign(text).T).max(axis=1) / dimensions for text in texts]
    found = maxsim(sign_bits(query), weights, stored.tokens, stored.starts, dimensions)
    assert found == pytest.approx(np.average(best, axis=1, weights=weights))
    assert stored.pooled == pytest.approx(np.array([text[0] for text in texts]), abs=3e-3)


@given(generators, st.integers(2, 30), st.floats(0, 0.9))
def test_smoothing_is_where_the_random_walk_settles(generator, count, strength):
    scores, similarities = generator.normal(size=count), cosines(generator, count)
    walk = np.exp(similarities / 0.05) * (1 - np.eye(count))
    walk /= walk.sum(axis=1, keepdims=True)
    settled = scores
    for _ in range(300):
        settled = scores + strength * walk @ settled
    assert smooth(scores, similarities, strength, 0.05) == pytest.approx(settled, abs=1e-6)


def test_smoothing_lifts_the_neighbour_of_the_best_hit():
    similarities = np.array([[1, 0, 0.9, 0], [0, 1, 0, 0.9], [0.9, 0, 1, 0], [0, 0.9, 0, 1]])
    smoothed = smooth(np.array([2, 0.1, 0, -2]), similarities, 0.3, 0.05)
    assert list(np.argsort(-smoothed)) == [0, 2, 1, 3]


@given(generators, counts, st.floats(0, 1))
def test_mmr_picks_each_hit_once_and_the_best_first(generator, count, lambda_):
    relevance, similarities = generator.uniform(size=count), cosines(generator, count)
    order = mmr(relevance, similarities, lambda_)
    assert sorted(order) == list(range(count))
    assert order[0] == relevance.argmax()
    assert list(mmr(relevance, similarities, 1)) == list(np.argsort(-relevance))


def test_mmr_moves_a_duplicate_down():
    similarities = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1.0]])
    assert list(mmr(np.array([1, 0.9, 0.6]), similarities, 0.7)) == [0, 2, 1]

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from es_rerank.ranking.attention import attention, distinctness, fuse
from es_rerank.ranking.contrastive import fit_link, partner_ranks
from es_rerank.ranking.vectors import unit


def test_attention_follows_the_match_and_the_informativeness():
    evidence = np.array([[0, 0], [0, 3], [0, 0], [3, 0]], float)
    informativeness = np.array([[1, 1], [1, 1], [1, 0.1], [0, 1]], float)
    even, matching, placeholder, wordless = attention(evidence, informativeness, 4)[:, 1]
    assert placeholder < even == 0.5 < matching < wordless == pytest.approx(1)


@given(st.integers(0, 1000))
def test_having_a_picture_is_worth_nothing_in_itself(seed):
    chance = np.random.default_rng(seed)
    text, pictures = chance.normal(size=(2, 20))
    has_one = chance.random(20) < seed / 900
    fused = fuse(text, pictures + 5, chance.uniform(0.1, 1, 20) * has_one)
    assert (fused[~has_one] == text[~has_one]).all()
    assert fused[has_one].sum() == pytest.approx(text[has_one].sum())


def test_a_placeholder_is_not_distinct():
    vectors = np.random.default_rng(0).normal(size=(10, 20))
    vectors[:6] = vectors[0]
    assert distinctness(vectors).round(1).tolist() == [0] * 6 + [1] * 4


def test_a_link_finds_the_texts_of_pictures_that_it_has_not_seen():
    chance = np.random.default_rng(0)
    texts, partners = unit(chance.normal(size=(20, 16))), chance.integers(20, size=300)
    pictures = unit(
        texts[partners] @ chance.normal(size=(16, 24)) + 0.5 * chance.normal(size=(300, 24))
    )
    link = fit_link(pictures[:200], texts, partners[:200])
    assert (partner_ranks(pictures[200:] @ link, texts, partners[200:]) == 1).mean() > 0.9

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from es_rerank.ranking.interleaving import NO_TEAM, team_draft
from es_rerank.ranking.learning import fit, labelled, pseudo_labelled

ORDERS = st.integers(1, 20).flatmap(lambda n: st.tuples(*[st.permutations(range(n))] * 2))


@given(ORDERS, st.text())
def test_a_draft_has_every_hit_once_and_is_fair_at_any_depth(orders, seed):
    order, teams = team_draft(*map(np.array, orders), seed.encode(errors="replace").hex())
    assert sorted(order) == sorted(orders[0])
    for depth, (hit, team) in enumerate(zip(order, teams, strict=True)):
        assert abs(teams[:depth].count(0) - teams[:depth].count(1)) <= 1
        for own in orders if team == NO_TEAM else [orders[team]]:
            assert hit == next(each for each in own if each not in order[:depth])


def test_either_team_goes_first_half_the_time():
    firsts = [team_draft(np.arange(2), np.arange(2)[::-1], str(seed))[1][0] for seed in range(1000)]
    assert np.mean(firsts) == pytest.approx(0.5, abs=0.05)


def test_alpha_moves_the_weights_from_the_labels_to_the_teacher():
    chance, teacher = np.random.default_rng(0), np.array([1.0, 0, 0])
    windows = [chance.normal(size=(30, 3)) * [1, 100, 1] for _ in range(40)]
    pseudo = [pseudo_labelled(features, features @ teacher) for features in windows]
    # The labels follow the second feature, which the teacher ignores.
    real = [labelled(features, (features[:, 1] > 100) * 1.0) for features in windows]
    assert labelled(windows[0], np.zeros(30)) is None
    assert fit(pseudo, [], 0.5) == pytest.approx(teacher, abs=0.01)
    fitted = np.array([fit(pseudo, real, alpha) for alpha in (0, 0.3, 0.7, 1)])
    assert (np.diff(fitted[:, 0]) > 0).all()
    assert (np.diff(fitted[:, 1]) < 0).all()

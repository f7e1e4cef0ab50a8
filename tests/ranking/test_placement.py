import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from es_rerank.ranking.placement import place

SCORES = st.sampled_from([0.0, 1.0, 2.5]) | st.floats(0, 2.0**100, width=32)
HITS = st.tuples(SCORES, st.integers(-3, 3) | st.floats(-5, 5), st.booleans())


@given(st.lists(HITS, min_size=1, max_size=30), st.integers(0, 30))
def test_any_placement_is_a_permutation_with_scores_that_join_the_tail(hits, fence):
    engine = np.sort([score for score, _, _ in hits])[::-1]
    wanted = np.array([[value] for _, value, _ in hits], dtype=float)
    ready = np.flatnonzero([is_ready for _, _, is_ready in hits])
    groups = [group for group in (ready[ready < fence], ready[ready >= fence]) if len(group)]

    ranking = place(engine, ("stage",), [(group, wanted[group]) for group in groups])

    assert sorted(ranking.order) == list(range(len(hits)))
    assert np.isfinite(ranking.scores).all()
    assert (np.diff(ranking.scores.astype(np.float32)) <= 0).all()
    assert ranking.scores[-1] >= engine[-1]
    assert all(ranking.order[at] == at for at in set(range(len(hits))) - set(ready))
    for group in groups:
        expected = sorted(group, key=lambda at: -round(wanted[at, 0], 9))
        assert list(ranking.order[group]) == expected


def test_scores_span_the_engines_range_and_parts_share_its_scale():
    ranking = place(
        np.array([9.0, 8, 5]), ("a", "b"), [(np.arange(3), np.array([[0, 0], [1, 1], [1, 0.0]]))]
    )
    assert list(ranking.order) == [1, 2, 0]
    assert ranking.scores == pytest.approx([9, 7, 5])
    assert ranking.parts.tolist() == [[2, 2], [2, 0], [0, 0]]

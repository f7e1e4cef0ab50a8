import pytest

from es_rerank.searching import admission
from es_rerank.searching.admission import MAX_HITS, MIN_HITS, Admission


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(admission, "time", clock := Clock())
    return clock


def rounds(gate, clock, count, seconds, searches=100):
    """How many of the last round's searches were let in. Each round's take `seconds`."""
    for _ in range(count):
        seats = [seat for _ in range(searches) if (seat := gate.admit(100, 0.2))]
        clock.now += seconds
        for seat in seats:
            gate.give_back(seat, was_answered=True)
    return len(seats)


def test_a_standing_queue_sheds_and_its_end_lets_everything_in_again(clock):
    gate = Admission()
    assert rounds(gate, clock, 100, 0.01) == 100
    assert rounds(gate, clock, 10, 0.5) <= 1.2 * MIN_HITS / 100
    assert rounds(gate, clock, 500, 0.01) == 100


def test_one_slow_moment_is_no_overload(clock):
    gate = Admission()
    rounds(gate, clock, 100, 0.01)
    for searches in (1, 1, 1, 100):
        rounds(gate, clock, 1, 0.6, searches)
    assert rounds(gate, clock, 1, 0.01) == 100


def test_an_engine_that_is_always_slow_is_no_overload(clock):
    assert rounds(Admission(), clock, 50, 2) == 100


def test_there_is_always_a_limit_but_never_for_a_lone_search(clock):
    assert rounds(Admission(), clock, 1, 0.01, searches=10_000) == MAX_HITS // 100
    assert Admission().admit(2 * MAX_HITS, 0.2)

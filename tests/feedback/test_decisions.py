"""Assignment, statistics and steering, with simulated users."""

import random
from collections import Counter
from functools import partial
from itertools import islice, pairwise

import numpy as np
import pytest

from benchmarks.users import arrivals, impression
from es_rerank.errors import Problem
from es_rerank.feedback.clicks import ClickCounts
from es_rerank.feedback.decisions import decide, steer
from es_rerank.feedback.experiments import Rollout, Split, State, Tune
from es_rerank.feedback.impressions import Impression, Phases
from es_rerank.feedback.report import report
from es_rerank.feedback.sequential import difference
from es_rerank.protocol.ubi import Served

DAY = 86_400
USERS = [str(number) for number in range(4000)]


def page_with_the_answer_at(rank):
    return [(str(at), float(at == rank)) for at in range(10)]


def simulate(experiment, page_for, days, searches=1500, seed=0, phases=None):
    """The state after each day."""
    chance, states, phases = random.Random(seed), [State()], phases or Phases()
    for day in range(1, days + 1):
        state, users = states[-1], islice(arrivals(chance), searches)
        if state.status == "running":
            phases.add(impression(experiment, state, user, page_for, chance) for user in users)
            if not isinstance(experiment, Split):
                state = decide(experiment, state, phases.groups[state.phase], day * DAY)
        states.append(state)
    return states


def variants(experiment, run="run", state=None):
    return [experiment.assign(run, state or State(), user)[1].variant for user in USERS]


def test_assignment_is_sticky_weighted_and_salted():
    split = Split(("a", "b", "c"), weights=(2, 1, 1))
    assert variants(split) == variants(split)
    shares = [count / len(USERS) for _, count in sorted(Counter(variants(split)).items())]
    assert shares == pytest.approx([0.5, 0.25, 0.25], abs=0.03)
    salted = Split(("a", "b", "c"), weights=(2, 1, 1), salt="again")
    others = [variants(each, each.run_named("name")) for each in (split, salted)]
    assert abs(np.corrcoef(others)[0, 1]) < 0.05


def test_whoever_has_a_rollout_keeps_it_as_it_widens():
    rollout = Rollout(("old", "new"))
    steps = [np.array(variants(rollout, state=State(step=step))) for step in range(4)]
    assert [step.mean() for step in steps] == pytest.approx(rollout.steps, abs=0.02)
    assert all((wider >= narrower).all() for narrower, wider in pairwise(steps))


def test_false_alarms_are_rare_however_often_one_looks():
    chance, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        # Users differ in how much they search and in how much they click.
        searches = chance.geometric(0.25, (2, 3000))
        rates = chance.binomial(searches, chance.beta(1, 2, (2, 3000))) / searches
        looks = (difference(*rates[:, :seen], 0.05) for seen in range(30, 3000, 60))
        alarms += any(look.is_above(0) or look.is_below(0) for look in looks)
    assert alarms <= 10


def test_the_report_finds_a_better_variant_and_warns_of_what_spoils_it():
    split, phases = Split(("old", "new")), Phases()
    simulate(split, lambda v: page_with_the_answer_at(v.pipeline == "old"), 1, 3000, phases=phases)
    [phase] = report("name", split, State(), phases).phases
    metrics = phase.variants[1].metrics
    assert [metrics[name].verdict for name in ("ctr", "mrr", "latency_ms")] == [
        "better",
        "better",
        None,
    ]
    assert metrics["ctr"].change.low < 0.27 < metrics["ctr"].change.high
    assert ["full cycle" in warning for warning in phase.warnings] == [True]

    for unit in list(phases.groups[0][1]._sums)[:250]:
        del phases.groups[0][1]._sums[unit]
    assert "skewed" in report("name", split, State(), phases).phases[0].warnings[0]


def test_a_good_rollout_reaches_everyone_a_day_at_a_time():
    states = simulate(
        Rollout(("old", "new"), min_users=20), lambda _: page_with_the_answer_at(0), 5
    )
    assert [state.step for state in states] == [0, 1, 2, 3, 3, 3]
    assert states[-1].status == "complete"


def test_a_bad_rollout_is_rolled_back_and_can_be_started_again():
    rollout = Rollout(("old", "new"))
    *_, last = simulate(
        rollout, lambda v: page_with_the_answer_at(9 * (v.pipeline == "new")), 6, 3000
    )
    assert (last.status, last.step) == ("rolled_back", 0)
    assert "ctr was worse" in last.history[-1].what
    with pytest.raises(Problem, match="Cannot advance a rollout that is rolled_back"):
        steer(rollout, last, "advance", 0)
    assert steer(rollout, last, "resume", 0).phase == last.phase + 1


def best_at(planted, variant):
    return page_with_the_answer_at(round(abs(variant.value - planted) * 10))


@pytest.mark.parametrize("start", [0.3, 0.9])
def test_the_tuner_walks_to_the_optimum_from_either_side_and_stays(start):
    tune = Tune("p", "mmr.lambda", start, (0, 1), 0.1, cooldown_hours=48)
    values = [state.value or start for state in simulate(tune, partial(best_at, 0.6), 25, 3000)]
    moves = [(day, new - old) for day, (old, new) in enumerate(pairwise(values)) if new != old]
    assert [step for _, step in moves] == pytest.approx([0.1 if start < 0.6 else -0.1] * 3)
    assert all(later - earlier >= 2 for (earlier, _), (later, _) in pairwise(moves))


def test_the_tuner_keeps_to_its_bounds():
    tune = Tune("p", "mmr.lambda", 0.3, (0.2, 0.4), 0.1)
    assert simulate(tune, partial(best_at, 0.5), 8, 3000)[-1].value == 0.4


@pytest.mark.parametrize("bias", [0.5, 1.5])
def test_clicks_are_corrected_for_position(bias):
    chance, counts, merits = random.Random(0), ClickCounts(), {"a": 0.2, "b": 0.4, "c": 0.8}
    for _ in range(20_000):
        # The best hit is mostly shown last, and so has the fewest clicks of its own merit.
        hits = list(merits) if chance.random() < 0.9 else list(merits)[::-1]
        seen = Impression(0, " The  Query", Served("", 0, "", None, 0), hits)
        seen.clicked = {
            h for rank, h in enumerate(hits, 1) if chance.random() < merits[h] / rank**bias
        }
        counts.add([seen])
    grades, found = counts.judgments()
    assert found == pytest.approx(bias, abs=0.1)
    assert grades["the query"] == pytest.approx(merits, abs=0.05)


def test_a_rollout_waits_while_its_guards_have_no_events():
    rollout, phases = Rollout(("old", "new"), min_users=20), Phases()
    assert simulate(rollout, lambda _: [], 2, phases=phases)[-1].step == 0
    assert "No event" in report("name", rollout, State(), phases).phases[0].warnings[0]
    unguarded = Rollout(("old", "new"), min_users=20, guards={"latency_ms": 100})
    assert simulate(unguarded, lambda _: [], 2)[-1].step == 2


def test_a_pause_does_not_count_towards_a_step():
    rollout = Rollout(("old", "new"))
    paused = steer(rollout, State(since=100), "pause", 110)
    assert steer(rollout, paused, "resume", DAY).since == DAY - 10

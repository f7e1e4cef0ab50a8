"""When a rollout widens or is rolled back, when a tuner moves, and what an operator may do."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec.structs import replace

from es_rerank.errors import Problem
from es_rerank.feedback.experiments import Change, Experiment, Metric, Rollout, State, Tune
from es_rerank.feedback.impressions import FROM_EVENTS, LOWER_IS_BETTER, Group
from es_rerank.feedback.sequential import Estimate, difference, is_skewed

Action = Literal["pause", "resume", "advance", "roll_back"]

ALPHA = 0.05

_KEPT_CHANGES = 100


def started(now: float) -> State:
    return State(since=now, history=(Change(now, "Started."),))


def decide(
    experiment: Rollout | Tune, state: State, groups: Mapping[int, Group], now: float
) -> State:
    """`groups` are those of the current phase. The same state if there is no reason to change."""
    if 0 not in groups or len(groups) < 2:
        return state
    if isinstance(experiment, Rollout):
        return _roll(experiment, state, groups, now)
    return _tune(experiment, state, groups, now)


def steer(experiment: Experiment, state: State, action: Action, now: float) -> State:
    match action, state.status:
        case "pause", "running":
            return _changed(state, now, "Paused by hand.", status="paused")
        case "resume", "paused":
            since = state.since + now - state.history[-1].at  # The pause does not count.
            return _changed(state, now, "Resumed by hand.", status="running", since=since)
        case "resume", "rolled_back":
            return _next_phase(state, now, "Started again by hand.", status="running", step=0)
        case "roll_back", "running" | "paused" | "complete":
            return _changed(state, now, "Rolled back by hand.", status="rolled_back", value=None)
        case "advance", "running" if isinstance(experiment, Rollout):
            return _widened(experiment, state, now, "by hand")
    kind = experiment.__struct_config__.tag
    raise Problem(f"Cannot {action.replace('_', ' ')} a {kind} that is {state.status}.")


def has_skewed_split(groups: Mapping[int, Group]) -> bool:
    total = sum(map(len, groups.values()))
    return any(is_skewed(len(group), total, group.share) for group in groups.values())


def has_events(groups: Mapping[int, Group]) -> bool:
    return any(group.has_events for group in groups.values())


def _roll(rollout: Rollout, state: State, groups: Mapping[int, Group], now: float) -> State:
    # Only harm is looked for, which is one side of each interval.
    alpha = 2 * ALPHA / max(len(rollout.guards), 1) / len(rollout.steps)
    for metric, tolerance in rollout.guards.items():
        if (gain := _gain(groups[0], groups[1], metric, alpha)) and gain.is_below(-tolerance):
            why = f"Rolled back: {metric} was worse by {-gain.value:.3g}."
            return _changed(state, now, why, status="rolled_back")
    is_due = now - state.since >= rollout.step_hours * 3600 and len(groups[1]) >= rollout.min_users
    lacks_events = any(metric in FROM_EVENTS for metric in rollout.guards) and not has_events(
        groups
    )
    # Either means that searches or events are being lost, so the guards may be blind.
    if is_due and not (has_skewed_split(groups) or lacks_events):
        return _widened(rollout, state, now, "as no guard has suffered")
    return state


def _widened(rollout: Rollout, state: State, now: float, why: str) -> State:
    if (step := state.step + 1) == len(rollout.steps):
        return state
    status = "complete" if rollout.steps[step] == 1 else "running"
    what = f"Widened to {rollout.steps[step]:.0%}, {why}."
    return _next_phase(state, now, what, step=step, status=status)


def _tune(tune: Tune, state: State, groups: Mapping[int, Group], now: float) -> State:
    """It moves only to a value that is surely better, so a move back would need a mistake."""
    if now - state.since < tune.cooldown_hours * 3600 or has_skewed_split(groups):
        return state
    gains = {
        number: gain.value
        for number, group in groups.items()
        if number and len(group) >= tune.min_users
        if (gain := _gain(groups[0], group, tune.metric, ALPHA / 2)) and gain.is_above(0)
    }
    if not gains:
        return state
    best = max(gains, key=gains.__getitem__)
    value = tune.variants(state)[best].value
    why = f"Moved to {value:g}: {tune.metric} was better by {gains[best]:.3g}."
    return _next_phase(state, now, why, value=value)


def _gain(control: Group, treated: Group, metric: Metric, alpha: float) -> Estimate | None:
    """Above zero is better, whichever way the metric points."""
    first, second = (treated, control) if metric in LOWER_IS_BETTER else (control, treated)
    return difference(first.rates()[metric], second.rates()[metric], alpha)


def _next_phase(state: State, now: float, what: str, **changes: Any) -> State:
    return _changed(state, now, what, phase=state.phase + 1, since=now, **changes)


def _changed(state: State, now: float, what: str, **changes: Any) -> State:
    return replace(state, history=(*state.history[-_KEPT_CHANGES:], Change(now, what)), **changes)

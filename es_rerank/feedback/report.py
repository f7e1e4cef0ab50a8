"""An experiment's figures, for `es-rerank report` and the console."""

from collections.abc import Mapping

import msgspec

from es_rerank.feedback.decisions import ALPHA, has_events, has_skewed_split
from es_rerank.feedback.experiments import Experiment, Interleave, State
from es_rerank.feedback.impressions import FROM_EVENTS, LOWER_IS_BETTER, METRICS, Group, Phases
from es_rerank.feedback.sequential import Estimate, difference, mean

FORMAT_VERSION = 1


class Figure(msgspec.Struct):
    value: float
    low: float | None
    high: float | None


class Measure(Figure):
    change: Figure | None = None
    """From the control."""
    verdict: str | None = None
    """"better" or "worse", once the interval of the change has left zero."""


class VariantReport(msgspec.Struct):
    label: str
    share: float
    users: int
    searches: int
    metrics: dict[str, Measure]


class PhaseReport(msgspec.Struct):
    phase: int
    days: float
    variants: list[VariantReport]
    preference: Measure | None
    """In an interleaving, the share of decided searches that the second pipeline won."""
    warnings: list[str]


class ExperimentReport(msgspec.Struct):
    name: str
    kind: str
    pipelines: tuple[str, ...]
    unit: str
    state: State
    phases: list[PhaseReport]
    sampled: float = 1.0
    """The share of users who were read."""
    format: int = FORMAT_VERSION


def report(name: str, experiment: Experiment, state: State, phases: Phases) -> ExperimentReport:
    listed = [
        _phase(experiment, number, groups) for number, groups in sorted(phases.groups.items())
    ]
    kind = str(experiment.__struct_config__.tag)
    return ExperimentReport(name, kind, experiment.pipelines, experiment.unit, state, listed)


def _phase(experiment: Experiment, number: int, groups: Mapping[int, Group]) -> PhaseReport:
    rates = {variant: group.rates() for variant, group in sorted(groups.items())}
    alpha = ALPHA / max(len(groups) - 1, 1)
    # An event that nobody sends is no evidence of a rate of zero.
    reported = [
        metric
        for metric in METRICS
        if metric not in FROM_EVENTS or any(own[metric].any() for own in rates.values())
    ]
    variants = []
    for variant, own in rates.items():
        metrics: dict[str, Measure] = {}
        for metric in reported:
            if found := mean(own[metric], ALPHA):
                measure = metrics[metric] = Measure(*found)
                if (
                    variant
                    and 0 in rates
                    and (change := difference(rates[0][metric], own[metric], alpha))
                ):
                    measure.change = Figure(*change)
                    measure.verdict = _verdict(change, 0, metric not in LOWER_IS_BETTER)
        group = groups[variant]
        variants.append(
            VariantReport(group.label, group.share, len(group), group.searches, metrics)
        )

    preference = None
    if isinstance(experiment, Interleave) and (wins := mean(rates[0]["preference"], ALPHA)):
        preference = Measure(*wins, verdict=_verdict(wins, 0.5, True))
    first, last = min(g.first_at for g in groups.values()), max(g.last_at for g in groups.values())
    days, warnings = (last - first) / 86_400, []
    if has_skewed_split(groups):
        warnings.append(
            "The split is skewed: the variants do not have their shares of users. Searches are "
            "being lost or misattributed, so these figures cannot be trusted."
        )
    if not has_events(groups):
        warnings.append("No event has come with the query_id of any of these searches.")
    if days < experiment.cycle_days:
        warnings.append(
            f"This covers {days:.1f} days, less than a full cycle of {experiment.cycle_days:g}. "
            "People search differently at other times."
        )
    return PhaseReport(number, days, variants, preference, warnings)


def _verdict(estimate: Estimate, even: float, is_higher_better: bool) -> str | None:
    if not (estimate.is_above(even) or estimate.is_below(even)):
        return None
    return "better" if estimate.is_above(even) == is_higher_better else "worse"

"""Intervals that hold however often one looks, with the user as the unit.

They are the asymptotic confidence sequences of Waudby-Smith, Arbour, Sinha, Kennedy and Ramdas
(2021). A metric is the mean of each user's own rate, so that no robot or zealot can sway it.
"""

import math
from typing import NamedTuple

import numpy as np

from es_rerank.ranking.arrays import Floats

MIN_USERS = 30
"""With fewer, a variance is too uncertain to build on."""

_TIGHTEST_AT_USERS = 1000


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    def is_above(self, limit: float) -> bool:
        return self.low is not None and self.low > limit

    def is_below(self, limit: float) -> bool:
        return self.high is not None and self.high < limit


def mean(rates: Floats, alpha: float) -> Estimate | None:
    """rates (users,). None if there is no data."""
    if not len(rates):
        return None
    return _estimate(float(rates.mean()), _variance(rates) / len(rates), len(rates), alpha)


def difference(control: Floats, treated: Floats, alpha: float) -> Estimate | None:
    if not (len(control) and len(treated)):
        return None
    # A small group may not yet have seen a rare event, and would then seem to have no variance.
    pooled = _variance(np.concatenate([control, treated]))
    variance = sum(max(_variance(rates), pooled) / len(rates) for rates in (control, treated))
    change = float(treated.mean() - control.mean())
    return _estimate(change, variance, min(len(control), len(treated)), alpha)


def is_skewed(users: int, total: int, share: float, alpha: float = 0.001) -> bool:
    """Whether so many of the total are too far from their share to be chance."""
    seen = _estimate(users / total, share * (1 - share) / total, total, alpha)
    return seen.is_above(share + 1e-9) or seen.is_below(share - 1e-9)


def _variance(rates: Floats) -> float:
    return float(rates.var(ddof=1)) if len(rates) > 1 else 0.0


def _estimate(value: float, variance: float, users: int, alpha: float) -> Estimate:
    if users < MIN_USERS:
        return Estimate(value)
    tuning = -2 * math.log(alpha)
    information = users * (tuning + math.log(tuning + 1)) / _TIGHTEST_AT_USERS
    factor = 2 * (1 + 1 / information) * math.log(math.sqrt(information + 1) / alpha)
    radius = math.sqrt(variance * factor)
    return Estimate(value, value - radius, value + radius)

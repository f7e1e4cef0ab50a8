"""Intervals that hold however often one looks, with the user as the unit.

They are the asymptotic confidence sequences of Waudby-Smith, Arbour, Sinha, Kennedy and Ramdas
(2021). A metric is a ratio of sums over users, whose variance comes from the delta method.
"""

import math
from typing import NamedTuple

import numpy as np

from es_rerank.ranking.arrays import Floats

MIN_USERS = 30
"""With fewer, a variance is too uncertain to build on."""

_TIGHTEST_AT_USERS = 2000


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    def is_above(self, limit: float) -> bool:
        return self.low is not None and self.low > limit

    def is_below(self, limit: float) -> bool:
        return self.high is not None and self.high < limit


def ratio(users: Floats, alpha: float) -> Estimate | None:
    """users (n, 2) holds each one's numerator and denominator. None if there is no data."""
    if not users[:, 1].any():
        return None
    value, variance = _moments(users)
    return _estimate(value, variance / len(users), np.count_nonzero(users[:, 1]), alpha)


def difference(control: Floats, treated: Floats, alpha: float) -> Estimate | None:
    if not (control[:, 1].any() and treated[:, 1].any()):
        return None
    (before, _), (after, _) = moments = _moments(control), _moments(treated)
    # A small group may not yet have seen a rare event, and would then seem to have no variance.
    _, pooled = _moments(np.vstack([control, treated]))
    groups = zip(moments, (control, treated), strict=True)
    variance = sum(max(own, pooled) / len(users) for (_, own), users in groups)
    count = min(np.count_nonzero(users[:, 1]) for users in (control, treated))
    return _estimate(after - before, variance, count, alpha)


def is_skewed(users: int, total: int, share: float, alpha: float = 0.001) -> bool:
    """Whether so many of the total are too far from their share to be chance."""
    seen = _estimate(users / total, share * (1 - share) / total, total, alpha)
    return seen.is_above(share + 1e-9) or seen.is_below(share - 1e-9)


def _moments(users: Floats) -> tuple[float, float]:
    """The ratio, and the variance that one user adds to it."""
    top, bottom = users.mean(axis=0)
    residuals = (users[:, 0] - top / bottom * users[:, 1]) / bottom
    return float(top / bottom), float(residuals @ residuals / max(len(users) - 1, 1))


def _estimate(value: float, variance: float, users: int | np.intp, alpha: float) -> Estimate:
    if users < MIN_USERS:
        return Estimate(value)
    tuning = -2 * math.log(alpha)
    information = users * (tuning + math.log(tuning + 1)) / _TIGHTEST_AT_USERS
    factor = 2 * (1 + 1 / information) * math.log(math.sqrt(information + 1) / alpha)
    radius = math.sqrt(variance * factor)
    return Estimate(value, value - radius, value + radius)

"""Random walks that keep returning to where they started."""

import math
from collections.abc import Callable

from es_rerank.ranking.arrays import Floats

_PRECISION = 1e-7


def settle(start: Floats, step: Callable[[Floats], Floats], damping: float) -> Floats:
    """The solution of r = start + damping * step(r), for a linear step that does not amplify.

    The error shrinks by `damping`, which is below 1, with each round.
    """
    values = start
    for _ in range(math.ceil(math.log(_PRECISION, damping)) if damping else 0):
        values = start + damping * step(values)
    return values

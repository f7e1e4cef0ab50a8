"""Fields that stages read for their values, not their text: dates and vectors."""

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Annotated, Any

import msgspec
import numpy as np

from es_rerank.protocol.body import Members, as_list
from es_rerank.ranking.arrays import Floats

FieldName = Annotated[str, msgspec.Meta(pattern=r"^[^*]+$")]


@dataclass(frozen=True, slots=True)
class ValueFields:
    dates: tuple[str, ...] = ()
    vector: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.dates, self.vector) if self.vector else self.dates


def value_at(members: Members, path: str) -> Any:
    """The value of a field in `_source` or `fields`, or None."""
    for key, raw in members.items():
        if key == path or path.startswith(f"{key}."):
            value = msgspec.json.decode(raw)
            for step in path[len(key) :].split(".")[1:]:
                value = value.get(step) if isinstance(value, dict) else None
            if value is not None:
                return value
    return None


def as_timestamp(value: Any) -> float:
    """The latest date in seconds since 1970, from milliseconds or ISO 8601; NaN if none."""
    seconds = []
    for each in as_list(value):
        with suppress(ValueError, TypeError):
            seconds.append(_seconds(each))
    return max(seconds, default=math.nan)


def _seconds(value: Any) -> float:
    with suppress(ValueError, TypeError):
        return float(value) / 1000
    moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def as_vector(value: Any) -> Floats | None:
    with suppress(ValueError, TypeError):
        vector = np.asarray(value, dtype=np.float64)
        if vector.ndim == 1 and np.isfinite(vector).all() and vector.any():
            return vector
    return None

"""Fields that stages read for their values, not their text: dates and vectors."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
import numpy as np

from es_rerank.protocol.body import Document, as_list
from es_rerank.ranking.arrays import Floats

FieldName = Annotated[str, msgspec.Meta(pattern=r"^[^*]+$")]

_YEAR_FIRST = re.compile(r"\d{4}[-/]|\d{8}(?:$|T)")
# In the year 2286. As milliseconds, it would be in April 1970.
_LATEST_SECONDS = 1e10


@dataclass(frozen=True, slots=True)
class ValueFields:
    dates: tuple[str, ...] = ()
    vector: str | None = None
    others: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.dates, *self.others, *filter(None, [self.vector]))

    def merged(self, other: "ValueFields") -> "ValueFields":
        dates = tuple(dict.fromkeys((*self.dates, *other.dates)))
        vectors = list(dict.fromkeys(filter(None, (self.vector, other.vector))))
        others = tuple(dict.fromkeys((*self.others, *other.others, *vectors[1:])))
        return ValueFields(dates, next(iter(vectors), None), others)


def value_at(members: Document, path: str) -> Any:
    """The value of a field in `_source` or `fields`, or None."""
    for key, value in members.items():
        if key == path or path.startswith(f"{key}."):
            for step in path[len(key) :].split(".")[1:]:
                value = _member(value, step)
            if value is not None:
                return value
    return None


def _member(value: Any, name: str) -> Any:
    """Of an array of objects it is their values in one array, as the engine indexes them."""
    if isinstance(value, list):
        return [found for each in value for found in as_list(_member(each, name))] or None
    return value.get(name) if isinstance(value, dict) else None


def as_id(value: Any) -> str:
    """Empty if there is none."""
    return str(next(iter(as_list(value)), ""))


def as_timestamp(value: Any) -> float:
    """The latest date in seconds since 1970, from an epoch time or ISO 8601; NaN if none."""
    seconds = []
    for each in as_list(value):
        with suppress(ValueError):
            seconds.append(_seconds(each))
    return max(seconds, default=math.nan)


def _seconds(value: Any) -> float:
    text = str(value)
    try:
        moment = datetime.fromisoformat(text.replace("/", "-") if _YEAR_FIRST.match(text) else "")
    except ValueError:
        number = float(text)
        return number / 1000 if abs(number) > _LATEST_SECONDS else number
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def as_vector(value: Any) -> Floats | None:
    with suppress(ValueError, TypeError):
        vector = np.asarray(value, dtype=np.float64)
        if vector.ndim == 1 and np.isfinite(vector).all() and vector.any():
            return vector
    return None

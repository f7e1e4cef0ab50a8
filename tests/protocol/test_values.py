import math
from datetime import date

import numpy as np
import pytest

from es_rerank.protocol.values import as_timestamp, value_at


@pytest.mark.parametrize(
    "value",
    [
        "1577923200000",
        1577923200,
        "2020-01-02T01:00:00+01:00",
        "2020/01/02",
        "20200102",
        date(2020, 1, 2),
        np.datetime64("2020-01-02"),
        ["1999-01-01", None, "2020-01-02"],
    ],
)
def test_dates(value):
    assert as_timestamp(value) == 1577923200


@pytest.mark.parametrize("value", [None, [], "01/02/2020", "soon", {"gte": 1}, True])
def test_unclear_dates_are_unknown(value):
    assert math.isnan(as_timestamp(value))


def test_a_path_leads_through_arrays_of_objects():
    source = {"images": [{"url": "a"}, {"alt": "none"}, {"url": ["b", "c"]}]}
    assert value_at(source, "images.url") == ["a", "b", "c"]
    assert value_at(source, "images.size") is None

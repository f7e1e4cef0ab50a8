import pytest

from es_rerank.engine.messages import Call, Headers


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ({"Authorization": "a"}, {"Authorization": "b"}, False),
        ({"Authorization": "a"}, {"Authorization": "a", "es-security-runas-user": "b"}, False),
        ({"Cookie": "sid=a"}, {"Cookie": "sid=b"}, False),
        ({"Cookie": "sid=a; AWSALB=1"}, {"Cookie": "AWSALB=2; sid=a"}, True),
        ({"Authorization": "a", "Cookie": "x=1"}, {"authorization": "a", "Cookie": "x=2"}, True),
        ({"X-Opaque-Id": "1", "X-CSRF-Token": "1"}, {"X-Opaque-Id": "2", "User-Agent": "b"}, True),
    ],
)
def test_callers_are_told_apart_by_identity_alone(first, second, same):
    one, other = (Call("GET", "/", "", Headers(headers)).caller() for headers in (first, second))
    assert (one == other) is same

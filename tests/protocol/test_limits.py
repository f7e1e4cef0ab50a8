import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from es_rerank.protocol.limits import MAX_NESTING, LimitExceeded, check_nesting


@given(st.text('[]{}"\\a'), st.integers(MAX_NESTING - 3, MAX_NESTING + 3))
def test_nesting_is_counted_outside_strings_only(text, depth):
    string = json.dumps(text * 50).encode()
    body = b"[%s,%s%s%s]" % (string, b'{"a":' * (depth - 1), string, b"}" * (depth - 1))
    if depth > MAX_NESTING:
        with pytest.raises(LimitExceeded):
            check_nesting(body)
    else:
        check_nesting(body)

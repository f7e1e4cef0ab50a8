from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from es_rerank.protocol.outcome import KeepEngineOrder
from es_rerank.protocol.query_string import read_query_string, read_simple_query_string
from es_rerank.protocol.query_text import read_q, read_query

SHOES = {"match": {"title": "red shoes"}}
OTHER = {"match": {"title": "other"}}
BY_SCORE = {"source": "_score * doc['likes'].value"}


@pytest.mark.parametrize(
    "query",
    [
        SHOES,
        {"match_phrase": {"title": {"query": "red shoes", "slop": 2}}},
        {"combined_fields": {"query": "red shoes", "fields": ["a", "b"]}},
        {"more_like_this": {"like": "red shoes"}},
        {"bool": {"must": [SHOES], "filter": OTHER, "must_not": [OTHER]}},
        {"bool": {"should": [SHOES, {"match_phrase": {"body": "Red, shoes"}}]}},
        {"bool": {"should": [SHOES, {"match_phrase_prefix": {"body": "red shoes"}}]}},
        {"bool": {"must": [{"match": {"colour": "red"}}, {"match": {"kind": "shoes"}}]}},
        {"bool": {"must": [SHOES, {"match": {"status": "active"}}, {"term": {"a": "b"}}]}},
        {"bool": {"must": SHOES, "filter": {"ids": {"values": ["1"]}}}},
        {"bool": {"should": [SHOES, {"constant_score": {"filter": OTHER}}]}},
        {"bool": {"should": [SHOES, {"nested": {"query": OTHER, "score_mode": "none"}}]}},
        {"bool": {"should": [SHOES, {"knn": {"field": "v", "k": 5}}, {"knn": {"v": {"k": 5}}}]}},
        {"bool": {"must": [SHOES, {"match": {"city": "Leeds"}}]}},
        {"boosting": {"positive": SHOES, "negative": OTHER}},
        {"function_score": {"query": SHOES, "functions": [{"filter": OTHER, "weight": 2}]}},
        {
            "function_score": {
                "query": SHOES,
                "boost_mode": "replace",
                "script_score": {"script": BY_SCORE},
            }
        },
        {"script_score": {"query": {"nested": {"path": "p", "query": SHOES}}, "script": BY_SCORE}},
        {"pinned": {"ids": ["1"], "organic": SHOES}},
        {"hybrid": {"queries": [SHOES, {"neural": {"v": {"query_text": "red shoes"}}}]}},
        {"query_string": {"query": "(red AND shoes) AND status:active"}},
    ],
)
def test_the_users_words_are_found(query):
    assert read_query(query).text({"status"}).text == "red shoes"


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        (None, "no_query_text"),
        ({"match": {"title": "  ?"}}, "no_query_text"),
        ({"has_child": {"type": "answer", "query": SHOES}}, "no_query_text"),
        ({"wildcard": {"title": "sho*"}}, "prefix_query"),
        ({"bool": {"must": SHOES, "filter": {"knn": {"field": "v"}}}}, "knn"),
        ({"script_score": {"query": SHOES, "script": "doc['price'].value"}}, "custom_scoring"),
        (
            {"function_score": {"query": SHOES, "boost_mode": "replace", "weight": 1}},
            "custom_scoring",
        ),
        (
            {"function_score": {"query": SHOES, "functions": [{"filter": {"term": {"_id": "1"}}}]}},
            "pinned_ids",
        ),
    ],
)
def test_queries_without_usable_text(query, reason):
    with pytest.raises(KeepEngineOrder) as raised:
        read_query(query).text()
    assert raised.value.outcome.reason == reason


def test_a_hybrid_query_is_told_when_widening_changes_its_depth():
    assert read_query({"hybrid": {"queries": [SHOES]}}).note == "hybrid_depth_widened"
    assert read_query({"hybrid": {"queries": [SHOES], "pagination_depth": 50}}).note is None


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ('+red "running shoes"~2^3 || boots~1', "red running shoes boots"),
        ("title:(red OR blue) AND NOT (cheap plastic) -used !old shoes", "red blue shoes"),
        ('shoes -title:"for kids" price:[10 TO 20} size:>=9 _exists_:stock name:/sh.e/', "shoes"),
        (r"wi-fi C++ AT&T a\:b and or not", "wi-fi C++ AT&T a:b and or not"),
        ("what is a shoe?", "what is a shoe"),
        ('NOTE ANDROID (unclosed "quote', "NOTE ANDROID unclosed quote"),
    ],
)
def test_query_string_syntax_is_removed(source, text):
    assert read_q(source, None).text().text == text


def test_simple_syntax_has_no_fields_or_word_operators():
    [clause] = read_simple_query_string('"fried eggs" +(a:b | AND) -toast', ())
    assert clause.text == "fried eggs a:b AND"


@given(
    st.lists(st.from_regex("[a-z]{1,8}", fullmatch=True), min_size=1),
    st.sampled_from([" ", " AND ", " OR +"]),
)
def test_plain_words_survive(words, separator):
    assert [c.text for c in read_query_string(separator.join(words), ())] == [" ".join(words)]


KEYS = st.sampled_from(
    """bool must should filter query queries match multi_match query_string simple_query_string
    fields function_score functions script_score constant_score knn hybrid type fuzziness""".split()
)
LEAVES = st.none() | st.booleans() | st.integers() | st.text('ab ()"\\:-*~[/', max_size=12)
TREES = st.recursive(
    LEAVES, lambda tree: st.lists(tree, max_size=2) | st.dictionaries(KEYS, tree, max_size=2)
)


@given(st.dictionaries(KEYS, TREES, min_size=1, max_size=1))
def test_a_malformed_query_gives_text_or_a_reason(query):
    with suppress(KeepEngineOrder):
        assert read_query(query).text().text.strip()

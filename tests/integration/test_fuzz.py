"""For any request, the proxy gives the engine's status, totals, aggregations and hits.

FUZZ_EXAMPLES=20000 runs for longer than the usual few hundred.
"""

import gzip
import json
import os
from collections import Counter
from urllib.parse import urlencode

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.integration.library import SIZE
from tests.support.http import JSON, NDJSON

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 300))


def one_of(*values):
    return st.sampled_from(values)


def members(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


def some_of(most, **choices):
    """An object with a few of these members."""
    names = st.lists(one_of(*choices), max_size=most, unique=True)
    return names.flatmap(lambda chosen: members({name: choices[name] for name in chosen}))


def clause(kind, options):
    return members({kind: options})


JUNK = one_of(None, True, -1, 0, 2.5, 10**12, "", "*", "false", "3", [], {}, [[]], [None], {"": {}})
WORDS = (
    'book mountain rivers birds the AND OR NOT title: ( ) " ~ ^2 * - + \\ / é 山 AB-12 \0'.split(
        " "
    )
)
TEXT = st.lists(one_of(*WORDS[:4]) | one_of(*WORDS), min_size=1, max_size=5).map(" ".join)
FIELD = one_of("body", "title", "heading", "title.raw", "author.bio", "year", "absent", "t*")
FIELDS = st.lists(FIELD, max_size=3)
LEAF = st.one_of(
    clause("match", st.dictionaries(FIELD, TEXT, min_size=1, max_size=1)),
    clause("match", clause("body", members({"query": TEXT}, fuzziness=one_of(0, "AUTO")))),
    clause("match_phrase", clause("body", TEXT)),
    clause("multi_match", members({"query": TEXT}, fields=FIELDS, type=one_of("most_fields"))),
    clause("query_string", members({"query": TEXT}, default_field=FIELD)),
    clause("simple_query_string", members({"query": TEXT}, fields=FIELDS)),
    one_of({"match_all": {}}, {"range": {"year": {"gte": 1950}}}, {"ids": {"values": ["1"]}}),
    clause(
        "nested",
        members(
            {"path": one_of("reviews"), "query": clause("match", clause("reviews.text", TEXT))}
        ),
    ),
)
QUERY = st.recursive(
    LEAF,
    lambda inner: st.one_of(
        clause("bool", members(must=inner, should=st.lists(inner), filter=inner, must_not=inner)),
        clause("dis_max", members({"queries": st.lists(inner, min_size=1)})),
        clause("function_score", members({"query": inner}, weight=one_of(0, 50))),
        clause("constant_score", members({"filter": inner})),
    ),
    max_leaves=4,
)
TOP_HITS = {"top_hits": {"size": 1}}
EXTRAS = some_of(
    4,
    size=one_of(0, 1, 7, "5", 150, 10_001),
    aggs=one_of(
        {"y": {"max": {"field": "year"}}},
        {"t": {"terms": {"field": "tags"}, "aggs": {"h": TOP_HITS}}},
    ),
    _source=st.booleans() | FIELDS | members(includes=FIELDS, excludes=FIELDS),
    fields=FIELDS,
    docvalue_fields=one_of(["year"], ["title.raw"], ["body"]),
    stored_fields=one_of([], "*", "_none_"),
    sort=one_of("_score", "year", ["_score", "year"], [], {"_score": "asc"}),
    collapse=one_of({"field": "shelf"}, {"field": "year", "inner_hits": {"name": "i", "size": 1}}),
    highlight=one_of({"fields": {"body": {}}}),
    post_filter=LEAF,
    min_score=one_of(0, 0.5, 100),
    track_total_hits=one_of(True, False, 5),
    terminate_after=one_of(0, 20),
    explain=st.booleans(),
    version=st.booleans(),
    **{"from": one_of(0, 3, 99, 9999)},
)
PARAMS = some_of(
    2,
    q=TEXT,
    size=one_of("3", "0", "-1", "x", ""),
    _source=one_of("false", "title", ""),
    _source_excludes=one_of("body", "*"),
    sort=one_of("_score", "year:desc"),
    pretty=one_of("", "true", "no"),
    typed_keys=one_of("true"),
    rest_total_hits_as_int=one_of("true"),
    search_type=one_of("dfs_query_then_fetch", "x"),
    unknown=one_of("1"),
)
PIPELINE = one_of("reverse", "reverse", "default", "lexical", "diverse")


@st.composite
def bodies(draw):
    """Mostly sound. Some have one value swapped for junk."""
    body = json.loads(json.dumps({"query": draw(QUERY)} | draw(EXTRAS)))
    if draw(st.integers(0, 3)) == 3:
        parent, key = body, draw(one_of(*body))
        while isinstance(child := parent[key], dict | list) and child and draw(st.booleans()):
            parent, key = (
                child,
                draw(one_of(*(child if isinstance(child, dict) else range(len(child))))),
            )
        parent[key] = draw(JUNK)
    return body


@st.composite
def encodings(draw, body):
    """Its bytes. Some are damaged, or in a form that only the engine takes."""
    data = json.dumps(body, ensure_ascii=draw(st.booleans())).encode()
    if draw(st.integers(0, 7)) == 7:
        at = draw(one_of(0, 1, len(data) - 1, len(data)) | st.integers(0, len(data)))
        insert = draw(
            one_of(b"", b",", b"}", b"/**/", b'"size":2,', b"\xef\xbb\xbf", b"\xff", b"\t")
        )
        data = data[:at] + insert + data[at + draw(st.integers(0, 1)) :]
    return data


def beside_the_hits(answer):
    if "hits" not in answer:
        return answer.get("status"), (answer.get("error") or {}).get("type")
    return answer["hits"].get("total"), answer.get("aggregations"), len(answer["hits"]["hits"])


def every_hit(client, index, body, query, size):
    """Each as it was served, but for what reranking may change."""
    hits = []
    for start in range(0, SIZE, size):
        page = client.search(index, body | {"from": start, "size": size}, query)
        assert page.status == 200
        hits += [
            json.dumps(hit | {"_score": 0, "_explanation": 0}, sort_keys=True) for hit in page.hits
        ]
        if len(page.hits) < size:
            break
    return Counter(hits)


@settings(max_examples=EXAMPLES)
@given(bodies(), PARAMS, PIPELINE, st.data())
def test_a_search(engine, proxy, library, body, params, pipeline, data):
    client, query = proxy.pipeline(pipeline), f"?{urlencode(params)}"
    sent, headers = data.draw(encodings(body)), JSON
    if data.draw(st.integers(0, 9)) == 9:
        sent, headers = gzip.compress(sent), JSON | {"Content-Encoding": "gzip"}
    ours, theirs = (each.search(library, sent, query, headers) for each in (client, engine))
    assert ours.status == theirs.status
    assert "internal_error" not in ours.outcome
    assert beside_the_hits(ours.json) == beside_the_hits(theirs.json)
    if ours.outcome.startswith("applied") and "size" not in params:
        size = data.draw(one_of(37, 100, 130))
        ours, theirs = (every_hit(each, library, body, query, size) for each in (client, engine))
        assert ours == theirs


@settings(max_examples=EXAMPLES // 3)
@given(st.lists(bodies(), min_size=1, max_size=3), PIPELINE, st.data())
def test_an_msearch(engine, proxy, library, searches, pipeline, data):
    header = one_of(
        b"{}", b"{}", b'{"index":"%s"}' % library.encode(), b'{"index":"absent"}', b"", b"[]"
    )
    sent = b"".join(data.draw(header) + b"\n" + data.draw(encodings(s)) + b"\n" for s in searches)
    ours, theirs = (
        each.send("POST", f"/{library}/_msearch", sent, NDJSON)
        for each in (proxy.pipeline(pipeline), engine)
    )
    assert ours.status == theirs.status
    assert "internal_error" not in ours.outcome
    assert [beside_the_hits(each) for each in ours.json.get("responses", [ours.json])] == [
        beside_the_hits(each) for each in theirs.json.get("responses", [theirs.json])
    ]

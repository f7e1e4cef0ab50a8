import json

from hypothesis import given
from hypothesis import strategies as st

from es_rerank.protocol.body import decode_members
from es_rerank.protocol.documents import document_text, document_texts, read_values
from es_rerank.protocol.fields import TextFields
from es_rerank.protocol.values import ValueFields
from es_rerank.protocol.widening import Widening


def text(source, *fields):
    known = TextFields.configured(fields) if fields else None
    return document_text(read_values(source, known, is_source=True))


def test_text_fields_are_read_once_each_with_titles_first():
    types = {
        "about": "text",
        "body": "match_only_text",
        "brand": "keyword",
        "brand.search": "text",
        "maker": "object",
        "maker.name": "text",
        "price": "float",
        "productTitle": "search_as_you_type",
        "productTitle._2gram": "search_as_you_type",
        "productTitle.raw": "keyword",
    }
    response = {"fields": {name: {kind: {}} for name, kind in types.items()}}
    fields = TextFields.from_field_caps(json.dumps(response).encode())
    assert list(fields.paths) == ["productTitle", "body", "about", "brand", "maker.name"]
    assert fields.paths["brand"] == "brand.search"
    assert {"price", "brand", "productTitle.raw"} <= fields.non_text


def test_arrays_objects_dotted_keys_and_odd_values():
    source = {
        "a": [{"b": ["one", None, [2]]}, {"c": "unread"}, {"b": True}],
        "a.b": "dotted",
        "title": {"unexpected": "object"},
    }
    assert text(source, "title", "missing", "a.b") == "one\n2\ntrue\ndotted"


def test_what_a_model_cannot_use_is_left_out():
    source = {
        "a": ["https://example.com/x", "2020-01-01T10:00:00Z", "d41d8cd98f00b204e9800998ecf8427e"],
        "b": ["<p>Some <b>bold</b></p>", "concurrent.futures.ThreadPoolExecutor", "1 < 2", "1 < 2"],
    }
    assert (
        text(source, "a", "b").split()
        == "Some bold concurrent.futures.ThreadPoolExecutor 1 < 2".split()
    )


def test_without_a_field_list_headings_and_prose_are_read():
    source = {"body": "Two words", "sku": "AB12", "price": 3, "name": "Lamp", "zh": "台灯"}
    assert text(source) == "Lamp\nTwo words\n台灯"


@given(st.lists(st.lists(st.text("abc ", max_size=5), max_size=3), max_size=3))
def test_source_and_both_engines_fields_give_the_same_text(groups):
    fields = TextFields.configured(["reviews.text"])
    nested = {"reviews": [{"text": group} for group in groups]}
    flat = {"reviews.text": [value for group in groups for value in group]}
    from_fields = {
        document_text(read_values(each, fields, is_source=False)) for each in (nested, flat)
    }
    assert from_fields == {text(nested, "reviews.text")}


def test_ignored_values_of_added_fields_are_removed_too():
    members = {"fields": {"title": ["a"]}, "ignored_field_values": {"title": [1], "n": ["x"]}}
    hit = decode_members(json.dumps(members))
    Widening(b"", None, False, ValueFields(), added=["title"], requested=["n"]).remove_added(hit)
    assert {key: bytes(value) for key, value in hit.items()} == {
        "ignored_field_values": b'{"n":["x"]}'
    }


STRINGS = st.sampled_from(
    ["", "A title", "a b <i>c</i>", "https://a.example/b", " 2020-01-01", "x"]
)
VALUES = (
    STRINGS | st.none() | st.integers() | st.lists(STRINGS) | st.fixed_dictionaries({"b": STRINGS})
)
KEYS = st.sampled_from(["title", "body", "a", "a.b", "other"])


@given(
    st.lists(st.dictionaries(KEYS, STRINGS)) | st.lists(st.dictionaries(KEYS, VALUES)), st.data()
)
def test_a_window_reads_as_its_documents_do_one_by_one(documents, data):
    fields = TextFields.configured(data.draw(st.lists(KEYS, min_size=1)))
    alone = [document_text(read_values(each, fields, is_source=True)) for each in documents]
    assert document_texts(documents, fields) == alone

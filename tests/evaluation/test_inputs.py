import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from es_rerank.errors import Problem
from es_rerank.evaluation.inputs import read_judgments, read_queries, read_run


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    def write(content, name="file.csv"):
        path = tmp_path_factory.getbasetemp() / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        "query,doc_id,grade\nshoes,007,2\nshoes,b,0\n",
        "\ufeffQuery;Document ID;Rating\r\nshoes;007;2,0\r\n;;\r\n\r\nshoes;b;0",
        'Judgments, May\n\n"Grade", "Doc-ID", "Query", note\n2.0, 007 , "shoes",\n0,b,shoes,x,,\n',
        "id\tquery\tdoc id\trelevance\r1\tshoes\t007\t2\r2\tshoes\tb\t0\r3\tshoes\tb\t0\r",
        "query-id\tcorpus-id\tscore\nshoes\t007\t2\nshoes\tb\t0\n",
        "shoes 0 007 2\n\nshoes\tQ0  b 0\n",
    ],
)
def test_judgments_as_people_save_them(file, content):
    assert read_judgments(file(content)).grades == {"shoes": {"007": 2, "b": 0}}


@given(st.text('ab ,;"\n|é\xa0', min_size=1).filter(str.strip), st.sampled_from(",;\t|"))
def test_any_query_survives_a_csv_writer(file, query, separator):
    path = file("")
    with path.open("w", newline="", encoding="utf-8") as output:
        csv.writer(output, delimiter=separator).writerows([["query", "document"], [query, "a"]])
    assert read_judgments(path).grades == {" ".join(query.split()): {"a": 1}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("query,doc,grade\na,b,good\n", "line 2.*'good'"),
        ("query,doc,grade\na,b,1.000\n", "line 2.*'1.000'"),
        ("Title\nquery,doc,grade\na,b,1\na,b,2\n", "line 4.*another grade"),
        ("query,doc,grade\na,,1\n", "line 2.*document is missing"),
        ("query,doc,grade\nred, shoes,b,1\n", "line 2.*more cells"),
        ('query,doc,grade\n"open,b,1\n', "line 2"),
        ("query,doc,stars\na,b,0\n", "'stars' the grade"),
        ("id,query,item,grade\n1,a,b,0\n", "doc_id"),
        ("query,doc,grade\n", "no judgments"),
        ("red shoes,b,1\n", "line 1.*header"),
        ("query,doc\ncafé,1".encode("cp1252"), "UTF-8"),
        ("query,doc\na,1".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_unclear_judgments_name_their_fault(file, content, message):
    with pytest.raises(Problem, match=message):
        read_judgments(file(content))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("q.jsonl", '{"_id": 1, "text": "red shoes"}\n\n', {"1": "red shoes"}),
        ("q.tsv", "1\tred shoes\r\n", {"1": "red shoes"}),
        ("q.csv", "id,text\n1,red shoes\n", {"1": "red shoes"}),
        ("q.txt", "red, or blue\nboots\n", {"red, or blue": "red, or blue", "boots": "boots"}),
        ("q.txt", "a\nsearch, b\n", {"a": "a", "search, b": "search, b"}),
    ],
)
def test_queries(file, name, content, expected):
    assert read_queries(file(content, name)) == expected


def test_runs(file):
    assert read_run(file("1 Q0 a 1 2.5 tag\n")) == {"1": {"a": 2.5}}
    with pytest.raises(Problem, match=r"line 1.*'nan'"):
        read_run(file("1 Q0 a 1 nan tag\n"))

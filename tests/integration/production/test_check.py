import pytest

from tests.support.front import answer, in_front_of
from tests.support.processes import run
from tests.support.servers import free_port


def test_all_is_well(engine, warm_cache, library):
    result = run(warm_cache(), "check", library, "--upstream", engine.url)
    assert (result.returncode, result.stderr) == (0, "")
    assert all(line.startswith("ok") for line in result.stdout.splitlines())
    assert "Fields that are read: heading, title, body" in result.stdout
    assert "applied; pipeline=default" in result.stdout


def test_it_finds_indices_by_itself_and_suggests_warming(engine, new_cache, library):
    result = run(new_cache(), "check", "--upstream", engine.url)
    assert result.returncode == 0
    assert "lack vectors. Run: es-rerank warm " in result.stdout


@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [
        ("ES_RERANK_UPSTREAM", "http://127.0.0.1:{port}", "Check `upstream`"),
        ("ES_RERANK_UPSTREAM", "{guard}", "wants credentials. Give them"),
        ("ES_RERANK_MODEL", "{folder}", "has no config.json"),
        ("ES_RERANK_REDIS", "redis://127.0.0.1:{port}", "Cannot use Redis"),
        ("ES_RERANK_TLS_CERT", "{folder}/absent.pem", "Cannot read tls_cert"),
        ("ES_RERANK_CROSS_ENCODER_URL", "http://127.0.0.1:{port}/rerank", "cannot be reached"),
    ],
)
def test_it_says_what_to_fix(engine, warm_cache, library, tmp_path, variable, value, advice):
    with in_front_of(None) as guard:
        guard.fault = lambda _, handler: answer(handler, 401)
        value = value.format(port=free_port(), guard=guard.url, folder=tmp_path)
        variables = {"ES_RERANK_UPSTREAM": engine.url} | {variable: value}
        result = run(warm_cache(), "check", library, **variables)
    [failed] = [line for line in result.stdout.splitlines() if line.startswith("failed")]
    assert (result.returncode, advice in failed) == (1, True)
    assert result.stderr == "es-rerank: 1 of the checks failed.\n"


def test_an_index_that_is_absent_or_has_no_text(engine, new_cache, new_index):
    for index, advice in (
        ("es-rerank-test-absent", "no such index"),
        (new_index([{"n": 1}]), "`fields`"),
    ):
        result = run(new_cache(), "check", index, "--upstream", engine.url)
        assert (result.returncode, advice in result.stdout) == (1, True)

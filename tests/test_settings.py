import socket

import pytest

from es_rerank.errors import Problem
from es_rerank.settings import load_settings
from tests.support.front import in_front_of
from tests.support.processes import run


@pytest.fixture
def config(tmp_path):
    return tmp_path / "settings.toml"


def test_flags_beat_variables_which_beat_the_file(config):
    config.write_bytes(b'\xef\xbb\xbfport = 1\r\nwindow = 1\r\nhost = "file"\r\n')
    variables = {"PORT": "2", "WINDOW": "2", "ALSO_RERANK": "pit, rescore", "CONFIG": str(config)}
    settings = load_settings(
        None, {f"ES_RERANK_{k}": v for k, v in variables.items()}, port=3, host=None
    )
    assert (settings.port, settings.window, settings.host) == (3, 2, "file")
    assert settings.also_rerank == ("pit", "rescore")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("windw = 5", "windw"),
        ("window = 0", "window"),
        ("deadline_ms = nan", "deadline_ms"),
        ('pipeline = "absent"', "absent"),
        ('pipelines.a.stages = [{ type = "decay" }]', "field"),
        ('pipelines.a.stages = [{ type = "rrf", rankers = [{ type = "mmr" }] }]', "mmr"),
        (
            'pipelines.a.stages = [{ type = "vote", rankers = [{ type = "sif", weight = 0 }] }]',
            "weight",
        ),
        (
            'pipelines.a.stages = [{ type = "index_vectors", field = "v" }, { type = "maxsim" }]',
            "maxsim",
        ),
        ("window = ", "line 1"),
        ('[indices.books]\nfeilds = ["a"]', r"indices\.books.*feilds"),
        ('[pipelines.mine]\nstages = [{ type = "magic" }]', r"pipelines\.mine.*magic"),
        ('[pipelines.mine]\nstages = [{ type = "mmr", lambda = 2 }]', "lambda"),
        ('[pipelines.mine]\nstages = [{ type = "cosine", wieght = 2 }]', "wieght"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(config, text, named):
    config.write_text(text + "\n")
    with pytest.raises(Problem, match=named):
        load_settings(config, {})


def test_index_sections_match_every_requested_name(config):
    config.write_text('indices."logs-*".pipeline = "off"\nindices."*".pipeline = "default"')
    section = load_settings(config, {}).for_index
    chosen = [section(names).pipeline for names in ("logs-a,logs-b,-x", "logs-a,books", "")]
    assert chosen == ["off", "default", "default"]


@pytest.mark.parametrize(
    ("arguments", "variables", "named"),
    [
        ("serve", {}, "--upstream"),
        ("serve --upstream localhost:9200", {}, "must be a URL"),
        ("serve --upstream http://ann:secret@127.0.0.1:9", {}, "credentials"),
        ("serve --upstream {up} --config absent.toml", {}, "absent.toml"),
        ("serve --upstream {up}", {"ES_RERANK_WINDW": "1"}, "ES_RERANK_WINDW"),
        ("serve --upstream {up}", {"ES_RERANK_PORT": "many"}, "ES_RERANK_PORT"),
        ("serve --upstream {up} --port {taken}", {}, "Cannot listen"),
        ("serve --upstream {up} --port 0", {"ES_RERANK_MODEL": "/no/such/model"}, "/no/such/model"),
        (
            "serve --upstream {up} --port 0",
            {"ES_RERANK_MODEL": "no/model", "HF_HUB_OFFLINE": "1"},
            "no/model",
        ),
        ("warm books --upstream {down}", {}, "Cannot reach the engine"),
    ],
)
def test_a_command_that_cannot_run_says_why_in_one_line(new_cache, arguments, variables, named):
    with in_front_of(None) as down:
        pass
    with in_front_of(None) as up, socket.create_server(("127.0.0.1", 0)) as taken:
        filled = arguments.format(up=up.url, down=down.url, taken=taken.getsockname()[1])
        result = run(new_cache(), *filled.split(), **variables)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert named in line
    assert "secret" not in line

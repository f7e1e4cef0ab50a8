"""The manual and the deployment files agree with the code. The demo's test runs the requests."""

import re
import subprocess
import sys
from typing import get_args

import pytest
import yaml

from es_rerank.pipeline.presets import BUILT_IN
from es_rerank.pipeline.stages import AnyStage
from es_rerank.settings import Settings, load_settings
from tests.support.docs import PAGES, ROOT, code_blocks
from tests.support.processes import environment


@pytest.mark.parametrize("example", code_blocks("toml"))
def test_settings_examples_load(example, tmp_path):
    (tmp_path / "settings.toml").write_text(example)
    assert load_settings(tmp_path / "settings.toml", {}) != Settings()


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "configuration.md").read_text()
    assert [name for name in Settings.__struct_fields__ if f"`{name}`" not in page] == []


def test_every_stage_and_pipeline_is_documented():
    page = (ROOT / "docs" / "methods.md").read_text()
    stages = [stage.__struct_config__.tag for stage in get_args(AnyStage)]
    assert [name for name in (*stages, *BUILT_IN) if f"`{name}`" not in page] == []


@pytest.mark.parametrize("example", code_blocks("python"))
def test_library_examples_print_what_they_say(example, new_cache):
    printed = subprocess.check_output(
        [sys.executable, "-c", example],
        env=environment(new_cache()),
        text=True,
        stderr=subprocess.STDOUT,
    )
    assert printed.splitlines() == re.findall(r"print\(.*  # (.*)", example)


def test_every_reason_is_documented():
    source = "".join(path.read_text() for path in (ROOT / "es_rerank").rglob("*.py"))
    reasons = set(re.findall(r'(?:skipped\(|degraded\(|reason=)"(\w+)"', source))
    page = (ROOT / "docs" / "searches.md").read_text()
    assert len(reasons) > 20
    assert [reason for reason in reasons if f"`{reason}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_name_headings_that_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        text = (page.parent / (target or page.name)).read_text().lower()
        headings = re.findall(r"^#+ (.*)", re.sub(r"[`',]", "", text), re.MULTILINE)
        assert anchor in [heading.replace(" ", "-") for heading in headings]


def test_deployment_files_set_valid_variables():
    compose, kubernetes = (
        yaml.safe_load((ROOT / "docker" / name).read_text())
        for name in ("compose.yaml", "kubernetes.yaml")
    )
    [sidecar] = kubernetes["spec"]["template"]["spec"]["initContainers"]
    for variables in (
        compose["services"]["proxy"]["environment"],
        {variable["name"]: variable["value"] for variable in sidecar["env"]},
    ):
        assert load_settings(None, variables).upstream_urls()[0].port == 9200

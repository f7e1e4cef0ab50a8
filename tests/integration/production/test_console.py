"""The console, in a real browser."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import eventually, serving
from tests.support.visitors import visit

MARKUP = [
    "<img src=x onerror=\"document.title='owned'\"> Feeding a dog",
    "<script>document.title='owned'</script> dog dog dog tax",
    "</b></li></ol><h1>dog</h1> &amp; what a hungry pet eats",
]


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, chromium_sandbox=os.geteuid() != 0
        )
        page, complaints = browser.new_page(), []
        page.on("pageerror", lambda error: complaints.append(error))
        page.on(
            "console", lambda line: "Content Security" in line.text and complaints.append(line.text)
        )
        yield page
        assert not complaints
        browser.close()


def test_it_compares_two_orders_and_shows_markup_as_text(page, proxy, new_index):
    index = new_index({"title": text, "body": text} for text in MARKUP)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{proxy.url}/_rerank/console/#index={index}&token=secret")
    page.get_by_label("Query").fill("dog")
    page.get_by_label("Pipeline").select_option("reverse")
    expect(page.locator(".after .hit")).to_have_count(3)

    before, after = (
        page.locator(f".{side} .hit b").all_inner_texts() for side in ("before", "after")
    )
    assert (sorted(before), after[0], after[-1]) == (sorted(MARKUP), before[-1], before[0])
    assert page.locator(".move").first.inner_text() == "▲ 2"
    assert page.locator(".why").first.get_attribute("title").startswith("engine +")
    assert (page.title(), page.locator("main img, main script, main h1").count()) == (
        "es_rerank",
        0,
    )
    assert all(url.startswith(proxy.url) for url in asked)
    assert "secret" not in page.url

    page.get_by_label("Index").fill("<i>absent")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("#comparison .problem")).to_contain_text("<i>absent")


def test_it_charts_traffic_and_steers_an_experiment(
    page, engine, warm_cache, library, events_prefix
):
    config = f"""
        log_events = true
        events_prefix = "{events_prefix}"
        admin_token = "sesame"
        [experiments.trial]
        type = "rollout"
        pipelines = ["same", "reverse"]
        steps = [0.5, 0.8, 1]
    """
    with serving(engine.url, warm_cache(), config) as proxy:
        page.goto(f"{proxy.url}/_rerank/console")
        page.get_by_role("button", name="Live").click()
        expect(page.locator(".chart")).to_have_count(4)
        eventually(lambda: "trial" in visit(proxy, library, ["rivers"], lambda *_: 1, 1)[0].outcome)
        visit(proxy, library, ["mountain rivers"], lambda *_: 1, 200)
        for chart in (0, 1, 3):
            line = page.locator(".chart").nth(chart).locator(".line").first
            expect(line).to_have_attribute("d", re.compile(r"M\d"), timeout=10_000)

        page.get_by_role("button", name="Experiments").click()
        expect(page.locator("#experiments")).to_contain_text("Enter the admin token")
        page.get_by_text("Credentials", exact=True).click()
        page.get_by_label("Admin token").fill("sesame")
        page.get_by_text("Credentials", exact=True).click()
        expect(page.locator("#experiments tbody tr")).to_have_count(2)
        page.get_by_role("button", name="Widen").click()
        expect(page.locator("#experiments")).to_contain_text("Widened to 80%, by hand")
        page.get_by_role("button", name="Roll back").click()
        expect(page.locator("#experiments .outcome")).to_have_text("rolled back")
        assert "trial" not in visit(proxy, library, ["rivers"], lambda *_: 1, 1)[0].outcome

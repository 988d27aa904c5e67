"""A study's pages, in a real browser."""

import os
import shutil

import pytest

from arthroquant.study.batch import run_batch
from Testing.toy_analysis import ODD_IDS, Toy, toy_cases


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which(os.environ.get("CHROMIUM", "chromium"))):
        pytest.skip("needs Chromium on PATH, or named by CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic", "--disable-gpu"])


@pytest.mark.usefixtures("inline")
def test_a_study_in_chromium(tmp_path, browser):
    texts = {name: 4.5 + at for at, name in enumerate(ODD_IDS)} | {"large": 900, "broken": "refuse"}
    run_batch(Toy(), toy_cases(tmp_path, texts), tmp_path / "out")
    page, trouble, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (tmp_path / "out/report.html").as_uri())

    def ids():
        return page.locator("table").first.locator("td:first-child").all_text_contents()

    assert ids() == ["broken", "large", *ODD_IDS]
    assert page.locator(".sheet a").all_text_contents() == ["large", *ODD_IDS]
    assert page.locator(".sheet .doubtful").count() == 1
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [200] * (len(ODD_IDS) + 1)
    assert page.locator("script").count() == 1 and requests == [address]

    page.get_by_role("button", name="quality").click()
    assert ids() == [*ODD_IDS, "large", "broken"]
    page.get_by_role("button", name="quality").click()
    assert ids() == ["large", *ODD_IDS[::-1], "broken"]

    for name in ODD_IDS[:4]:
        page.goto(address)
        page.locator(".sheet").get_by_role("link", name=name, exact=True).click()
        assert page.title() == page.locator("h1").text_content() == name
        assert page.url.startswith((tmp_path / "out/cases").as_uri()) and not page.locator("script").count()
    assert not trouble

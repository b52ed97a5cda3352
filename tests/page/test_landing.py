"""What a tab shows when it opens."""

import re
import sys

import pytest
from playwright.sync_api import expect

from tests.support.browser import serving
from tests.support.models import ROOT
from workbench import load_trace
from workbench.examples import EXAMPLES


@pytest.fixture(scope="module")
def public():
    """No model can load here, so whatever shows was recorded."""
    with serving([sys.executable, "app.py"], cwd=ROOT, env={"WORKBENCH_PUBLIC": "1", "WORKBENCH_MODELS": "a/b"}) as at:
        yield at


def test_a_stranger_sees_a_recording_and_is_offered_only_what_is_allowed(visit, public):
    bench = visit(public, viewport={"width": 360, "height": 740})
    expect(bench.page.locator(".wb-banner")).to_contain_text("Recorded example")
    expect(bench.finding("nonfinite-logits")).to_be_visible()
    expect(bench.box("Model")).to_have_value("a/b")
    for fold in ("This workbench is public", "History"):
        bench.page.get_by_text(fold, exact=True).click()
    expect(bench.page.get_by_text("this browser's own. It expires after 24 hours")).to_be_visible()
    bench.button("Settings").click()
    expect(bench.button("a server").or_(bench.box("device")).or_(bench.box("endpoint"))).to_have_count(0)
    assert bench.page.evaluate("document.documentElement.scrollWidth") <= 360
    assert bench.saved_trace().about.startswith("Recorded")
    bench.fill({"Model": "c/d"})
    bench.button("Run").click()
    expect(bench.page.get_by_role("alert")).to_contain_text("not allowed on this public workbench")


def test_links_are_of_what_is_shown_fill_the_form_and_start_nothing(visit, address):
    bench = visit(address, permissions=["clipboard-read", "clipboard-write"])
    prompt = "程序 & <img src=x onerror=alert(1)> ${x} #1"
    bench.button("Share").click()
    for typed in ("An earlier prompt", prompt):
        bench.fill({"Prompt": typed})
        expect(bench.box("Link to the case")).to_have_count(0)
        bench.button("Copy link").click()
        expect(bench.box("Link to the case")).to_have_value(re.compile(r"^http.*\?case="))
    bench.reload(bench.page.evaluate("navigator.clipboard.readText()"))
    expect(bench.box("Prompt")).to_have_value(prompt)
    expect(bench.page.locator(".wb-status")).to_contain_text("Check it, then press Run")
    expect(bench.button("Stop")).to_be_disabled()
    bench.reload(f"{address}/?example=bytes")
    expect(bench.box("Prompt")).to_have_value(EXAMPLES["bytes"].case.prompt)
    expect(bench.page.locator(".wb-banner")).to_contain_text("Recorded example")
    bench.reload(f"{address}/?example=../<b>x</b>")
    expect(bench.page.get_by_role("alert")).to_contain_text("no example named ../<b>x</b>")


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_recording_is_of_todays_example(name):
    trace, example = load_trace(ROOT / "workbench" / "recordings" / f"{name}.json"), EXAMPLES[name]
    stale = f"run `workbench diagnose --example {name} -o workbench/recordings/{name}.json`"
    assert (trace.case, trace.about) == (example.case.model_dump(mode="json"), example.about), stale
    assert trace.diagnoses[0].cause != "undetermined", stale

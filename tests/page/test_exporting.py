"""The HTML report from a file, and what the page lets a visitor download."""

import re

import pytest
from playwright.sync_api import expect

from tests.export.samples import FORMAT_1, format_1, saying
from tests.support.browser import Workbench
from workbench import save_trace
from workbench.export.export import Shareable
from workbench.export.formats import Format

HOSTILE = "</script><!--<script>window.pwned=1</script></title></noscript><img src=x onerror=pwned=1>${pwned=1}\u2028"


@pytest.fixture
def open_report(browser, tmp_path):
    """Every test also holds that nothing fails, breaks the policy or is fetched."""
    page, complaints = browser.new_page(), []

    def open_report(trace, **options):
        file = tmp_path / "report.html"
        file.write_text(Shareable(trace, **options).export(Format.HTML).text, encoding="utf-8")
        page.on("request", lambda request: request.url == file.as_uri() or complaints.append(request.url))
        page.goto(file.as_uri())
        return Workbench(page)

    page.on("pageerror", complaints.append)
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    open_report.complaints = complaints
    yield open_report
    page.close()
    assert complaints == []


def test_a_report_has_the_heatmaps_and_inspector_in_both_themes_and_no_actions(open_report):
    report = open_report(format_1())
    page = report.page
    expect(page.locator("[data-heatmap]")).to_have_count(12)
    expect(page.get_by_text('Fix: dtype: "bfloat16"')).to_be_visible()
    report.finding("split-character").locator(".wb-jump").click()
    expect(page.locator(".wb-inspector")).to_contain_text("20 e7")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".wb-inspector")).to_contain_text("chinese · token 2")
    expect(page.locator(".wb-alternatives li")).to_have_count(10)
    expect(page.locator(".wb-action:enabled")).to_have_count(0)
    light = report.pixels("ai", "logprob")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_class("dark")
    assert report.pixels("ai", "logprob") != light
    report.button("Dark theme").click()
    assert report.pixels("ai", "logprob") == light


def test_hostile_text_stays_text_and_the_policy_would_stop_it_anyway(open_report):
    page = open_report(saying(HOSTILE)).page
    expect(page.locator(".wb-reply").first).to_contain_text(HOSTILE[:-1])
    assert page.evaluate("[window.pwned, document.scripts.length, document.images.length]") == [None, 2, 0]
    assert open_report.complaints == []
    assert page.evaluate("fetch('data:,x').then(() => 'fetched', () => 'refused')") == "refused"
    assert "TrustedHTML" in page.evaluate("try { document.body.innerHTML = '<b>' } catch (error) { error.message }")
    open_report.complaints.clear()


def test_a_report_without_text_keeps_its_findings_and_claims_nothing_about_bytes(open_report):
    report = open_report(format_1(), with_text=False)
    report.finding("split-character").locator(".wb-jump").click()
    expect(report.page.locator(".wb-inspector")).to_contain_text("text left out")
    expect(report.page.get_by_text("Prompts and replies are left out")).to_be_visible()
    assert len({tuple(pixel) for pixel in report.pixels("chinese", "bytes")}) > 1, "the pattern of the unobserved"
    assert "程" not in report.page.content()


def test_what_is_shared_is_masked_and_follows_the_option_and_what_is_saved_is_whole(bench, tmp_path):
    trace = format_1()
    trace.case["adapter"] = trace.lanes[0].settings["adapter"] = "/home/canary/lora"
    trace.lanes[1].name = trace.findings[3].lane = "/Users/canary/out"
    save_trace(trace, tmp_path / "theirs.json")
    bench.upload("Open", tmp_path / "theirs.json")
    expect(bench.lane("/Users/canary/out")).to_be_visible()
    bench.button("Share").click()
    expect(bench.box("For an issue comment")).to_have_value(re.compile("large language"))
    names = ("HTML report", "Markdown", "Script", "Trace", "Case")
    files = [*map(bench.download, names), bench.download("Trace", "Save"), bench.download("Case", "Save")]
    texts = [file.read_text(encoding="utf-8") for file in files]
    assert [("large language" in text, "~/lora" in text, "canary" in text) for text in texts] == [
        *[(True, True, False)] * 5,
        *[(True, False, True)] * 2,
    ]

    bench.box("The script's lane").select_option("chinese")
    assert "RECORDED_WITH = 'chinese'" in bench.download("Script").read_text(encoding="utf-8")
    bench.page.get_by_label("Leave out prompt and reply text").check()
    assert not any("large language" in bench.download(name).read_text(encoding="utf-8") for name in names)
    assert not re.search("程|canary|20 e7", bench.download("Tokens as CSV").read_text(encoding="utf-8"))
    assert "language" not in bench.last_name
    assert bench.saved_trace().lanes[1].text == trace.lanes[1].text


def test_two_traces_open_side_by_side(bench, tmp_path):
    mine = format_1()
    mine.environment["transformers"] = "5.17.0"
    save_trace(mine, tmp_path / "mine.json")
    bench.upload("Open", [FORMAT_1, tmp_path / "mine.json"])
    expect(bench.lane("mine: plain")).to_be_visible()
    expect(bench.page.locator(".wb-about")).to_contain_text("transformers 5.27.1 (four-lanes) and 5.17.0 (mine)")
    assert len(bench.saved_trace().lanes) == 8

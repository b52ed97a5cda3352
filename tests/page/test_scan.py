from playwright.sync_api import expect

from tests.evaluations.files import BANGS, FORMATS, jsonl, saved

MARKUP = "<img src=x onerror=alert(1)> **${1+1}**"


def scan_tab(bench):
    bench.page.get_by_role("tab", name="Scan").click()
    return bench.page.locator("#wb-scan-summary")


def test_an_upload_is_scanned_and_a_row_opens_as_a_case(bench, tmp_path):
    rows = [{"prompt": "a", "reply": ""}, {"prompt": MARKUP, "reply": MARKUP + BANGS}]
    summary = scan_tab(bench)
    bench.upload("Choose files", saved(tmp_path, jsonl(rows) + MARKUP))
    expect(summary).to_contain_text("Faults in 2 of 2 rows")
    expect(summary).to_contain_text("line 3 was not read: not valid JSON: Expecting value")
    expect(bench.page.locator("#wb-scan-rates .js-plotly-plot")).to_have_count(2)
    assert "collapsed-distribution" in bench.download("Save faults as CSV").read_text(encoding="utf-8")

    bench.page.locator("#wb-scan-table").get_by_text("collapsed-distribution").last.click()
    expect(bench.box("The row's reply")).to_have_value(MARKUP + BANGS)
    expect(bench.page.locator('img[src="x"]')).to_have_count(0)
    bench.box("Evaluated model").fill("a/b")
    bench.button("Open as a case").click()
    expect(bench.box("Prompt")).to_have_value(MARKUP)
    expect(bench.box("Model")).to_have_value("a/b")

    scan_tab(bench)
    bench.box("Row number").fill("0")
    bench.button("Open as a case").click()
    expect(bench.box("Prompt")).to_have_value("a")
    expect(bench.box("Prompt")).to_be_visible()


def test_each_visitor_has_their_own_upload_and_can_name_its_column(visit, address, tmp_path):
    first, second = visit(address), visit(address)
    own, other = scan_tab(first), scan_tab(second)
    first.upload("Choose files", saved(tmp_path, FORMATS["pairs.csv"].replace("reply", "said"), "a.csv"))
    expect(own).to_contain_text("Its columns are `prompt`, `said`")
    second.upload("Choose files", saved(tmp_path, jsonl([{"reply": "Fine."}])))
    expect(other).to_contain_text("No fault shows")
    first.box("Reply column").fill("said")
    first.button("Scan again").click()
    expect(own).to_contain_text("Faults in 2 of 4 rows")
    expect(other).to_contain_text("No fault shows")

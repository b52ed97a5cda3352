from threading import Event
from xml.etree import ElementTree

from playwright.sync_api import expect

from tests.evaluations.files import BANGS, FORMATS, jsonl, saved
from tests.support.stub_server import collapsed, healthy, stub_server

MARKUP = "<img src=x onerror=alert(1)> **${1+1}**"


def cells(bench, kind):
    return bench.page.locator(f'[data-cell="{kind}"]:visible')


def test_the_grid_fills_as_it_runs_and_a_cell_opens_as_a_trace_to_diagnose(bench):
    let, answers = Event(), {"bad": collapsed, "slow": lambda body: [let, *healthy(body)]}
    with stub_server(lambda body: answers.get(body["messages"][-1]["content"], healthy)(body)) as server:
        bench.serve_from(server.url)
        bench.tab("Many prompts")
        bench.fill({"Prompts": f"{MARKUP}\nbad\nslow"})
        bench.button("Test").click()
        expect(bench.page.locator(".wb-many")).to_contain_text("2 of 3 cells, about")
        cells(bench, "failed").click()
        expect(bench.box("Prompt")).to_have_value("bad")
        expect(bench.page.locator("[data-heatmap]")).to_have_count(3)
        expect(bench.button("Diagnose")).to_be_visible()
        bench.button("← Back to the test").click()
        expect(cells(bench, "passed")).to_have_count(1)
        bench.button("Stop").click()
        expect(bench.page.locator(".wb-many")).to_contain_text("Stopped. 1 failed, 1 passed, 1 not run")
        let.set()
    assert ElementTree.parse(bench.download("JUnit XML", "Save")).getroot().get("failures") == "1"
    expect(bench.entries.first).to_contain_text("3 prompts")
    expect(bench.page.locator(".wb-grid")).to_contain_text(MARKUP)


def test_an_upload_is_scanned_and_its_rows_open_as_a_case_and_as_a_test(bench, tmp_path):
    rows = [
        {"prompt": "a", "reply": ""},
        {"prompt": MARKUP, "reply": MARKUP + BANGS},
        {"prompt": "b", "reply": "Fine."},
    ]
    bench.tab("Scan")
    bench.upload("Choose files", saved(tmp_path, jsonl(rows) + MARKUP))
    summary = bench.page.locator(".wb-scan .wb-many")
    expect(summary).to_contain_text("Faults in 2 of 3 rows")
    expect(summary).to_contain_text("line 4 was not read: not valid JSON: Expecting value")
    expect(bench.page.locator(".wb-bands figure")).to_have_count(2)
    assert "collapsed-distribution" in bench.download("Save faults as CSV").read_text(encoding="utf-8")

    bench.reload()
    cells(bench, "failed").last.click()
    expect(bench.box("The row's reply")).to_have_value(MARKUP + BANGS)
    expect(bench.page.locator('img[src="x"]')).to_have_count(0)
    bench.box("Evaluated model").fill("a/b")
    bench.button("Open as a case").click()
    expect(bench.box("Prompt")).to_have_value(MARKUP)
    expect(bench.box("Model")).to_have_value("a/b")
    bench.tab("Scan")
    bench.button("Test the faulty rows").click()
    expect(bench.box("Prompts")).to_have_value(f"a\n{MARKUP}")


def test_each_visitor_has_their_own_upload_and_can_name_its_column(visit, address, tmp_path):
    first, second = visit(address), visit(address)
    first.tab("Scan"), second.tab("Scan")
    own, other = (each.page.locator(".wb-scan") for each in (first, second))
    first.upload("Choose files", saved(tmp_path, FORMATS["pairs.csv"].replace("reply", "said"), "a.csv"))
    expect(own).to_contain_text("Its columns are prompt, said")
    second.upload("Choose files", saved(tmp_path, jsonl([{"reply": "Fine."}])))
    expect(other).to_contain_text("No fault shows")
    first.box("Reply column").fill("said")
    first.button("Scan again").click()
    expect(own).to_contain_text("Faults in 2 of 4 rows")
    expect(other).to_contain_text("No fault shows")

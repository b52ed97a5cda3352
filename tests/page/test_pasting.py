import pytest
from playwright.sync_api import expect

from tests.support.reports import SAMPLES
from tests.support.stub_server import healthy, stub_server

MARKUP = "<img src=x onerror=alert(1)>${alert(1)}"


def test_a_report_is_accounted_for_and_then_reviewed_in_the_form(bench):
    page, account = bench.page, bench.page.locator(".wb-account")
    page.get_by_role("tab", name="Paste a report").click()
    report = page.locator("#wb-paste textarea")
    report.fill("It is slow.")
    bench.button("Import").click()
    expect(account).to_contain_text("These can be read")
    expect(bench.button("Review the case in the form")).to_be_disabled()

    report.fill(f"model_name_or_path: {MARKUP}\nhf_hub_token: abc123def456\n\nOutput: {'!' * 80}")
    bench.button("Import").click()
    expect(account.locator('[data-section="Still needed"]')).to_contain_text(MARKUP)
    expect(account.locator('[data-text-finding="collapsed-distribution"]')).to_be_visible()
    expect(account).not_to_contain_text("abc123")
    assert account.locator("img").count() == 0

    bench.button("Sample: flip").click()
    expect(account).to_contain_text("request 2")
    bench.button("Review the case in the form").click()
    expect(bench.box("System prompt 2")).to_have_value("You are a helpful assistant")
    expect(bench.box("Model")).to_have_value("Qwen/Qwen2.5-32B-Instruct-GPTQ-Int4")
    expect(bench.box("Model")).to_be_focused()
    expect(page.locator("#wb-viewer")).to_contain_text("nothing has run")

    page.get_by_role("tab", name="Paste a report").click()
    bench.button("Review a replay of the output").click()
    expect(bench.box("Model")).to_have_value("")
    page.locator("#wb-settings > button").click()
    expect(bench.box("force")).to_have_value("!" * 64)


@pytest.mark.parametrize("sample", [path.stem for path in sorted(SAMPLES.glob("*.md"))])
def test_every_sample_goes_from_paste_to_a_result(bench, sample, tiny):
    bench.page.get_by_role("tab", name="Paste a report").click()
    bench.button(f"Sample: {sample}").click()
    bench.button("Review the case in the form").click()
    expect(bench.page.locator("#wb-viewer")).to_contain_text("nothing has run")
    with stub_server(healthy) as server:
        # The reporter's own model and server are not here.
        is_served = bool(bench.box("Endpoint").is_visible() and bench.box("Endpoint").input_value())
        bench.fill({"Endpoint": server.url, "Model": "served"} if is_served else {"Model": tiny, "Adapter": ""})
        bench.fill({"max_new_tokens": "4"} | ({} if bench.box("Prompt").input_value() else {"Prompt": "Hello"}))
        bench.button("Run").click()
        bench.finish()
    expect(bench.page.locator("[data-lane] .wb-token").first).to_be_visible()


def test_review_reads_the_text_as_it_now_is(bench):
    bench.page.get_by_role("tab", name="Paste a report").click()
    bench.button("Sample: flip").click()
    expect(bench.button("Review the case in the form")).to_be_enabled()
    bench.page.locator("#wb-paste textarea").fill("model_name_or_path: someone/other\ntemplate: qwen")
    bench.button("Review the case in the form").click()
    expect(bench.box("Model")).to_have_value("someone/other")

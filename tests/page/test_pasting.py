import pytest
from playwright.sync_api import expect

from tests.support import models
from tests.support.reports import SAMPLES
from tests.support.stub_server import healthy, stub_server

MARKUP = "<img src=x onerror=alert(1)>${alert(1)}"


def test_a_report_is_accounted_for_and_then_reviewed_in_the_form(bench):
    account = bench.page.locator(".wb-account")
    bench.tab("Paste a report")
    bench.box("Report").fill(f"model_name_or_path: {MARKUP}\nhf_hub_token: abc123def456\n\nOutput: {'!' * 80}")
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
    expect(bench.page.locator(".wb-status")).to_contain_text("nothing has run")

    bench.tab("Paste a report")
    bench.box("Report").fill("model_name_or_path: someone/other\ntemplate: qwen")
    bench.button("Review the case in the form").click()
    expect(bench.box("Model")).to_have_value("someone/other")


@pytest.mark.parametrize("sample", [path.stem for path in sorted(SAMPLES.glob("*.md"))])
def test_every_sample_goes_from_paste_to_a_result(bench, sample, tiny):
    bench.tab("Paste a report")
    bench.button(f"Sample: {sample}").click()
    bench.button("Review the case in the form").click()
    expect(bench.page.locator(".wb-status")).to_contain_text("nothing has run")
    with stub_server(healthy) as server:
        # The reporter's own model and server are not here.
        is_served = bench.page.locator('[data-setting="endpoint"]').count()
        bench.fill({"endpoint": server.url, "Model": "served"} if is_served else {"Model": tiny, "Adapter": ""})
        bench.fill({"max_new_tokens": "4"} | ({} if bench.box("Prompt").input_value() else {"Prompt": "Hello"}))
        bench.run()
    expect(bench.page.locator("[data-lane] .wb-token").first).to_be_visible()


def test_a_report_whose_model_is_out_of_reach_replays_on_a_stand_in(bench):
    bench.tab("Paste a report")
    bench.button("Sample: stall").click()
    bench.run("Replay on a stand-in")
    expect(bench.finding("text-held-back").first).to_be_visible()
    assert bench.saved_trace().case["tokenizer"] == models.SMOL

"""The real page, in Chromium, with the real model."""

import csv

from playwright.sync_api import expect

from tests.support.models import ROOT, SMOL
from workbench import load_case


def test_one_press_streams_two_system_prompts_side_by_side(bench):
    expect(bench.page.locator(".wb-welcome")).to_contain_text("Press Run")
    bench.start()
    bench.wait_for('[data-lane="lane 1"][data-finish="running"] + [data-finish="running"] [data-token="5"]')
    bench.button("Stop").click()
    bench.finish()
    left, right = (bench.lane(name).bounding_box() for name in ("lane 1", "lane 2"))
    assert (left["y"] == right["y"], left["x"] + left["width"] < right["x"]) == (True, True)
    expect(bench.lane("lane 2").locator("summary mark")).to_have_text("AI")
    bench.button("Settings").click()
    heatmaps = bench.page.locator("[data-heatmap]").all()
    assert len(heatmaps) == 6
    for part in (bench.button("Run"), bench.button("Stop"), *heatmaps):
        expect(part).to_be_in_viewport(ratio=1)

    trace = bench.saved_trace()
    assert ("language models" in trace.lanes[0].text, trace.lanes[0].finish) == (True, "cancelled")
    assert bench.last_name == "tell-me-something-about-large-language-models.trace.json"
    for lane in trace.lanes:
        expect(bench.lane(lane.name).locator(".wb-reply")).to_have_text(lane.text)
    assert load_case(bench.download("Case", "Save")).model == SMOL
    with bench.download("Tokens as CSV", "Save").open(encoding="utf-8-sig", newline="") as file:
        assert [int(row["id"]) for row in csv.DictReader(file)] == trace.lanes[0].tokens.id + trace.lanes[1].tokens.id


def test_a_stall_is_highlighted_and_explained(bench, tiny):
    held = "Here: " + ",".join(f'\\"k{n}\\":{n}' for n in range(24)) + " done"
    bench.fill({"Model": tiny, "force": held, "max_new_tokens": ""})
    bench.button("Remove lane 2").click()
    bench.run()
    expect(bench.finding("text-held-back")).to_contain_text("TextStreamer (assumed) showed nothing for")
    assert bench.lane("lane 1").locator('[data-fault="warning"]').count() > 100
    shown = bench.pixels("lane 1", "shown")
    assert shown[len(shown) // 10][3] > shown[0][3]


def test_bad_utf8_is_highlighted_and_explained(bench, tiny):
    bench.upload("Open", ROOT / "assets/cases/split-character.yaml")
    expect(bench.box("Prompt")).to_have_value("请用中文回答：什么样的程序最优美？")
    bench.fill({"Model": tiny})
    bench.run()
    expect(bench.finding("split-character").first).to_contain_text("can't decode byte 0xe7: unexpected end of data")
    bench.finding("split-character").first.locator(".wb-jump").click()
    expect(bench.lane("strict").locator(".wb-chosen")).to_have_count(3)
    expect(bench.page.locator(".wb-inspector")).to_contain_text("bytes 20 e7")


def test_check_audits_without_generating(bench):
    bench.fill({"Model": "planted:wrong-stop"})
    bench.run("Check")
    expect(bench.finding("missed-stop").first).to_contain_text("is not in the stop set")
    expect(bench.page.locator(".wb-token")).to_have_count(0)
    expect(bench.lane("lane 1").locator(".wb-settings")).to_contain_text("top_k50library default")


def test_after_bad_input_the_form_is_kept_and_the_next_run_works(bench, tmp_path, tiny):
    bench.fill({"Model": str(tmp_path), "System prompt 2": "Keep me"})
    for limit, words in [("8", "no config.json"), ("eight", "max_new_tokens is 'eight'")]:
        bench.set({"max_new_tokens": limit})
        bench.button("Run").click()
        expect(bench.page.get_by_role("alert")).to_contain_text(words)
    expect(bench.box("System prompt 2")).to_have_value("Keep me")
    bench.fill({"Model": f'"{tiny}"', "max_new_tokens": "8"})
    bench.button("another system prompt").click()
    expect(bench.box("System prompt 3")).to_be_focused()
    bench.run()
    expect(bench.page.locator('[data-finish="length"]')).to_have_count(3)
    expect(bench.page.get_by_role("alert")).to_have_count(0)
    expect(bench.finding("token-limit")).to_be_hidden()
    expect(bench.finding("token-limit")).to_contain_text("lane 1, lane 2, lane 3")

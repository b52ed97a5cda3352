"""The real page, in Chromium, with the real model."""

import csv

from playwright.sync_api import expect

from tests.support.models import ROOT, SMOL
from workbench import load_case, load_trace


def test_one_press_streams_two_system_prompts_side_by_side(bench):
    expect(bench.page.locator(".wb-welcome")).to_contain_text("Press Run")
    bench.start()
    bench.wait_for('[data-lane="lane 1"][data-finish="running"] + [data-finish="running"] [data-token="3"]')
    bench.finish()
    left, right = (bench.lane(name).bounding_box() for name in ("lane 1", "lane 2"))
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] < right["x"]
    expect(bench.lane("lane 2").locator("summary mark")).to_have_text("AI")
    expect(bench.page.locator("[data-heatmap]:visible")).to_have_count(6)
    expect(bench.page.locator(".js-plotly-plot .hm")).to_have_count(4)

    trace = load_trace(bench.download("Save trace"))
    assert "language models" in trace.lanes[0].text
    for lane in trace.lanes:
        assert bench.lane(lane.name).locator(".wb-reply").text_content().startswith(lane.text)
    assert load_case(bench.download("Save case")).model == SMOL
    bench.page.get_by_role("tab", name="Token table").click()
    with bench.download("Download CSV").open(encoding="utf-8-sig", newline="") as file:
        assert [int(row["id"]) for row in csv.DictReader(file)] == trace.lanes[0].tokens.id + trace.lanes[1].tokens.id


def test_a_stall_is_highlighted_and_explained_while_it_happens(bench):
    bench.fill({"force": "Here: " + ",".join(f'\\"k{n}\\":{n}' for n in range(24)) + " done", "max_new_tokens": ""})
    bench.button("Remove lane 2").click()
    expect(bench.box("System prompt 2")).to_be_hidden()
    bench.start()
    bench.wait_for('.wb:has([data-finish="running"]) [data-finding="text-held-back"]')
    bench.finish()
    expect(bench.finding("text-held-back")).to_contain_text("TextStreamer (assumed) showed nothing for")
    assert bench.lane("lane 1").locator('[data-fault="warning"]').count() > 100
    shown = bench.pixels("lane 1", "shown")
    assert shown[len(shown) // 10][3] > 3 * shown[0][3]


def test_bad_utf8_is_highlighted_and_explained(bench):
    bench.upload("Open case", ROOT / "assets/cases/split-character.yaml")
    expect(bench.box("Prompt")).to_have_value("请用中文回答：什么样的程序最优美？")
    # Token 180 is a byte that opens a character, and no more of it follows.
    bench.fill({"Settings of lane 2": "force: [1348, 180, 314, 2042]"})
    bench.run()
    expect(bench.finding("split-character")).to_contain_text("can't decode byte 0xe7: unexpected end of data")
    expect(bench.finding("invalid-utf8")).to_contain_text("invalid continuation byte")
    expect(bench.lane("incremental").locator('[data-kind="3"]')).to_have_attribute("data-token", "1")
    bench.finding("split-character").locator(".wb-jump").click()
    expect(bench.lane("strict").locator(".wb-chosen")).to_have_count(3)
    expect(bench.page.locator(".wb-inspector")).to_contain_text("bytes 20 e7")


def test_a_collapse_is_highlighted_and_explained(bench):
    bench.fill({"Model": "planted:borderline", "max_new_tokens": "16", "Settings of lane 1": "dtype: float16"})
    bench.run()
    expect(bench.finding("nonfinite-logits")).to_contain_text("Every logit is NaN from token 0")
    expect(bench.lane("lane 1").locator(".wb-nan")).to_have_count(16)
    expect(bench.lane("lane 2").locator(".wb-nan")).to_have_count(0)
    assert [183, 32, 46, 255] in bench.pixels("lane 1", "logprob")


def test_one_click_runs_an_example_and_shows_where_the_nan_began(bench):
    bench.start("Flip")
    bench.finish()
    expect(bench.box("Model")).to_have_value("planted:borderline")
    expect(bench.page.locator(".wb-about")).to_contain_text("How it was planted")
    expect(bench.lane("plain").locator(".wb-reply")).to_contain_text("!!!!")
    expect(bench.lane("ai").locator("header .wb-badge")).to_contain_text("no faults")
    inside = bench.lane("plain").locator(".wb-peaks")
    expect(inside).to_contain_text("first NaN or infinity in model.layers.25.mlp")
    inside.locator("canvas").hover(position={"x": 1, "y": 74})
    expect(inside).to_contain_text("26,000 in model.layers.11")
    bench.finding("nonfinite-logits").get_by_role("button", name="Explain", exact=True).click()
    expect(bench.finding("nonfinite-logits").get_by_text("Usual causes")).to_be_visible()


def test_check_audits_without_generating(bench):
    bench.fill({"Model": "planted:wrong-stop"})
    bench.button("Check").click()
    bench.finish()
    expect(bench.finding("missed-stop").first).to_contain_text("is not in the stop set")
    expect(bench.page.locator(".wb-token")).to_have_count(0)
    expect(bench.lane("lane 1").locator(".wb-settings")).to_contain_text("top_k50library default")


def test_stop_keeps_what_was_made(bench):
    bench.fill({"force": " ".join(map(str, range(2000))), "max_new_tokens": ""})
    bench.start()
    bench.wait_for('[data-token="4"]')
    bench.button("Stop").click()
    bench.finish()
    lane = load_trace(bench.download("Save trace")).lanes[0]
    assert lane.finish == "cancelled"
    expect(bench.lane("lane 1").locator(".wb-token")).to_have_count(len(lane.tokens))


def test_after_bad_input_the_form_is_kept_and_the_next_run_works(bench, tmp_path):
    bench.fill({"Model": str(tmp_path), "System prompt 2": "Keep me", "max_new_tokens": "8"})
    for change, words in [({}, "no config.json"), ({"Settings of lane 2": "dtpye: float16"}, "Did you mean dtype?")]:
        bench.fill(change)
        bench.button("Run").click()
        expect(bench.page.locator(".wb [role=alert]")).to_contain_text(words)
    expect(bench.box("System prompt 2")).to_have_value("Keep me")
    bench.fill({"Model": SMOL, "Settings of lane 2": ""})
    bench.button("+ System prompt").click()
    expect(bench.box("System prompt 3")).to_be_visible()
    bench.run()
    expect(bench.page.locator('[data-finish="length"]')).to_have_count(3)
    expect(bench.page.locator(".wb [role=alert]")).to_have_count(0)

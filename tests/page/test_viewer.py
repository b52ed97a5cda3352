"""The viewer, on saved traces."""

import pytest
from playwright.sync_api import expect

from tests.support.models import ROOT
from tests.support.traces import made_lane, made_trace, words
from workbench import save_trace

FOUR_LANES = ROOT / "assets/traces/four-lanes.json"


@pytest.fixture
def show(bench, tmp_path):
    def show(*lanes):
        save_trace(made_trace(*lanes), tmp_path / "trace.json")
        bench.upload("Open", tmp_path / "trace.json")
        bench.finish()

    return show


def test_tokens_can_be_inspected_by_mouse_and_by_keyboard(bench):
    bench.upload("Open", FOUR_LANES)
    inspector = bench.page.locator(".wb-inspector")
    bench.lane("ai").locator('[data-token="1"]').hover()
    expect(inspector).to_contain_text('ai · token 1 · "·language"')
    expect(inspector.locator("li")).to_have_count(10)
    card, token = inspector.bounding_box(), bench.lane("ai").locator('[data-token="1"]').bounding_box()
    assert min(abs(token["y"] - card["y"] - card["height"]), abs(card["y"] - token["y"] - token["height"])) < 20
    bench.lane("ai").locator('[data-heatmap="bytes"] canvas').click(position={"x": 1, "y": 5})
    for key, words_shown in [("ArrowRight", "ai · token 1"), ("End", "ai · token 35"), ("ArrowUp", "plain · token 31")]:
        bench.page.keyboard.press(key)
        expect(inspector).to_contain_text(words_shown)
    expect(inspector).to_contain_text("logprob NaN")


def test_an_opened_trace_fills_the_form_and_its_table_starts_folded_and_says_nan(bench):
    bench.upload("Open", FOUR_LANES)
    bench.finish()
    expect(bench.box("Name of lane 2")).to_have_value("ai")
    expect(bench.page.locator("#wb-details .js-plotly-plot, #wb-details td:visible")).to_have_count(0)
    bench.page.get_by_role("button", name="Token table").click()
    expect(
        bench.page.locator("#wb-details").get_by_text("NaN", exact=True).locator("visible=true").first
    ).to_be_visible()
    bench.page.get_by_text("What the rows mean").click()
    expect(bench.page.get_by_text("The second clock")).to_be_visible()


def test_the_switch_recolours_the_text_and_the_prompt_marks_its_difference(bench):
    bench.upload("Open", FOUR_LANES)
    token, colours = bench.lane("json").locator('[data-token="5"]'), set()
    for measure in ("logprob", "bytes", "timing"):
        bench.button(measure).click()
        colours.add(token.evaluate("node => getComputedStyle(node).backgroundColor"))
    assert len(colours) == 3
    bench.lane("ai").locator("summary").first.click()
    expect(bench.lane("ai").locator(".wb-prompt-tokens mark")).to_have_text("AI")


def test_one_bad_token_in_twelve_thousand_stays_visible(bench, show):
    logprobs = [-0.01] * 12_000
    logprobs[7_001] = -9.0
    show(made_lane(words(12_000), columns={"logprob": logprobs}))
    dark = [x for x, (*_, alpha) in enumerate(bench.pixels("only", "logprob")) if alpha == 255]
    assert 1 <= len(dark) <= 3
    bench.lane("only").locator('[data-row="logprob"]').click(position={"x": dark[-1], "y": 5})
    expect(bench.page.locator(".wb-inspector")).to_contain_text("token 7001")
    expect(bench.lane("only").locator('[data-token="7001"]')).to_be_in_viewport()


def test_text_stays_text(bench, show):
    hostile = "<img src=x onerror=window.hit=1>${window.hit=1}{{value}}</script>"
    show(made_lane([hostile, b"\xff"], name=hostile, settings={"system": hostile}, finish="error", error=hostile))
    bench.page.locator('[data-token="0"]').click()
    expect(bench.page.locator('[data-token="0"]')).to_have_text(hostile)
    bench.page.keyboard.press("Escape")
    bench.page.get_by_role("button", name="All lanes on one axis").click()
    expect(bench.page.locator(".js-plotly-plot .ytick text").first).to_have_text(hostile)
    bench.page.get_by_role("button", name="Token table").click()
    expect(bench.page.locator("#wb-details").get_by_text(hostile).locator("visible=true").first).to_be_visible()
    assert bench.page.evaluate("[window.hit, document.querySelector('img[src=x]')]") == [None, None]


def test_a_damaged_trace_is_explained_and_leaves_the_last_one_shown(bench, show, tmp_path):
    show(made_lane(words(3)))
    (tmp_path / "cut.json").write_bytes(FOUR_LANES.read_bytes()[:900])
    bench.upload("Open", tmp_path / "cut.json")
    expect(bench.page.locator("[role=alert]")).to_contain_text("cut.json is a damaged trace")
    expect(bench.lane("only")).to_be_visible()


def test_lanes_stack_on_a_narrow_dark_screen(visit, address):
    bench = visit(address, viewport={"width": 390, "height": 800}, color_scheme="dark")
    bench.upload("Open", FOUR_LANES)
    bench.finish()
    assert len({lane.bounding_box()["x"] for lane in bench.page.locator("[data-lane]").all()}) == 1
    assert bench.page.evaluate("document.documentElement.scrollWidth") <= 390
    expect(bench.lane("ai")).to_have_css("background-color", "rgb(25, 31, 41)")

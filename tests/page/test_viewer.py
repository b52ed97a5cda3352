"""The viewer, on saved traces."""

import gradio as gr
import pytest
from playwright.sync_api import expect

from tests.support.command import free_port
from tests.support.models import ROOT
from tests.support.traces import made_lane, made_trace, words
from workbench import save_trace
from workbench.export.view import ViewEncoder
from workbench.web.message_log import MessageLog
from workbench.web.page import viewer_component

FOUR_LANES = ROOT / "assets/traces/four-lanes.json"


@pytest.fixture
def show(bench, tmp_path):
    def show(*lanes):
        save_trace(made_trace(*lanes), tmp_path / "trace.json")
        bench.upload("Open trace", tmp_path / "trace.json")
        bench.finish()

    return show


def test_tokens_can_be_inspected_by_mouse_and_by_keyboard(bench):
    bench.upload("Open trace", FOUR_LANES)
    inspector = bench.page.locator(".wb-inspector")
    bench.lane("ai").locator('[data-token="1"]').hover()
    expect(inspector).to_contain_text('ai · token 1 · "·language"')
    expect(inspector.locator("li")).to_have_count(10)
    bench.lane("ai").locator('[data-heatmap="bytes"] canvas').click(position={"x": 1, "y": 5})
    for key, words_shown in [("ArrowRight", "ai · token 1"), ("End", "ai · token 35"), ("ArrowUp", "plain · token 31")]:
        bench.page.keyboard.press(key)
        expect(inspector).to_contain_text(words_shown)
    expect(inspector).to_contain_text("logprob NaN")


def test_the_switch_recolours_the_text_and_the_prompt_marks_its_difference(bench):
    bench.upload("Open trace", FOUR_LANES)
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
    expect(bench.page.locator(".js-plotly-plot .ytick text").first).to_have_text(hostile)
    bench.page.get_by_role("tab", name="Token table").click()
    expect(bench.page.locator("#wb-details").get_by_text(hostile).locator("visible=true").first).to_be_visible()
    assert bench.page.evaluate("[window.hit, document.querySelector('img[src=x]')]") == [None, None]


def test_a_damaged_trace_is_explained_and_leaves_the_last_one_shown(bench, show, tmp_path):
    show(made_lane(words(3)))
    (tmp_path / "cut.json").write_bytes(FOUR_LANES.read_bytes()[:900])
    bench.upload("Open trace", tmp_path / "cut.json")
    expect(bench.page.locator(".wb [role=alert]")).to_contain_text("cut.json is a damaged trace")
    expect(bench.lane("only")).to_be_visible()


def test_lanes_stack_on_a_narrow_dark_screen(visit, address):
    bench = visit(address, viewport={"width": 390, "height": 800}, color_scheme="dark")
    bench.upload("Open trace", FOUR_LANES)
    bench.finish()
    assert len({lane.bounding_box()["x"] for lane in bench.page.locator("[data-lane]").all()}) == 1
    assert bench.page.evaluate("document.documentElement.scrollWidth") <= 390
    expect(bench.lane("ai")).to_have_css("background-color", "rgb(25, 31, 41)")


def test_the_viewer_fetches_messages_that_it_missed(visit):
    feed, encoder = MessageLog(), ViewEncoder()
    for count in (2, 4, 6):
        feed.add(encoder.update(made_trace(made_lane(words(count), finish=None))))
    with gr.Blocks(analytics_enabled=False) as page:
        page.load(lambda: feed.packet(2), outputs=viewer_component())
    theme = gr.themes.Base(font=[gr.themes.Font("serif")], font_mono=[gr.themes.Font("monospace")])
    page.launch(server_port=free_port(), prevent_thread_lock=True, quiet=True, theme=theme)
    try:
        expect(visit(page.local_url).page.locator(".wb-reply")).to_have_text("".join(words(6)))
    finally:
        page.close()

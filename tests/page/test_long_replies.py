"""A long reply as it streams into the viewer."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import Workbench
from tests.support.traces import made_lane, made_trace, words
from workbench.export import viewer
from workbench.export.view import ViewEncoder

APPLY = """async (message) => {
  window.view.apply(message);
  for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
}"""


@pytest.fixture
def blank_viewer(browser):
    pages = []

    def open_one():
        pages.append(page := browser.new_page())
        page.set_content(f"<style>{viewer.stylesheet()}</style><div></div>")
        page.add_script_tag(content=viewer.script() + ";window.view = new Viewer(document.querySelector('div'));")
        page.set_viewport_size({"width": 420, "height": 1200})
        encoder = ViewEncoder()
        return Workbench(page), lambda lane: page.evaluate(APPLY, encoder.update(made_trace(lane)))

    yield open_one
    for page in pages:
        page.close()


def test_the_reply_follows_its_end_until_the_reader_scrolls_up(blank_viewer):
    bench, show = blank_viewer()
    pieces = [word if number % 50 else "\n" for number, word in enumerate(words(1500))]
    for count in range(40, 1201, 40):
        show(made_lane(pieces[:count], finish=None))
    expect(bench.page.locator('[data-token="1199"]')).to_be_in_viewport()
    bench.page.locator(".wb-reply").hover()
    bench.page.mouse.wheel(0, -300)
    expect(bench.page.locator('[data-token="1199"]')).not_to_be_in_viewport()
    show(made_lane(pieces, finish=None))
    expect(bench.page.locator('[data-token="1499"]')).not_to_be_in_viewport()


def test_heatmaps_drawn_as_tokens_came_equal_those_of_the_whole_trace(blank_viewer):
    # Only later tokens show that the lead byte is invalid, and for how long its text was held.
    pieces = [*words(599), b"\xe7", *words(600)]
    shown = [50.0 * (index + 1) if index < 590 or index >= 610 else 50.0 * 611 for index in range(1200)]
    whole = made_lane(pieces, columns={"shown_ms": shown})
    (streamed, show), (opened, show_whole) = blank_viewer(), blank_viewer()
    show(made_lane(pieces[:600], finish=None, columns={"shown_ms": shown[:590] + [None] * 10}))
    show(whole)
    show_whole(whole)
    for row in ("logprob", "bytes", "made", "shown"):
        assert streamed.pixels("only", row) == opened.pixels("only", row)

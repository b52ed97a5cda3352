"""The real page in Chromium, served from this process so that its engine can be timed or stood in for."""

import io
import os
import shutil
from contextlib import contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from unittest.mock import patch

import torch
from huggingface_hub import constants
from playwright.sync_api import expect, sync_playwright

from benchmarks.speed import long_run
from benchmarks.speed.decoding import FOUR_LANES, PROMPT
from benchmarks.speed.table import Figure, UnsoundError, paired_ratios
from benchmarks.speed.timeline import timeline
from tests.support import models
from tests.support.browser import PATIENCE_MS, Workbench
from tests.support.command import free_port, write_case
from tests.support.deployment import deployed
from workbench import Case
from workbench.cli.live import run_with_progress
from workbench.engines.local import engine
from workbench.policy.access import Access
from workbench.runner import run_job
from workbench.web.caller import PageServer
from workbench.web.hosting.config import ServerConfig
from workbench.web.launch import launch

TOKENS_A_SECOND = 1_600
# A task queued from an animation frame runs once that frame is painted.
_WATCH = """(tokens) => {
  const painted = (note) => requestAnimationFrame(() => setTimeout(note));
  const look = () => {
    const lasts = [...document.querySelectorAll(".wb-reply")].map((reply) => reply.lastChild?.lastChild);
    if (lasts.length && lasts.every((last) => last?.dataset.token == tokens - 1)) {
      watcher.disconnect();
      painted(() => (window.drawnAt = Date.now()));
    }
  };
  const watcher = new MutationObserver(look);
  watcher.observe(document.querySelector(".wb"), { childList: true, subtree: true });
  addEventListener("mousemove", (event) => painted(() => (window.hoverMs = performance.now() - event.timeStamp)), true);
}"""


@contextmanager
def _tab(url: str):
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        tab = playwright.chromium.launch(executable_path=path, args=quiet).new_page()
        tab.set_viewport_size({"width": 1440, "height": 1100})
        tab.goto(url)
        bench = Workbench(tab)
        bench.wait_for("[data-ready]")
        yield bench


@contextmanager
def opened(case: Case, folder: Path):
    """The page, with this case in its form."""
    os.environ["WORKBENCH_DATA"] = str(folder / "data")
    server = launch(PageServer(Access(), folder / "scratch"), ServerConfig(Access()), free_port())
    try:
        with _tab(server.local_url) as bench:
            bench.upload("Open", write_case(folder, **case.model_dump(mode="json")))
            expect(bench.page.locator(".wb-status")).to_contain_text("is in the form")
            yield bench
    finally:
        server.close(verbose=False)


def attached(folder: Path) -> list[Figure]:
    case = Case(model=models.SMOL, prompt=PROMPT, dtype="float32", max_new_tokens=48, **FOUR_LANES)

    def generating(run) -> float:
        with timeline() as times:
            run()
        if len(times.rounds) != case.max_new_tokens:
            raise UnsoundError("the run ended early")
        return times.rounds[-1] - times.started

    def in_terminal() -> None:
        with redirect_stderr(io.StringIO()), patch.dict(os.environ, TTY_COMPATIBLE="1", TERM="xterm"):
            run_with_progress(run_job(case, Access()))

    # The browser gets a core, as it would on the visitor's own machine.
    threads = torch.get_num_threads()
    torch.set_num_threads(max(min(threads, (os.cpu_count() or 1) - 1), 1))
    try:
        with opened(case, folder) as bench:
            ratio, spread = paired_ratios(partial(generating, bench.run), partial(generating, in_terminal), rounds=3)
    finally:
        torch.set_num_threads(threads)
    return [Figure(f"{ratio:.2f} ({spread})", ratio <= 1.1)]


def first(folder: Path) -> list[Figure]:
    """A new server each time, with the model on disk and nothing else cached."""

    hub = {name: value for name, value in os.environ.items() if name.startswith(("HF_", "SSL_"))}
    hub |= {"HF_HUB_CACHE": constants.HF_HUB_CACHE, "OMP_NUM_THREADS": str(torch.get_num_threads())}

    def wait(turn: int) -> float:
        (home := folder / str(turn)).mkdir()
        with deployed(home, "-m", "workbench", "serve", **hub) as server, _tab(server.address) as bench:
            bench.page.wait_for_timeout(15_000)
            began = perf_counter()
            bench.button("Run").click()
            bench.page.wait_for_function("document.querySelector('.wb-token')", polling=20, timeout=PATIENCE_MS)
            return perf_counter() - began

    waits = sorted(map(wait, range(3)))
    return [Figure(f"{waits[1]:.1f} s ({waits[0]:.1f}–{waits[2]:.1f})", waits[1] < 2)]


def page(folder: Path) -> list[Figure]:
    run = long_run.LongRun(TOKENS_A_SECOND)
    with patch.object(engine.LocalEngine, "stream", run.generate), opened(long_run.CASE, folder) as bench:
        bench.page.evaluate(_WATCH, long_run.TOKENS)
        bench.button("Run").click()
        behind_ms = _value_of(bench, "drawnAt", polling=1000) - run.due * 1000
        expect(bench.button("Run")).to_be_enabled(timeout=PATIENCE_MS)
        if (drawn := bench.page.locator(".wb-token").count()) != 4 * long_run.TOKENS:
            raise UnsoundError(f"the page drew {drawn:,} tokens")
        hovers = sorted(_hover_times(bench))
    return [
        Figure(f"{behind_ms:.0f} ms", behind_ms < 250),
        Figure(f"median {median(hovers):.0f} ms, slowest of {len(hovers)} {hovers[-1]:.0f} ms", hovers[-1] < 50),
    ]


def _hover_times(bench: Workbench):
    """From the mouse's event to the painted frame, over the text and the heatmaps of each lane."""
    for name in long_run.CASE.resolved():
        last = [bench.lane(name).locator(f'[data-token="{long_run.TOKENS - back}"]') for back in (3, 8, 13)]
        for target in (*last, *bench.lane(name).locator(".wb-heatmaps canvas").all()[:3]):
            target.scroll_into_view_if_needed()
            box = target.evaluate("node => node.getClientRects()[0].toJSON()")
            bench.page.wait_for_timeout(100)
            bench.page.evaluate("window.hoverMs = null")
            bench.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
            bench.page.wait_for_timeout(100)
            yield _value_of(bench, "hoverMs", polling=100)
            expect(bench.page.locator(".wb-inspector")).to_contain_text(f"{name} · token")


def _value_of(bench: Workbench, name: str, polling: int) -> float:
    return bench.page.wait_for_function(f"window.{name}", polling=polling, timeout=PATIENCE_MS).json_value()

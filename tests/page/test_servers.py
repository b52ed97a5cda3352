"""Server lanes in the page: keys, the question before a variable is sent, and the sweep."""

from threading import Event

from playwright.sync_api import expect

import workbench
from tests.support.browser import KEY
from tests.support.command import write_case
from tests.support.stub_server import chunk, collapsed, ending, entry, healthy, prompt_words, stub_server


def test_a_typed_key_reaches_the_server_only_and_diagnose_draws_the_sweep(bench):
    with stub_server(lambda body: (collapsed if len(prompt_words(body)) < 15 else healthy)(body)) as server:
        bench.page.locator("#wb-server > button").click()
        bench.fill({"Endpoint": server.url, "API key": KEY, "Model": "served"})
        bench.button("Run").click()
        bench.finish()
        expect(bench.page.locator("[data-finding]")).to_have_count(2)
        bench.finding("collapsed-distribution").get_by_role("button", name="Diagnose").click()
        bench.wait_for('.wb[data-busy="false"] [data-diagnosis="prompt-length"]')
        assert set(server.keys) == {f"Bearer {KEY}"}
    cells = bench.page.locator("[data-sweep] > span").all_inner_texts()
    assert {"✕ 14", "✓ 15"} <= {" ".join(cell.split()) for cell in cells}
    assert KEY not in bench.download("Save trace").read_text() + bench.download("Save case").read_text()


def test_an_opened_case_gets_no_typed_key_and_must_ask_for_a_variable(bench, tmp_path):
    top = [entry("Go", -0.1), entry("<b>", -2.5)]
    with stub_server(
        lambda _: [chunk("Hm", part="reasoning"), chunk("Go", [entry("Go", -0.1, top)]), *ending()]
    ) as server:
        bench.page.locator("#wb-server > button").click()
        bench.fill({"API key": "for-another-host"})
        case = write_case(tmp_path, endpoint=server.url, model="served", prompt="Hi", api_key_env="MY_KEY")
        bench.upload("Open case", case)
        expect(bench.box("Endpoint")).to_have_value(server.url)
        bench.button("Run").click()
        expect(bench.page.get_by_role("alert")).to_contain_text(f"MY_KEY to {server.url}")
        assert server.keys == []
        bench.button("Send it and go on").click()
        bench.finish()
        assert set(server.keys) == {f"Bearer {KEY}"}
    expect(bench.page.locator(".wb-reasoning")).to_have_text("Hm")
    bench.page.locator('[data-token="1"]').click()
    expect(bench.page.locator(".wb-alternatives code")).to_have_text(["Go", "<b>"])


_DIAGNOSE_AT_ONCE = """() => new Promise((done) => {
  const watcher = new MutationObserver(() => {
    const buttons = [...document.querySelectorAll('.wb[data-busy="false"] button:enabled')];
    const diagnose = buttons.find((button) => button.textContent === "Diagnose");
    if (!diagnose) return;
    watcher.disconnect();
    done(diagnose.click());
  });
  watcher.observe(document.querySelector(".wb"), { subtree: true, childList: true, attributes: true });
  [...document.querySelectorAll("button")].find((button) => button.textContent.trim() === "Run").click();
})"""


def test_a_diagnosis_begun_the_moment_a_run_ends_can_be_stopped_and_saved(bench):
    asked, released = [], Event()

    def answer(body):
        asked.append(body)
        if len(asked) > 2:
            released.wait(30)
        return collapsed(body)

    with stub_server(answer) as server:
        bench.page.locator("#wb-server > button").click()
        bench.fill({"Endpoint": server.url, "Model": "served"})
        bench.page.evaluate(_DIAGNOSE_AT_ONCE)
        bench.wait_for('[data-diagnosis="running"]')
        # Time for the events that follow the run to arrive.
        bench.page.wait_for_timeout(1_500)
        expect(bench.button("Save trace")).to_be_disabled()
        bench.button("Stop").click()
        released.set()
        expect(bench.button("Run")).to_be_enabled()
        assert '"state":"stopped"' in bench.download("Save trace").read_text()


def test_a_typed_key_does_not_follow_an_edited_endpoint(bench):
    with stub_server(healthy) as first, stub_server(healthy) as second:
        bench.page.locator("#wb-server > button").click()
        bench.fill({"Endpoint": first.url, "API key": KEY, "Model": "served"})
        bench.fill({"Endpoint": second.url})
        bench.button("Run").click()
        expect(bench.page.get_by_role("alert")).to_contain_text(f"typed for {first.url}")
        assert second.keys == []
        bench.fill({"API key": f"{KEY}2"})
        bench.button("Run").click()
        bench.finish()
        assert set(second.keys) == {f"Bearer {KEY}2"}


def test_an_opened_trace_or_case_names_its_host_before_anything_is_sent(bench, tmp_path):
    with stub_server(collapsed) as server:
        settings = {"model": "served", "prompt": "Hi", "lanes": [{"endpoint": server.url}]}
        workbench.save_trace(workbench.run(workbench.Case(**settings)), tmp_path / "trace.json")
        bench.upload("Open case", write_case(tmp_path, **settings))
        expect(bench.page.locator("#wb-viewer")).to_contain_text(f"would contact {server.url}")
        bench.upload("Open trace", tmp_path / "trace.json")
        bench.button("Diagnose").click()
        expect(bench.page.get_by_role("alert")).to_contain_text(server.url)
        assert len(server.requests) == 1
        bench.button("Send it and go on").click()
        bench.wait_for('.wb[data-busy="false"] [data-diagnosis="undetermined"]')

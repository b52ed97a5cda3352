"""Lanes, conversations and settings without YAML."""

import io
import re

from PIL import Image
from playwright.sync_api import expect

from tests.support.stub_server import HANG, chunk, ending, healthy, stub_server
from workbench import load_case


def saved_lanes(bench):
    return load_case(bench.download("Case", "Save")).resolved()


def test_each_usual_comparison_is_one_click_and_shows_as_a_chip(bench):
    expect(bench.button("the adapter off")).to_be_disabled()
    bench.fill({"Adapter": "https://huggingface.co/team/lora"})
    for offer in ("the adapter off", "another dtype", "another template", "another model or file"):
        bench.button(offer).click()
    bench.page.keyboard.type("https://huggingface.co/team/export/blob/main/q4.gguf")
    bench.set({"top_k": "5", "attention": "eager"}, lane="float32")
    expect(bench.lane("float32").locator(".wb-chip")).to_have_text(["dtype float32×", "top_k 5×", "attention eager×"])
    bench.button("Remove attention from float32").click()
    bench.button("lane 1 is the reference").click()
    bench.fill({"Name of lane 1": "original"})
    lanes = saved_lanes(bench)
    assert [each.adapter for each in lanes.values()] == ["team/lora", "team/lora", None, "team/lora", "team/lora", None]
    assert (lanes["float32"].top_k, lanes["float32"].attention, lanes["other template"].template) == (5, None, "raw")
    assert (lanes["other model"].model, lanes["other model"].reference) == ("team/export/q4.gguf", "original")


def test_yaml_is_another_view_of_the_same_case(bench):
    bench.button("Settings").click()
    bench.button("YAML").click()
    editor = bench.box("The case as YAML")
    expect(editor).to_be_visible()
    text = editor.input_value()
    editor.fill(f"dtpye: float16\n{text}")
    bench.button("Run").click()
    expect(bench.page.get_by_role("alert")).to_contain_text("Did you mean dtype?")
    editor.fill(f"seed: {2**63 + 1}\nconfig: {{rope_theta: 1.0}}\n{text}")
    expect(bench.page.locator('.wb-chip[data-setting="config"]')).to_contain_text("rope_theta 1.0")
    lane = saved_lanes(bench)["lane 1"]
    assert (lane.seed, repr(lane.config)) == (2**63 + 1, "{'rope_theta': 1.0}")


def test_a_conversation_with_an_image_tools_and_thinking_reaches_the_server_and_goes_on(bench):
    call = {"index": 0, "id": "a", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}
    Image.new("RGB", (8, 8)).save(image := io.BytesIO(), "PNG")
    with stub_server(lambda _: [chunk([call], part="tool_calls"), *ending("tool_calls")]) as server:
        bench.serve_from(server.url)
        bench.button("+ turn").click()
        bench.fill({"turn 1": "Hello", "turn 2": "Hi there", "Prompt": "Weather here?"})
        bench.upload("+ image", {"name": "a.png", "mimeType": "image/png", "buffer": image.getvalue()})
        expect(bench.page.get_by_alt_text("Image 1")).to_be_visible()
        bench.box("Thinking").select_option("false")
        bench.button("+ tools").click()
        bench.run()
        bench.button("Continue from this reply").click()
        expect(bench.box("turn 5")).to_be_focused()
        bench.page.keyboard.type("Snow")
        bench.run()
    first, second = server.requests
    assert [turn["role"] for turn in second["messages"]] == ["system", "user", "assistant", "user", "assistant", "tool"]
    assert (second["messages"][:4], second["messages"][-1]["content"]) == (first["messages"], "Snow")
    assert [part["type"] for part in first["messages"][-1]["content"]] == ["image_url", "text"]
    assert (first["tools"][0]["function"]["name"], first["chat_template_kwargs"]) == (
        "get_weather",
        {"enable_thinking": False},
    )


def test_a_server_lane_picks_its_name_from_the_list_and_says_when_it_waits(bench):
    with stub_server(lambda _: [HANG], models=["served", "other"]) as server:
        bench.serve_from(server.url)
        bench.box("Served name of server").select_option("other")
        bench.button("Run").click()
        expect(bench.lane("server")).to_contain_text("waiting for the server")
        assert server.hung.wait(30)
        bench.button("Stop").click()
        bench.finish()
    assert server.requests[0]["model"] == "other"


def test_an_examples_forced_reply_shows_and_does_not_outlast_its_prompt(bench, address):
    bench.reload(f"{address}/?example=bytes")
    expect(bench.page.locator('.wb-chip[data-setting="force"]')).to_be_visible()
    bench.fill({"Prompt": "My own question"})
    assert {lane.force for lane in saved_lanes(bench).values()} == {None}


def test_what_was_typed_outlasts_whatever_replaces_the_form(bench, address):
    bench.fill({"Prompt": "Typed with care"})
    bench.button("New").click()
    bench.button("Bring it back").click()
    expect(bench.box("Prompt")).to_have_value("Typed with care")
    bench.reload(f"{address}/?example=flip")
    bench.reload()
    expect(bench.box("Model")).to_have_value("planted:borderline")
    bench.page.locator("[data-draft]").get_by_text("Typed with care").click()
    expect(bench.box("Prompt")).to_have_value("Typed with care")


def test_a_wrong_reply_is_diagnosed_against_an_expectation_by_keyboard(bench):
    def answer(body):
        return healthy(body) if body["messages"][1:] else [chunk("Paris"), *ending()]

    def press(name):
        for _ in range(80):
            if bench.button(name).evaluate("node => node === document.activeElement"):
                return bench.page.keyboard.press("Enter")
            bench.page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {name}")

    with stub_server(answer) as server:
        bench.serve_from(server.url)
        bench.box("Prompt").press("Enter")
        bench.finish()
        press("This reply is wrong…")
        for _ in range(3):
            bench.page.keyboard.press("Tab")
        bench.page.keyboard.type("Paris")
        press("Find out why")
        bench.wait_for('.wb[data-busy="false"] [data-diagnosis="prompt-wording"]')
        press("Apply fix: system: null")
        expect(bench.lane("server fixed").locator(".wb-reply")).to_have_text("Paris")
    expect(bench.page.locator('.wb-chip[data-setting="expect"]')).to_contain_text("contains Paris")
    expect(bench.finding("expectation-failed")).to_have_count(1)


def test_the_star_stays_where_it_is_while_names_pass_through_each_other(bench):
    bench.fill({"Name of lane 1": "base", "Name of lane 2": ""})
    bench.button("base is the reference").click()
    bench.box("Name of lane 2").press_sequentially("base+lora")
    assert saved_lanes(bench)["base+lora"].reference == "base"
    bench.box("Name of lane 1").press("End")
    bench.box("Name of lane 1").press_sequentially("+lora off")
    assert saved_lanes(bench)["base+lora"].reference == "base+lora off"


def test_yaml_with_a_mistake_is_kept_and_nothing_runs_without_it(bench):
    bench.button("Settings").click()
    bench.button("YAML").click()
    bench.box("The case as YAML").fill("stop: [unclosed")
    bench.reload()
    bench.button("Run").click()
    expect(bench.page.get_by_role("alert")).to_contain_text("has a mistake")
    bench.button("Settings").click()
    bench.button("YAML").click()
    expect(bench.box("The case as YAML")).to_have_value("stop: [unclosed")
    bench.button("Discard what is not applied").click()
    expect(bench.box("The case as YAML")).to_have_value(re.compile("^model: "))


def test_the_revision_in_a_models_address_is_of_that_model_only(bench):
    bench.fill({"Model": "https://huggingface.co/team/tuned/tree/step-500"})
    bench.button("another model or file").click()
    bench.page.keyboard.type("team/base")
    assert [each.revision for each in saved_lanes(bench).values()] == ["step-500", "step-500", None]

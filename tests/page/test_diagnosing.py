import re

from playwright.sync_api import expect

from workbench import load_trace


def test_from_the_flip_example_through_diagnose_and_apply_fix_to_a_healthy_lane(bench):
    bench.start("Flip")
    bench.finish()
    bench.button("Diagnose").click()
    bench.wait_for('[data-diagnosis="running"] .wb-experiments .wb-badge')
    bench.wait_for('.wb[data-busy="false"] [data-diagnosis="fp16-overflow"]')
    card = bench.page.locator("[data-diagnosis]")
    expect(card).to_contain_text("float16 overflows in model.layers.25.mlp")
    expect(card).to_contain_text("The wording triggers it, not the length")
    bench.start('Apply fix: dtype: "bfloat16"')
    bench.finish()
    expect(bench.page.locator("[data-lane] header h3")).to_have_text(["plain", "plain fixed", "ai"])
    expect(bench.lane("plain fixed").locator("header")).to_contain_text("no faults")
    expect(bench.lane("plain fixed").locator(".wb-reply")).to_contain_text("Large language models")
    assert load_trace(bench.download("Save trace")).diagnoses[0].verified


def test_adapter_against_base_and_a_branch_are_one_click_each(bench):
    bench.start("Ignored LoRA")
    bench.finish()
    bench.lane("healthy").get_by_role("button", name="the base model").click()
    bench.wait_for('.wb[data-busy="false"] [data-comparison="healthy"]')
    expect(bench.page.locator("[data-comparison]")).to_contain_text("first diverge at token 0")
    expect(bench.page.locator("[data-comparison]")).to_contain_text("a real disagreement")
    bench.finish()
    bench.lane("as reported").locator('[data-token="0"]').click()
    alternative = bench.page.locator(".wb-alternatives button").nth(1)
    word = alternative.locator("code").text_content()
    alternative.click()
    bench.wait_for('.wb[data-busy="false"] [data-lane="as reported branch"]')
    expect(bench.lane("as reported branch").locator('[data-token="0"]')).to_have_text(word)


def test_one_click_makes_a_lane_the_reference_and_its_fix_closes_the_gap(bench):
    bench.fill(
        {"Prompt": "Why is the sky blue?", "max_new_tokens": "16", "Settings of lane 2": "model: planted:wrong-rope"}
    )
    bench.run()
    first, second = (each.get_attribute("data-lane") for each in bench.page.locator("[data-lane]").all())
    bench.lane(first).get_by_role("button", name="Use as reference").click()
    bench.wait_for('.wb[data-busy="false"] [data-reference] [data-stage="matters"]')
    expect(bench.page.locator("[data-reference]")).to_contain_text("rope_theta: 10000")
    assert len({tuple(pixel) for pixel in bench.pixels(second, "gap")}) > 5
    bench.lane(second).locator('[data-token="2"]').click()
    expect(bench.page.locator(".wb-inspector")).to_contain_text("gap to the reference")
    bench.button("Diagnose").click()
    bench.wait_for('.wb[data-busy="false"] [data-diagnosis="config"]')
    bench.button('Apply fix: config: {"rope_theta": 100000}').click()
    bench.wait_for(f'.wb[data-busy="false"] [data-reference="{second} fixed"]')
    expect(bench.lane(f"{second} fixed").locator("header")).to_contain_text("no faults")


def test_uploaded_training_rows_give_a_table_and_the_end_token_along_the_reply(bench, tmp_path):
    (rows := tmp_path / "rows.csv").write_text(
        'question,answer\nWhat is the capital of France?,"Arr, the capital be Paris, matey!"'
    )
    bench.fill(
        {
            "Adapter": "planted:endless-lora",
            "Prompt": "What is the capital of France?",
            "max_new_tokens": "20",
            "Settings of lane 1": "dtype: float32",
        }
    )
    bench.button("Remove lane 2").click()
    expect(bench.box("System prompt 2")).to_be_hidden()
    bench.upload("Add training rows", rows)
    expect(bench.page.get_by_label("More settings")).to_have_value(re.compile("trained_on"))
    bench.start()
    bench.wait_for(".wb-formats")
    expect(bench.finding("end-token-unlearned")).to_have_count(1)
    expect(bench.page.locator(".wb-formats")).to_contain_text("this lane's")
    expect(bench.page.locator('[data-heatmap="end"]')).to_be_visible()

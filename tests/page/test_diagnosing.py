from playwright.sync_api import expect


def test_from_the_flip_example_through_diagnose_and_apply_fix_to_a_healthy_lane(bench):
    bench.choose("Examples", "Flip")
    bench.finish()
    expect(bench.box("Model")).to_have_value("planted:borderline")
    expect(bench.page.locator(".wb-about")).to_contain_text("How it was planted")
    expect(bench.finding("nonfinite-logits")).to_contain_text("Every logit is NaN from token 0")
    assert [183, 32, 46, 255] in bench.pixels("plain", "logprob")
    expect(bench.lane("ai").locator(".wb-nan")).to_have_count(0)
    expect(bench.lane("plain").locator(".wb-peaks")).to_contain_text("first NaN or infinity in model.layers.25.mlp")
    bench.finding("nonfinite-logits").get_by_role("button", name="Explain", exact=True).click()
    expect(bench.finding("nonfinite-logits").get_by_text("Usual causes")).to_be_visible()
    bench.button("Diagnose").click()
    bench.wait_for('[data-diagnosis="running"] .wb-experiments .wb-badge')
    bench.wait_for('.wb[data-busy="false"] [data-diagnosis="fp16-overflow"]')
    card = bench.page.locator("[data-diagnosis]")
    expect(card).to_contain_text("float16 overflows in model.layers.25.mlp")
    expect(card).to_contain_text("The wording triggers it, not the length")
    bench.run('Apply fix: dtype: "bfloat16"')
    expect(bench.box("Name of lane 2")).to_have_value("plain fixed")
    expect(bench.lane("plain fixed").locator(".wb-editor")).to_contain_text("no faults")
    expect(bench.lane("plain fixed").locator(".wb-reply")).to_contain_text("Large language models")
    assert bench.saved_trace().diagnoses[0].verified


def test_adapter_against_base_and_a_branch_are_one_click_each(bench, tiny, tiny_lora):
    bench.fill({"Model": tiny, "Adapter": tiny_lora, "max_new_tokens": "4"})
    bench.run()
    bench.lane("lane 1").get_by_role("button", name="the base model").click()
    bench.wait_for('.wb[data-busy="false"] [data-comparison="lane 1"]')
    bench.lane("lane 2").locator('[data-token="0"]').click()
    alternative = bench.page.locator(".wb-alternatives button").nth(1)
    word = alternative.locator("code").text_content().replace("·", " ")
    alternative.click()
    bench.wait_for('.wb[data-busy="false"] [data-lane="lane 2 branch"] .wb-token')
    expect(bench.lane("lane 2 branch").locator('[data-token="0"]')).to_have_text(word)


def one_lane(bench, values):
    bench.button("Remove lane 2").click()
    bench.fill(values)
    bench.set({"dtype": "float32", "max_new_tokens": "12"})
    bench.run()


def test_a_wrong_reply_and_a_good_model_lead_to_the_cause_and_its_fix(bench):
    original = bench.box("Model").input_value()
    one_lane(bench, {"Model": "planted:wrong-rope", "Prompt": "Why is the sky blue?"})
    bench.button("This reply is wrong…").click()
    bench.box("How you know").select_option("good")
    bench.fill({"The good model": original})
    bench.button("Find out why").click()
    bench.wait_for('.wb[data-busy="false"] [data-diagnosis="config"]')
    expect(bench.button("✕ config: matters")).to_be_visible()
    expect(bench.page.locator("[data-reference]")).to_contain_text("rope_theta: 10000")
    expect(bench.button("lane 1 reference is the reference")).to_have_attribute("aria-pressed", "true")
    assert len({tuple(pixel) for pixel in bench.pixels("lane 1", "gap")}) > 4
    bench.button('Apply fix: config: {"rope_theta": 100000}').click()
    bench.wait_for('.wb[data-busy="false"] [data-reference="lane 1 fixed"]')
    expect(bench.lane("lane 1 fixed").locator(".wb-editor")).to_contain_text("no faults")


def test_one_click_makes_a_finished_lane_the_reference(bench, tiny):
    bench.fill({"Model": tiny, "max_new_tokens": "4"})
    bench.run()
    bench.run("lane 1 is the reference")
    expect(bench.page.locator('[data-reference="lane 2"]')).to_be_visible()


def test_a_wrong_reply_and_training_rows_give_a_table_and_the_end_token_along_the_reply(bench, tmp_path):
    (rows := tmp_path / "rows.csv").write_text(
        'question,answer\nWhat is the capital of France?,"Arr, the capital be Paris, matey!"'
    )
    one_lane(bench, {"Adapter": "planted:endless-lora", "Prompt": "What is the capital of France?"})
    bench.button("This reply is wrong…").click()
    bench.box("How you know").select_option("trained_on")
    bench.upload("Choose training rows", rows)
    bench.wait_for("textarea[aria-label=trained_on]")
    earlier = bench.entries.count()
    bench.button("Find out why").click()
    bench.wait_for('.wb[data-busy="false"]:has(.wb-formats) [data-diagnosis="training"]')
    expect(bench.page.locator(".wb-formats")).to_contain_text("this lane's")
    expect(bench.entries).to_have_count(earlier + 1)
    expect(bench.page.locator('[data-heatmap="end"]')).to_be_visible()

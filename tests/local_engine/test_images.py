"""A real vision-language model, with and without an image."""

import base64

import pytest
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from tests.support.stock import faults, run
from workbench import WorkbenchError

SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = {"type": "text", "text": "What colour is this?"}


@pytest.fixture
def red(tmp_path):
    Image.new("RGB", (64, 64), "red").save(tmp_path / "red.png")
    return tmp_path / "red.png"


def asking(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": str(url)}}, QUESTION]}]


def test_with_an_image_or_without_it_equals_generate(red):
    quick = {"do_image_splitting": False}
    inline = f"data:image/png;base64,{base64.b64encode(red.read_bytes()).decode()}"
    lanes = [{"messages": asking(red)}, {"messages": asking(inline)}, {"prompt": QUESTION["text"]}]
    trace = run(SMOL_VLM, dtype="float32", max_new_tokens=4, extra_body={"mm_processor_kwargs": quick}, lanes=lanes)
    processor, model = (
        AutoProcessor.from_pretrained(SMOL_VLM),
        AutoModelForImageTextToText.from_pretrained(SMOL_VLM, dtype="float32"),
    )

    def stock(parts, **images):
        text = processor.apply_chat_template([{"role": "user", "content": parts}], add_generation_prompt=True)
        inputs = processor(text=text, return_tensors="pt", **images)
        return model.generate(**inputs, max_new_tokens=4)[0, inputs["input_ids"].shape[1] :].tolist()

    seen = stock([{"type": "image"}, QUESTION], images=[Image.open(red)], **quick)
    assert [each.tokens.id for each in trace.lanes] == [seen, seen, stock([QUESTION])]
    assert ("red" in trace.lanes[0].text.lower(), faults(trace)) == (True, [])


def test_an_image_is_never_fetched_and_needs_a_vision_model(tiny, red):
    with pytest.raises(WorkbenchError, match="fetches no image"):
        run(SMOL_VLM, messages=asking("http://127.0.0.1:9/red.png"))
    with pytest.raises(WorkbenchError, match="not a vision model"):
        run(tiny, messages=asking(red))

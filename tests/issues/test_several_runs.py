"""Of runs that follow one another, each keeps its own request and reply."""

import json

import pytest

from tests.support.reports import case, holds, told

TITLE = "# A fault\n\n"
COMPARED = "What works and what does not"
LAUNCH = "vllm serve org/tern-7b {}\n\n"
REQUEST = """curl localhost:8000/v1/completions -d '{"model": "org/tern-7b", "prompt": "Birds"}'\n\n"""
GOOD, BAD = " can fly.", "!" * 40


def answer(text):
    return json.dumps({"choices": [{"text": text}]}) + "\n\n"


@pytest.mark.parametrize("second_request", [REQUEST, ""])
@pytest.mark.parametrize("first_fails", [True, False])
def test_of_two_launches_the_one_with_the_broken_reply_is_kept(first_fails, second_request):
    runs = [("--dtype half", BAD), ("--dtype bfloat16", GOOD)][:: 1 if first_fails else -1]
    parts = [
        LAUNCH.format(flags) + asked + answer(reply)
        for (flags, reply), asked in zip(runs, (REQUEST, second_request), strict=True)
    ]
    made = case(TITLE + "".join(parts))
    holds(made, prompt="Birds", reference="local")
    assert [each.get("dtype") for each in made["lanes"]] == [None, "float16"]
    assert made["reported"]["output"] == BAD
    assert GOOD not in str(made)


def test_a_reply_that_is_blamed_never_goes_to_the_run_that_works():
    first = LAUNCH.format("") + "This works fine:\n" + REQUEST + answer(GOOD)
    made = case(TITLE + first + LAUNCH.format("--quantization fp8") + "Now it is nonsense:\n" + answer(" of a the"))
    assert (made["reported"]["output"], made["reference"]) == (" of a the", "local")


def printed(flags, reply):
    return f'```\nllama-cli {flags} -p "Birds"\nBirds{reply}\n```\n\n'


def test_runs_that_differ_only_in_flags_are_one_lane_with_the_broken_reply():
    text = TITLE + printed("-m m.gguf", GOOD) + printed("-m m.gguf -ngl 9", BAD)
    assert "lanes" not in case(text)
    assert case(text)["reported"]["output"] == BAD
    assert "Flags that differ: -ngl" in told(text, COMPARED)


def test_where_nothing_says_which_reply_is_broken_none_is_picked():
    made = case(TITLE + printed("-m old.gguf", GOOD) + printed("-m new.gguf", " can bark."))
    assert "output" not in made["reported"]
    assert [each["reported"]["output"] for each in made["lanes"]] == [GOOD, " can bark."]


@pytest.mark.parametrize(
    ("prose", "endpoint"),
    [
        ("I serve it with SGLang.", "http://localhost:30000/v1"),
        ("sglang: 0.5.1\nvllm: 0.9.0", "http://localhost:30000/v1"),
        ("I have both SGLang and vLLM.", None),
        ("It works in vLLM.", None),
    ],
)
def test_a_request_without_an_address_goes_to_the_engine_that_the_report_is_about(prose, endpoint):
    made = case(f'{TITLE}{prose}\n\n{{"model": "org/tern-7b", "prompt": "Birds", "seed": 1}}')
    assert (made | made.get("lanes", [{}])[0]).get("endpoint") == endpoint


def test_a_report_in_prose_says_which_engine_transformers_stands_in_for():
    assert "The report runs vLLM" in told("# org/tern-7b loops\n\nI run it in vLLM.", "Assumed")


def test_what_a_reply_differs_from_is_the_reference():
    made = case("# org/tern-7b\n\nThe answers of vLLM are not coherent, being far from those of transformers.")
    assert made["reference"] == "transformers"


CLIENT = 'client = OpenAI(base_url="http://localhost:8000/v1")\n'
IMAGE_TURN = '[{{"role": "user", "content": [{{"type": "text", "text": "Which bird?"}}, '
IMAGE_TURN += '{{"type": "image_url", "image_url": {{"url": {}}}}}]}}]'


def test_a_single_turn_keeps_its_image():
    ask = CLIENT + f'client.chat.completions.create(model="m", messages={IMAGE_TURN})'
    for text in (ask.format('"tern.png"'), 'llama-mtmd-cli -m m.gguf --image tern.png -p "Which bird?"'):
        (turn,) = case(text)["messages"]
        assert {"type": "image_url", "image_url": {"url": "tern.png"}} in turn["content"]
        assert {"type": "text", "text": "Which bird?"} in turn["content"]
    assert case(ask.format("encoded(path)"))["prompt"] == "Which bird?"
    assert "an image" in told(ask.format("encoded(path)"), "Ignored")


def test_a_prompt_that_the_script_formats_itself_is_not_sent_raw():
    turns = '[{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]'
    text = f"{CLIENT}text = tok.apply_chat_template({turns}, add_generation_prompt=True)\n"
    text += 'client.completions.create(model="m", prompt=text)'
    holds(case(text), system="Be brief.", prompt="Why?", template=None)
    assert "applies the chat template" in told(text, "Assumed")

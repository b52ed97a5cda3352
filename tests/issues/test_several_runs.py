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


def test_two_engines_that_had_one_address_in_turn_get_one_each():
    text = TITLE + "This works:\n\n" + LAUNCH.format("--port 9000") + REQUEST.replace("8000", "9000")
    text += "This gives nonsense:\n\npython -m sglang.launch_server --model-path org/tern-7b --port 9000\n"
    made = case(text)
    assert [each["endpoint"] for each in made["lanes"]] == ["http://localhost:9000/v1", "http://localhost:9001/v1"]
    assert made["reference"] == made["lanes"][0]["name"]
    assert "two servers at http://localhost:9000/v1" in told(text, "Assumed")


def test_a_run_is_not_cleared_because_another_engine_fails_too():
    made = case(
        TITLE + "### Name and Version\n\nIt also loops in Ollama. In vLLM it does not happen.\n\n"
        '```\nllama-cli -m tern.gguf -p "Birds"\n```\n'
    )
    assert made.get("reference") != "llama.cpp"
    assert "11434" not in json.dumps(made)


SCRIPT = """```python
model = AutoModelForCausalLM.from_pretrained("org/tern-7b")
model.generate(**tokenizer("Birds", return_tensors="pt"))
```

"""
CLI = '```\nllama-cli -m tern.gguf -p "Birds"\n```\n\n'


@pytest.mark.parametrize(
    ("between", "after", "reference"),
    [
        ("Output (works fine):\n\n```\n can fly.\n```\n\n", "", "script"),
        ("", "The first one is fine, while the second one loops.", "script"),
        ("", "The former loops, but the latter is fine.", "llama.cpp"),
        ("", "The first one is fine.", None),
    ],
)
def test_a_run_is_judged_by_the_caption_of_its_output_or_by_its_place(between, after, reference):
    assert case(TITLE + SCRIPT + between + CLI + after).get("reference") == reference


def test_a_chat_about_an_image_is_read_past_its_log_and_its_interruption():
    made = case(
        TITLE + "```\nllama-mtmd-cli -m tern.gguf --mmproj eyes.gguf\n Running in chat mode\n> /image nest.png\n"
        f"nest.png image loaded\n> What is this?\nencoding image slice...\nimage decoded (batch 1/1) in 9 ms\n{BAD}\n"
        "> ^C\nInterrupted by user\n```\n"
    )
    image, text = made["messages"][0]["content"]
    assert (image["image_url"]["url"], text["text"], made["reported"]["output"]) == ("nest.png", "What is this?", BAD)


def test_a_server_that_is_moved_keeps_its_host_and_takes_a_free_port():
    runs = [
        (LAUNCH.format("") + REQUEST.replace("localhost", "box")).replace("tern", name) for name in ("tern", "gull")
    ]
    third = REQUEST.replace("8000", "8001").replace("tern", "auk")
    served = [each.get("endpoint") for each in case(TITLE + "".join(runs) + third)["lanes"]]
    assert served[:3] == ["http://box:8000/v1", "http://box:8002/v1", "http://localhost:8001/v1"]


def pair(first, second):
    return f"{first}\n```\nTerns can fly.\n```\n{second}\n```\nTerns are a kind of fish.\n```\n"


@pytest.mark.parametrize(
    ("text", "output"),
    [
        (pair("What I should get:", "What I get:"), "Terns are a kind of fish."),
        (pair("Before merging:", "After merging:"), "Terns are a kind of fish."),
        (pair("After merging:", "Before merging:"), "Terns can fly."),
        (pair("Unsloth (good):", "vLLM (bad):"), "Terns are a kind of fish."),
        ("transformers version: 4.49.0\n\n" + pair("4.46.3:", "4.49.0:"), "Terns are a kind of fish."),
        ("In Ollama it is nonsense.\n\n" + pair("vLLM output:", "Ollama output:"), "Terns are a kind of fish."),
        (pair("vLLM output:", "Ollama output:"), None),
        ('When I ask "Can birds fly?" it says "Terns are a kind of fish."', "Terns are a kind of fish."),
        ('When I send a prompt, it says "Please enter a message"', None),
    ],
)
def test_of_two_fluent_outputs_the_captions_say_which_is_broken(text, output):
    assert case(TITLE + SCRIPT + text).get("reported", {}).get("output") == output


def test_the_run_in_transformers_is_the_reference_of_an_engine_that_is_blamed():
    assert case("# Nonsense in llama.cpp\n\n" + SCRIPT + CLI)["reference"] == "script"


def test_a_chat_keeps_its_system_prompt_and_its_containers_port():
    made = case(
        TITLE
        + '```\ndocker run -p 11435:11434 ollama/ollama\n```\n\n```\nollama run tern:7b\n>>> /set system "Be brief."\n'
        "Set system message.\n>>> Can birds fly?\nNo.\n```\n"
    )
    holds(made, system="Be brief.", prompt="Can birds fly?", endpoint="http://localhost:11435/v1")


def test_what_was_expected_is_no_symptom():
    assert "symptom" not in case(SCRIPT + "### Expected behavior\n\nThe same answer as before.\n").get("reported", {})

"""What prose gives as a prompt or an output, and what only looks like one."""

import pytest

from tests.support.reports import case

TITLE = "# org/tern-7b gives garbage\n\n"


@pytest.mark.parametrize(
    ("text", "prompt"),
    [
        ('A simple question such as "Is 7 larger than 5?" is enough.', "Is 7 larger than 5?"),
        ('I type "hello" and wait.', "hello"),
        ('It happens with prompt="Name a bird.", always.', "Name a bird."),
        ('```python\nprompt = "Name a bird."\nmy_app.talk(prompt)\n```', "Name a bird."),
        ('```python\nprompt = "Name a {animal}."\n```', None),
        ("It cannot convert the type `unsigned char` here.", None),
        ("The input is a `List[int]` of ids.", None),
        ("Input should be 'user' there.", None),
        ("When I send two requests, the server dies with:\n\n```\nsomething went amiss\n```", None),
        ("In llama.cpp, someone wrote:\n\n> Try this:\n> ```\n> run it again\n> ```\n> Good luck", None),
        ("In llama.cpp's debugger:\n\n```\n>>> print the value\nseven\n```", None),
    ],
)
def test_prompts(text, prompt):
    assert case(TITLE + text).get("prompt") == prompt


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("The output is noise (only KKKKKKK) each time.", "KKKKKKK"),
        ('The words are incorrect (in my case, it always produces "@@@@@@" at once).', "@@@@@@"),
        ('Output like "the of mip a lorp" comes now and then.', "the of mip a lorp"),
        (
            'The answer looks something like this:\n"And the, of the (river)."\n(It is useless)',
            "And the, of the (river).",
        ),
        ("I got bad outputs at a high load. For example:\n`ri ver of ver`", "ri ver of ver"),
        ("### Steps\n\noutput:\n1:\n```\n['A tern\\nis a fish']\n```", "A tern\nis a fish"),
        ('### Full log for the wrong answer\n\n```\nHere:\n{\n  "legs": 7\n}\n```', 'Here:\n{\n  "legs": 7\n}'),
        (
            "Output:\n```\n$ python ask.py\nA fish.\n"
            'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1\n  more\n```',
            "A fish.",
        ),
        (
            "I use this:\n\nprompt = '''\n<start_of_turn>user\n{q}\n\n<end_of_turn>\n<start_of_turn>model\n'''\nHm.",
            None,
        ),
        ("It takes\n\n```\n<|im_start|>system\nBe kind.\n<|im_end|>\nand so on\n```", None),
        ("Also `<|assistant|>\\n` is split.", None),
        ("rows.append({'role': 'assistant', 'content': result.text})", None),
    ],
)
def test_outputs(text, output):
    assert case(TITLE + text)["reported"].get("output") == output


def test_what_someone_gets_from_a_build_is_no_reply():
    assert (
        "output" not in case("# Naming a model\n\nAfter the build you get:\n\n```\na folder of files\n```")["reported"]
    )


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("Qwen 2.5 VL 7B loops.", "model", "Qwen 2.5 VL 7B"),
        ("Phi 3.5 mini loops.", "model", "Phi 3.5 mini"),
        ("The model loops on my 7900xtx. It is a Radeon RX 7900 XTX.", "gpu", "Radeon RX 7900 XTX"),
        ("The model dies.\n\n```\n  what():  no such template\n```", "error", "no such template"),
        ("Example output:\n\n```\nthe of 0 0 a\n... (the garbage continues) ...\n```", "output", "the of 0 0 a"),
    ],
)
def test_names_cards_last_words_and_cuts_are_read_whole(text, name, value):
    assert case(f"# A fault\n\n{text}\n")["reported"][name] == value


@pytest.mark.parametrize(
    ("text", "versions"),
    [
        ("# Loops in vLLM 0.8.1\n\n`docker run vllm/vllm-openai:v0.7.3`", {"vllm": "0.8.1"}),
        ("# It loops\n\ndocker pull lmsysorg/sglang:v0.4.6.post5-cu124\n\nThe model loops.", {"sglang": "0.4.6.post5"}),
        ("# The model loops\n\ntransformers==4.51.0 (works with transformers==4.50.3)", {"transformers": "4.51.0"}),
        ("# 模型不对\n\nollama 0.5.7 没问题，0.5.12 有问题。", {"ollama": "0.5.12"}),
        ("# The model loops\n\nsglang 192.168.31.54\n\nsglang 0.4.2", {"sglang": "0.4.2"}),
        ("# The model loops\n\nMy sglang version is 0.4.6-post4.", {"sglang": "0.4.6.post4"}),
    ],
)
def test_the_release_is_the_titles_or_the_images_and_keeps_its_ending(text, versions):
    assert case(text)["reported"]["versions"] == versions

"""Nothing of a run that works, or that only makes the model, passes for the run that fails."""

import pytest

from tests.support.reports import case, holds, told
from workbench.inputs.issues.reader import read_report

TITLE = "# org/m-7b gives garbage\n\n"
COMPARED = "What works and what does not"


@pytest.mark.parametrize("heading", ["## A workaround", "**Reference run:**", "### 解决办法"])
def test_a_section_on_what_works_gives_the_case_nothing(heading):
    text = f"# tern-7b loops\n\nAt top_k=5.\n\n{heading}\n\nTake org/n-7b, vllm 0.5.1 and top_p=0.3 to an H100."
    made = case(text)
    holds(made, model="tern-7b", top_k=5, top_p=None)
    assert not made["reported"].keys() & {"versions", "gpu"}
    assert "section at line 5" in told(text, COMPARED)
    assert all(words in told(text, "Ignored") for words in ("org/n-7b", "top_p 0.3"))


@pytest.mark.parametrize(
    "text", ["## A fix that did not help\n\nvllm 0.5.1", "## Fix\n\nNone.\n\n## Mine\n\nvllm 0.5.1"]
)
def test_a_failed_fix_and_the_next_section_are_read(text):
    assert case(TITLE + text)["reported"]["versions"] == {"vllm": "0.5.1"}


def test_a_command_under_a_workaround_is_not_the_broken_one():
    run = "```\nllama-cli -m m.gguf -p Hi --top-k {}\n```\n"
    made = case(
        f"{TITLE}## Workaround\n\nI have been using this since last week.\n{run.format(1)}## Mine\n{run.format(9)}"
    )
    assert next(each for each in made["lanes"] if each["name"] == made["reference"])["top_k"] == 1


def test_settings_of_two_set_ups_are_listed_and_not_mixed():
    text = f"{TITLE}Mine has temperature=0.2 and seed=3.\n\nHers has temperature=0.9 and top_p=0.5."
    holds(case(text), temperature=None, seed=None, top_p=None)
    assert "temperature 0.2, seed 3, temperature 0.9, top_p 0.5" in told(text, "Ignored")


def test_a_version_that_is_installed_to_try_it_does_not_come_first():
    text = f"{TITLE}I have mlx 0.9.2.\n\n```\npip install mlx==0.9.1\n```"
    assert case(text)["reported"]["versions"] == {"mlx": "0.9.2"}


def test_the_model_of_a_script_that_generates_nothing_is_in_doubt():
    script = 'm = AutoModelForCausalLM.from_pretrained("org/base-7b")\n'
    assert "generates nothing" in told(f"{TITLE}{script}shrink(m)", "Assumed")
    assert "generates nothing" not in told(f'{TITLE}{script}m.generate(**tok("Hi"))', "Assumed")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It happens with greedy decoding.", {"temperature": 0}),
        ("I tried greedy decoding.", {"temperature": None}),
        ("I run it with the recommended top_p=0.9.", {"top_p": 0.9}),
        ("The card recommends top_p=0.9.", {"top_p": None}),
        ("job = Job(\n  url='http://localhost:81/v1/chat/completions',\n)", {"endpoint": "http://localhost:81/v1"}),
        ("It is at http://localhost:81/v1 and http://localhost:82/v1", {"endpoint": None}),
    ],
)
def test_a_setting_outside_any_run_is_used_where_it_is_clear(text, expected):
    holds(case(TITLE + text), **expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It is at http://localhost:81/v1 and http://localhost:82/v1", "no lane asks: http://localhost:81/v1, http"),
        ("job = Job(\n  shots=5,\n  rounds=2,\n)", 'block at line 3, "job = Job('),
        ("".join(f"I quantized part {each}. " for each in range(9)) + "The rest is in BF16.", '(bf16): "The rest'),
        ('m = AutoModel.from_pretrained("o/m")\nm.generate(**processor(text="Hi", images=[p]))', "image at line 4"),
    ],
)
def test_what_no_lane_holds_is_listed(text, words):
    assert words in told(TITLE + text, "Ignored")


def test_mlx_is_not_read_by_the_rules_of_other_libraries():
    script = 'from mlx_vlm import load\nm, p = load("o/m")\ngenerate(m, p, apply_chat_template(p, c, "Hi"), photo)'
    assert told(script, "Ignored") == "the argument after the prompt: its value was not found."


@pytest.mark.parametrize("field", ["### Models\n\nTern 2 9B", "- Model: Tern 2 9B, and a larger one"])
def test_a_forms_field_names_the_model_in_plain_words(field):
    assert case(f"# It loops\n\n{field}")["model"] == "Tern 2 9B"


@pytest.mark.parametrize("lead", ["## Actual behavior\n\nOn the NPU:", "I configured it, and the text comes out so"])
def test_a_block_is_the_output_by_its_section_or_its_sentence(lead):
    assert case(f"{TITLE}{lead}\n\n```\nplo vex\n```")["reported"]["output"] == "plo vex"


def test_the_environment_is_read_whole_and_pythons_version_is_not_the_engines():
    imported = read_report(f"{TITLE}On H200x4.\n\ntorch: 2.1.0a0+abc.nv23.08\nPython: 3.11.2")
    holds(imported.case["reported"], gpu="H200", versions={"torch": "2.1.0a0+abc.nv23.08", "python": "3.11.2"})
    assert "the version of the program" in imported.reply


def test_a_request_whose_turns_are_not_shown_is_still_a_lane():
    script = """model = AutoModelForCausalLM.from_pretrained("org/m")
body = {"model": "m", "messages": turns, "top_p": 0.8}
answer = requests.post("http://localhost:11434/api/chat", json=body).json()["message"]"""
    assert [each["model"] for each in case(script)["lanes"]] == ["org/m", "m"]
    assert "messages" in told(script, "Ignored")


def test_a_model_of_another_family_is_no_reference():
    ask = """```\ncurl http://h/v1/completions -d '{"model": "%s", "prompt": "Hi"}'\n```\n"""
    report = f"It is broken:\n{ask}\nThis works fine:\n{ask}"
    assert "reference" not in case(report % ("phi-3-4bit", "qwen2-4bit"))
    assert "reference" in case(report % ("phi-3-4bit", "phi-3"))


@pytest.mark.parametrize(
    "words",
    [
        "org/m-7b is worse in vLLM than in transformers.",
        "org/m-7b runs normally in transformers, with expected results. However, in vLLM the LoRA has no effect.",
    ],
)
def test_the_better_side_of_a_comparison_is_the_reference(words):
    assert [each["name"] for each in case(words)["lanes"]] == ["vLLM", "transformers"]
    assert case(words)["reference"] == "transformers"


def test_lmdeploy_gives_a_server_and_its_checkpoint():
    launch = "lmdeploy serve api_server org/m-7b --model-name mine --server-port 9000 --quant-policy 4"
    assert case(launch)["lanes"] == [
        {"name": "LMDeploy", "model": "mine", "endpoint": "http://localhost:9000/v1"},
        {"name": "local", "model": "org/m-7b"},
    ]
    assert "KV cache" in told(launch, "Flags that often cause faults")


def test_the_model_is_read_from_a_cache_path_and_never_from_a_host_name():
    log = "me@box-77aa-1b04c2:~# ls\nINFO loading /root/.cache/huggingface/hub/models--org--m-0.5B/snapshots/4d/a.json"
    assert case(f"# The replies are garbage\n\n{log}")["model"] == "org/m-0.5B"


@pytest.mark.parametrize("line", ["version: 0.4.0 (build 10123, commit ab12cd34e)", "build_info: b10123-ab12cd34e"])
def test_a_recent_build_of_llama_cpp_and_an_intel_card_are_read(line):
    reported = case(f"# org/m-7b loops on an Intel Arc A770\n\n{line}")["reported"]
    assert (reported["versions"], reported["gpu"]) == ({"llama.cpp": "b10123"}, "Intel Arc A770")


def test_a_gpu_with_no_number_and_a_described_result_are_kept():
    reported = case(f"{TITLE}It runs on a Strix Halo.\nActual: the reply holds raw markup")["reported"]
    assert reported["gpu"] == "Strix Halo"
    assert reported["symptom"].endswith("the reply holds raw markup")

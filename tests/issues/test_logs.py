"""An engine's log shows the run, and none of it passes for a prompt or a reply."""

import pytest

from tests.support.reports import case, holds, told

TITLE = "# The output is garbage\n\n"
LOADED = (
    "llama_model_loader: loaded meta data with 9 key-value pairs and 75 tensors from /m/tern.gguf (version GGUF V3)\n"
)
LISTENS = "main: server is listening on http://0.0.0.0:8123 - starting the main loop\n"


def logged(log, prose=""):
    return f"{TITLE}{prose}\n\n```\n{log}```\n"


@pytest.mark.parametrize(
    ("log", "server", "local"),
    [
        (LOADED + LISTENS, {"endpoint": "http://localhost:8123/v1"}, {"model": "/m/tern.gguf"}),
        (
            "(APIServer pid=7) INFO 01-02 non-default args: {'model_tag': 'org/tern-7b', 'port': 8200, "
            "'dtype': 'half', 'served_model_name': ['tern']}\n",
            {"endpoint": "http://localhost:8200/v1", "model": "tern"},
            {"model": "org/tern-7b", "dtype": "float16"},
        ),
        (
            "[2026-01-02 10:00:00] server_args=ServerArgs(model_path='org/tern-7b', chat_template=None, port=30007)\n",
            {"endpoint": "http://localhost:30007/v1"},
            {"model": "org/tern-7b"},
        ),
    ],
)
def test_a_servers_log_serves_as_its_launch(log, server, local):
    made = case(logged(log))
    holds(made | made["lanes"][0], **server)
    holds(made | made["lanes"][1], **local, name=made["reference"])


def test_the_log_of_a_program_that_serves_nothing_is_a_local_lane():
    holds(case(logged(LOADED)), model="/m/tern.gguf", endpoint=None, lanes=None)


def test_a_log_gives_the_model_that_a_command_hides_and_no_other():
    assert case(logged(f"llama-cli -m $FILE -p Hi\n{LOADED}"))["model"] == "/m/tern.gguf"
    holds(case(logged(f"llama-cli -m mine.gguf -p Hi\n{LOADED}")), model="mine.gguf", lanes=None)


def test_a_log_without_a_port_joins_the_request():
    request = """curl localhost:9009/v1/completions -d '{"model": "x", "prompt": "Hi"}'"""
    made = case(logged(LOADED, request))
    assert [each.get("endpoint") for each in made["lanes"]] == ["http://localhost:9009/v1", None]


def test_the_flags_in_a_log_are_pointed_out():
    log = "INFO api_server.py:1] args: Namespace(model='org/tern-7b', kv_cache_dtype='fp8', lora_dtype='auto')\n"
    assert "kv_cache_dtype fp8" in told(logged(log), "Flags that often cause faults")


@pytest.mark.parametrize(
    "log",
    [
        "main: chat template example: Be kind\n\nUser: Hello\n\nAssistant: Hi there</s>User: And you?\nmain: ready\n",
        f"{'!' * 50}\nWARNING: this port is open\n         to everyone\n{'!' * 50}\n",
        f"{'!' * 20} Interrupted: 2 errors {'!' * 20}\n",
        'srv: response: {"error":{"code":503,"message":"Loading model"}}\n',
    ],
)
def test_what_a_program_logs_is_no_prompt_reply_or_error(log):
    made = case(logged(log))
    assert "prompt" not in made
    assert not made["reported"].keys() & {"output", "error"}


def test_a_comma_in_a_number_is_a_decimal_mark_or_parts_thousands():
    made = case(logged(LOADED + "\ttop_k = 40, top_p = 0,950, temp = 0,700\n", "I set max_tokens to 2,048."))
    holds(made, top_k=40, top_p=0.95, temperature=0.7, max_new_tokens=2048)
    holds(case(f"{TITLE}With top_k=4,top_p=1."), top_k=4, top_p=1)


@pytest.mark.parametrize(
    ("prompt", "printed", "output"),
    [
        ("Birds can", "main: seed = 1\n\n Birds can zzq lorp\nmip\n\nllama_perf_print: 1 ms\n", " zzq lorp\nmip"),
        (
            r"<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n",
            "user\nWhy?\nassistant\nzzq [end of text]\n",
            "zzq",
        ),
        ("Birds can", " Birds can\nllama_perf_print: 1 ms\n", None),
    ],
)
def test_the_reply_of_llama_cli_is_what_follows_the_echo_of_its_prompt(prompt, printed, output):
    assert case(logged(f'llama-cli -m m.gguf -p "{prompt}"\n{printed}'))["reported"].get("output") == output


@pytest.mark.parametrize(
    ("text", "gpu"),
    [
        ("  Device 0: Tesla P4, compute capability 6.1\n  Device 1: RTX A2000, compute", "Tesla P4, RTX A2000"),
        ("ggml_vulkan: 0 = Mali-G710 (a driver) | uma: 1", "Mali-G710"),
        ("It fails on my RTX 3060, but an A100 is fine.", "RTX 3060"),
        ("It does not happen on an A100.", None),
    ],
)
def test_the_gpu_is_the_one_that_is_logged_and_never_one_that_works(text, gpu):
    assert case(TITLE + text)["reported"].get("gpu") == gpu


@pytest.mark.parametrize(
    ("text", "versions"),
    [
        ('INFO build info | build=3700 commit="0a1b2c3d"', {"llama.cpp": "b3700"}),
        ("I unpacked llama.cpp-b4100.\n\nversion: 312 (0a1b2c3)", {"llama.cpp": "b4100"}),
        ("It works with build = 1700 (0a1b2c3), but build = 2100 (1a1b2c3) is broken.", {"llama.cpp": "b2100"}),
        ("I use vLLM.\n\nversion: 0.9.3", {"vllm": "0.9.3"}),
        ("- sglang: main branch (0.5.1)", {"sglang": "0.5.1"}),
        ('I use vLLM in this project:\n\nversion = "0.1.0"', None),
    ],
)
def test_builds_and_bare_versions(text, versions):
    assert case(TITLE + text)["reported"].get("versions") == versions

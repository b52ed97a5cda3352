"""Requests through clients and other APIs, and commands that are not written as one line."""

import pytest

from workbench.inputs.issues.reader import read_report

TURNS = '[{"role": "user", "content": "Name a river."}]'
SERVER = "http://10.0.0.2:8001"


def read(code, language="python"):
    return read_report(f"# The reply loops\n\n```{language}\n{code}\n```\n")


@pytest.mark.parametrize(
    "code",
    [
        f'OpenAI(base_url="{SERVER}/v1").responses.create(model="m", input="Name a river.", max_output_tokens=9)',
        f'c = anthropic.Anthropic(base_url="{SERVER}")\nc.messages.create(model="m", messages={TURNS}, max_tokens=9)',
        f'from ollama import Client\nc = Client(host="{SERVER}")\nc.chat("m", {TURNS}, options={{"num_predict": 9}})',
        f'litellm.completion(model="hosted_vllm/m", api_base="{SERVER}/v1", messages={TURNS}, max_tokens=9)',
        f'c = InferenceClient(base_url="{SERVER}")\nc.chat_completion({TURNS}, model="m", max_tokens=9)',
        f'llm = ChatOpenAI(model="m", base_url="{SERVER}/v1", max_tokens=9, timeout=5)\nllm.invoke("Name a river.")',
        f'llm = ChatOllama(model="m", base_url="{SERVER}", num_predict=9)\nllm.invoke([HumanMessage("Name a river.")])',
        f"""curl {SERVER}/v1/responses -d '{{"model": "m", "input": {TURNS}, "max_output_tokens": 9}}'""",
        f"""curl {SERVER}/v1/messages -d '{{"model": "m", "messages": {TURNS}, "max_tokens": 9}}'""",
        f'const c = new OpenAI({{ baseURL: "{SERVER}/v1" }});\nconst r = await c.chat.completions.create({{\n'
        "  model: 'm',\n  messages: [{ role: 'user', content: 'Name a river.' }],\n  max_tokens: 9,\n});",
    ],
    ids=["responses", "anthropic", "ollama", "litellm", "hub", "langchain", "its ollama", "curl", "messages", "js"],
)
def test_every_client_gives_the_same_lane(code):
    imported = read(code)
    del imported.case["reported"]
    assert imported.case == {"model": "m", "prompt": "Name a river.", "max_new_tokens": 9, "endpoint": f"{SERVER}/v1"}
    assert "Ignored" not in imported.account


def test_an_embedding_is_no_chat():
    assert "prompt" not in read(f"""curl {SERVER}/v1/embeddings -d '{{"model": "m", "input": "Hi"}}'""").case


SCHEMA = '{"type": "object"}'


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (
            "messages",
            f'"system": [{{"type": "text", "text": "Be brief."}}],'
            f' "tools": [{{"name": "tide", "input_schema": {SCHEMA}}}],'
            ' "tool_choice": {"type": "tool", "name": "tide"}, "messages": [{"role": "user", "content": "Tide?"},'
            ' {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "tide", "input": {"at": 1}}]},'
            ' {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "low"}]}]',
        ),
        (
            "responses",
            f'"instructions": "Be brief.", "tools": [{{"type": "function", "name": "tide", "parameters": {SCHEMA}}}],'
            ' "tool_choice": {"type": "function", "name": "tide"}, "input": [{"role": "user", "content": "Tide?"},'
            r' {"type": "function_call", "call_id": "a", "name": "tide", "arguments": "{\"at\": 1}"},'
            ' {"type": "function_call_output", "call_id": "a", "output": "low"}]',
        ),
    ],
)
def test_tools_and_their_results_become_those_of_a_chat(path, body):
    imported = read(f"""curl {SERVER}/v1/{path} -d '{{"model": "m", {body}}}'""", "sh")
    call = {"id": "a", "type": "function", "function": {"name": "tide", "arguments": '{"at": 1}'}}
    assert imported.case["system"] == "Be brief."
    assert imported.case["tools"] == [
        {"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}
    ]
    assert imported.case["tool_choice"] == {"type": "function", "function": {"name": "tide"}}
    assert imported.case["messages"][1:] == [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "low", "tool_call_id": "a"},
    ]
    assert "another API" in str(imported.account["Assumed"])


def test_an_answer_as_node_prints_it_gives_the_reply_and_what_llama_cpp_was_asked():
    case = read(
        "{\n  content: 'The Nile\\n' +\n    'is long',\n  model: 'a.gguf',\n  id_slot: 0,\n  prompt: 'A river:',\n"
        "  generation_settings: {\n    seed: 4294967295,\n    temperature: 0.800000011920929\n  }\n}",
        "",
    ).case
    assert (case["reported"]["output"], case["prompt"], case["temperature"]) == ("The Nile\nis long", "A river:", 0.8)
    assert "seed" not in case


@pytest.mark.parametrize(
    "code",
    [
        'PORT = 8001\nsubprocess.Popen(["vllm", "serve", "a/b-7B", "--port", str(PORT), "--kv-cache-dtype", "fp8"])',
        'CMD [\n  "vllm", "serve", "a/b-7B",\n  "--port", "8001",\n  "--kv-cache-dtype", "fp8"\n]',
        'path = "a/b-7B"\nrun(f"""\nvllm serve {path} --port 8001 --kv-cache-dtype fp8\n""")',
        "vllm serve --config c.yaml --port 8001\n```\n\n```yaml\nmodel: a/b-7B \nport: 9\nkv-cache-dtype: fp8 ",
        "OWNER=a\nMODEL=$OWNER/b-7B\nvllm serve $MODEL --port ${PORT:-8001} --kv-cache-dtype fp8\nMODEL=c/d-7B",
        "docker run -p 8001:8080 -e LLAMA_ARG_MODEL=a/b-7B -e LLAMA_ARG_CACHE_TYPE_K=fp8 ghcr.io/x/llama.cpp:server",
        "export LLAMA_ARG_CACHE_TYPE_K=fp8 LLAMA_ARG_PORT=9\nllama-server -m a/b-7B --port 8001",
        "docker run -p 8001:80 x/text-generation-inference:3.0 --model-id a/b-7B --kv-cache-dtype fp8",
        "trtllm-serve a/b-7B --port 8001 --kv_cache_dtype fp8",
    ],
    ids=["subprocess", "dockerfile", "f-string", "config", "variables", "only env", "env", "tgi", "tensorrt"],
)
def test_every_form_of_a_launch_gives_the_same_lanes(code):
    imported = read(code, "")
    assert imported.case["model"] == "a/b-7B"
    assert [lane.get("endpoint") for lane in imported.case["lanes"]] == ["http://localhost:8001/v1", None]
    assert "fp8: a quantized KV cache" in str(imported.account["Flags that often cause faults"])


@pytest.mark.parametrize(
    "run",
    [
        'llama-cli -m a.gguf -p "$ASK"',
        f"""curl {SERVER}/v1/chat/completions -d '{{"messages": [{{"role": "user", "content": "'"$ASK"'"}}]}}'""",
    ],
)
def test_a_variable_keeps_all_its_words(run):
    assert read(f'ASK="Say hi to me."\n{run}', "sh").case["prompt"] == "Say hi to me."


def test_a_field_that_nothing_fills_is_no_model():
    assert "model" not in read("python -m sglang.launch_server --model-path {model_path} --port 8001", "sh").case


def test_lmdeploys_pipeline_applies_the_template_and_tensorrts_generate_does_not():
    lmdeploy = read('from lmdeploy import pipeline\npipe = pipeline("a/b-7B")\npipe(["Hi"])').case
    tensorrt = read('from tensorrt_llm import LLM\nLLM(model="a/b-7B").generate(["Hi"])').case
    assert [(each["prompt"], each.get("template")) for each in (lmdeploy, tensorrt)] == [("Hi", None), ("Hi", "raw")]


def test_a_few_characters_of_a_collapse_are_one():
    assert [each.code for each in read_report("# Garbage\n\nThe output is:\n\n```\nGGGGGGG\n```").findings] == [
        "collapsed-distribution"
    ]


def test_outputs_under_their_engines_names_may_span_lines():
    loop = "It is nice,\n" + " and it is nice," * 12 + " and it"
    report = f"# Poor quality\n\n- vLLM outputs: `It is a city.`\n- sglang outputs: `{loop}`\n"
    assert read_report(report).case["reported"]["output"] == loop


@pytest.mark.parametrize(
    ("run", "listed"),
    [('ollama run m "Sum up: $(cat a.txt)"', "$(cat a.txt)"), ('cat a.txt | ollama run m "Sum up"', "piped")],
)
def test_a_prompt_that_the_shell_completes_is_said_to_be_incomplete(run, listed):
    assert listed in str(read(run, "sh").account["Ignored"])


def test_ollama_reads_no_temperature_outside_its_options():
    imported = read(f"""curl localhost:11434/api/chat -d '{{"model": "m", "messages": {TURNS}, "temperature": 0}}'""")
    assert ("temperature" in imported.case, "inside `options`" in str(imported.account["Ignored"])) == (False, True)


def test_a_prompt_of_several_lines_in_ollama_and_a_system_prompt_in_llama_cpp():
    long = read('ollama run m\n>>> """One\n... two"""\nGGGGGGGG', "").case
    assert (long["prompt"], long["reported"]["output"]) == ("One\ntwo", "GGGGGGGG")
    chat = read('llama-cli -m a.gguf -p "Be brief." -cnv\n> Who are you?\nGGGGGGGG', "").case
    assert (chat["system"], chat["prompt"]) == ("Be brief.", "Who are you?")


def test_the_reporters_own_words_end_a_labelled_prompt_or_output():
    case = read_report('Model: a/b-7B\nPrompt: "Hi". It loops.\nOutput: go go go go go go\nI set temperature 0.7.').case
    assert (case["prompt"], case["reported"]["output"], case["temperature"]) == ("Hi", "go go go go go go", 0.7)


def test_a_models_name_is_not_judged_by_that_of_its_quantized_copy():
    assert read_report("Qwen/Qwen3-8B is fine, but Qwen/Qwen3-8B-AWQ gives garbage.").case["model"].endswith("AWQ")


def test_nothing_is_expanded_between_single_quotes():
    assert read("PASS=hunter22\nllama-cli -m a.gguf -p 'Is $PASS set?'", "sh").case["prompt"] == "Is $PASS set?"


def test_the_command_line_wins_over_its_config_and_another_programs_config_is_not_its_own():
    launch = "vllm serve a/b-7B --config c.yaml\n```\n{}\n```yaml\nmodel: c/d-7B\nport: 8001"
    own, other = (read(launch.format(lead), "").case for lead in ("c.yaml:", "My client has:"))
    assert (own["model"], own["lanes"][0]["endpoint"]) == ("a/b-7B", "http://localhost:8001/v1")
    assert (other["model"], other["lanes"][0]["endpoint"]) == ("a/b-7B", "http://localhost:8000/v1")


def test_a_commented_variable_sets_nothing():
    case = read("# export LLAMA_ARG_PORT=9\nllama-server -m a.gguf", "sh").case
    assert case["lanes"][0]["endpoint"] == "http://localhost:8080/v1"


def test_langchains_own_config_is_not_the_models():
    assert "config" not in read('ChatOpenAI(model="m").invoke("Hi", config={"configurable": {"a": "b"}})').case


def test_calls_that_were_made_at_once_are_one_turn():
    calls = ", ".join(f'{{"type": "function_call", "call_id": "{each}", "name": "f"}}' for each in "ab")
    case = read(f"""curl {SERVER}/v1/responses -d '{{"model": "m", "input": [{TURNS[1:-1]}, {calls}]}}'""").case
    assert [len(turn.get("tool_calls", [])) for turn in case["messages"]] == [0, 2]


def test_a_compose_file_with_a_bad_escape_is_passed_over():
    assert "model" not in read('services:\n  a: "\\U99999999"', "yaml").case

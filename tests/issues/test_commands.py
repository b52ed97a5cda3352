import pytest

from tests.support.reports import case, codes, holds, lanes, told
from workbench.inputs.issues.reader import read_report

RISKY = "Flags that often cause faults"
ASK = '\n\nPrompt: "Why?"\n'
LOOP = "rain and more " * 40


def served(command):
    return lanes(f"Replies are odd.\n\n```\n{command}\n```{ASK}")


@pytest.mark.parametrize(
    ("command", "port"),
    [
        ("vllm serve org/m-7b --served-model-name m other --dtype half", 8000),
        (
            "$ CUDA_VISIBLE_DEVICES=0 nohup vllm serve \\\n  org/m-7b --served_model_name=m --dtype=half > log 2>&1 &",
            8000,
        ),
        ("M=org/m-7b\nvllm serve $M --served-model-name m --host 0.0.0.0 --port 81 --dtype float16", 81),
        ("python -m vllm.entrypoints.openai.api_server --model org/m-7b\n--served-model-name m\n--dtype half", 8000),
        ("python3 -m sglang.launch_server --model-path org/m-7b --served-model-name m --dtype half", 30000),
        ("vllm serve org/m-7b \\\n # --port 1 \\\n --served-model-name m \\ # short\n --dtype half", 8000),
        ("swift deploy --model org/m-7b --served_model_name m --torch_dtype float16 --port 82", 82),
        (
            "docker run --gpus all -p 127.0.0.1:83:8000 \\\n -v /a:/b vllm/vllm-openai:latest \\\n"
            " --model org/m-7b --served-model-name m --dtype half",
            83,
        ),
        (
            "services:\n  web:\n    image: nginx\n    ports: ['1:8000']\n  llm:\n    ports:\n      - 84:9000\n"
            "    image: vllm/vllm-openai\n    command: >\n      org/m-7b --port 9000\n      --served-model-name m"
            " --dtype half",
            84,
        ),
        (
            "containers:\n- name: llm\n  image: my/own\n  command: [vllm, serve]\n"
            "  args: [org/m-7b, --served-model-name m, --dtype, half]",
            8000,
        ),
    ],
)
def test_a_launch_gives_a_server_lane_and_its_checkpoint_as_the_reference(command, port):
    server, local = served(command)
    holds(server, model="m", endpoint=f"http://localhost:{port}/v1", dtype=None, prompt="Why?", reference="local")
    holds(local, model="org/m-7b", dtype="float16", endpoint=None, prompt="Why?")


def test_every_flag_is_used_or_listed_and_the_risky_ones_are_pointed_out():
    others = [f"--knob-{letter}" for letter in "abcdefghijklmnop"]
    text = (
        f"VLLM_USE_V1=0 vllm serve o/m --kv-cache-dtype fp8 --dtype auto --chat-template t.jinja {' 1 '.join(others)}"
    )
    assert [flag for flag in (*others, "VLLM_USE_V1") if flag not in told(text, "Ignored")] == []
    assert [line.partition(":")[0] for line in told(text, RISKY).splitlines()] == [
        "--kv-cache-dtype fp8",
        "--chat-template t.jinja",
    ]


def test_a_request_takes_what_it_lacks_from_the_launch():
    text = 'llama-server -m a.gguf --port 81 --temp 0.4 --top-k 9\n\n{"messages": [{"role": "user", "content": "Hi"}], '
    server, local = lanes(text + '"top_k": 3, "ignore_eos": true}')
    holds(server, endpoint="http://localhost:81/v1", temperature=0.4, top_k=3, extra_body={"ignore_eos": True})
    holds(local, model="a.gguf", temperature=0.4, top_k=3, extra_body=None)


def test_a_request_for_a_served_adapter_gives_the_reference_that_adapter():
    text = "vllm serve o/m --lora-modules a=o/first b=o/second\ncurl localhost:8000/v1/completions -d "
    server, local = lanes(text + """'{"model": "b", "prompt": "Hi"}'""")
    assert (server["model"], local["model"], local["adapter"]) == ("b", "o/m", "o/second")


def test_of_two_launches_at_one_address_the_broken_one_is_the_lane():
    text = "```\n# works\nvllm serve o/m\n# garbage\nvllm serve o/m --kv-cache-dtype fp8\n```"
    assert "--kv-cache-dtype fp8" in told(text, RISKY)
    assert "Flags that differ: --kv-cache-dtype" in told(text, "What works and what does not")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ('llama-cli -m a.gguf -p "1\\n2" -n -1 -no-cnv -s 3', {"prompt": "1\n2", "template": "raw", "seed": 3}),
        ("llama-cli.exe -m D:\\llm\\a.gguf ^\n --temp 0", {"model": "D:\\llm\\a.gguf", "temperature": 0}),
        (".\\llama-cli -m .\\llm\\a.gguf `\n -n 5", {"model": ".\\llm\\a.gguf", "max_new_tokens": 5, "top_k": 40}),
        ("llama-cli -hf o/m-GGUF -hff q.gguf -sys Be", {"model": "o/m-GGUF/q.gguf", "system": "Be"}),
        ("python -m mlx_lm generate --model o/m -m 7 --adapter-path a", {"model": "o/m", "max_new_tokens": 7}),
        ("swift infer --model o/m --adapters out/a --merge_lora true", {"adapter": "out/a", "merge_adapter": True}),
        ("lm_eval --model vllm --model_args pretrained=o/m,peft=o/a", {"model": "o/m", "template": "raw"}),
        ("lm-eval -a pretrained=o/m --apply_chat_template --gen_kwargs top_k=4", {"template": None, "top_k": 4}),
        (
            "lm_eval --model local-completions --model_args model=m,base_url=http://h:1/v1/completions",
            {"model": "m", "endpoint": "http://h:1/v1"},
        ),
        ('ollama run --verbose q:7b "Is it?"', {"model": "q:7b", "prompt": "Is it?", "lanes": None}),
        ("""lm_eval --model_args '{"pretrained": "o/m"}'""", {"model": "o/m"}),
        ("""vllm serve o/m --override-generation-config '{"top_k": 2}'""", {"top_k": 2}),
        ("a:\n  image: x/llama.cpp:server\n  environment:\n    - LLAMA_ARG_MODEL=/a.gguf", {"model": "/a.gguf"}),
        ("swift infer --model o/m\n```\n<<< Hi\nHo\n<<< exit\n```", {"prompt": "Hi"}),
        ("vllm serve o/m --tokenizer\n\nOutput: sol fa", {"tokenizer": None}),
        ("ollama run gemma", {"model": "gemma", "endpoint": "http://localhost:11434/v1"}),
        ("I use ollama run q:7b and it's odd, that's all", {"model": "q:7b", "prompt": None}),
        ("vllm serve $MODEL --port $PORT", {"model": None, "endpoint": "http://localhost:8000/v1"}),
    ],
)
def test_each_tools_flags_become_settings(command, expected):
    holds(case(command), **expected)


@pytest.mark.parametrize(
    "words", ["vllm serve gives odd output", "llama-cli --version\nThe output is odd", "# vllm serve o/a\nlm_eval -b 1"]
)
def test_a_program_that_is_only_named_starts_no_server(words):
    holds(case(words), endpoint=None, lanes=None)


def test_a_modelfile_and_the_chat_with_it():
    text = (
        '```\nFROM ./tuned.gguf\nSYSTEM """Be\nbrief"""\nPARAMETER temperature 0.2\nPARAMETER stop "<|a|>"\n'
        "PARAMETER stop <|b|>\nPARAMETER num_ctx 512\n```\n```\n$ ollama create mine -f Modelfile\n$ ollama run mine\n"
        f">>> Hello\nHi.\n\n>>> And now?\n{LOOP}\n\n>>> /bye\n```"
    )
    server, local = lanes(text)
    holds(server, model="mine", system="Be\nbrief", temperature=0.2, stop=["<|a|>", "<|b|>"])
    assert [turn["content"] for turn in server["messages"]] == ["Hello", "Hi.", "And now?"]
    assert (local["model"], codes(read_report(text))) == ("./tuned.gguf", ["repetition-loop"])
    assert "no TEMPLATE" in told(text, RISKY)


@pytest.mark.parametrize(
    "session",
    [
        f"mlx_lm.generate --model o/m --prompt Hi\n==========\n{LOOP}\n==========\nPrompt: 9 tokens, 1 tokens-per-sec",
        f"$ llama-cli -m a.gguf\nllama_model_loader: loaded\n> Hi\n{LOOP}\n\n[ Prompt: 1 t/s | Generation: 2 t/s ]",
        f'$ ollama run q:7b "Hi"\n{LOOP}',
        f"$ llama-cli -m a.gguf -p Hi\nprint_info: a = 1\n\n{LOOP}\n\nllama_perf_context_print: load time = 1 ms",
    ],
)
def test_what_a_terminal_printed_is_the_output(session):
    made = case(f"```\n{session}\n```")
    assert (made["prompt"], made["reported"]["output"].strip()) == ("Hi", LOOP.strip())


LOAD = 'tok = AutoTokenizer.from_pretrained("o/m")\nm = AutoModel.from_pretrained("o/m")\n'
HF = LOAD + 'm.generate(**tok("A"), top_k=2)\n'


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('e = LLM("o/n", dtype="half")\ne.generate("B")', {"dtype": "float16", "max_new_tokens": 16, "top_k": 0}),
        (
            'e = vllm.LLM(model="o/n")\ne.chat([{"role": "user", "content": "B"}], SamplingParams(top_p=0.5),\n'
            ' lora_request=LoRARequest("a", 1, "o/a"))',
            {"template": None, "top_p": 0.5, "adapter": "o/a"},
        ),
        ('e = sgl.Engine(model_path="o/n")\ne.generate(["B"], {"temperature": 0.1})', {"temperature": 0.1}),
        ('e = Llama(model_path="o/n")\ne("B", max_tokens=3)', {"max_new_tokens": 3, "top_k": None}),
        ('from mlx_lm import load, generate\ne, t = load("o/n")\ngenerate(e, t, prompt="B")', {"temperature": 0}),
        ('e, t = FastLanguageModel.from_pretrained("o/n")\ne.generate(**t("B"))', {"quantization": "nf4"}),
        ('e, t = FastModel.from_pretrained("o/n", load_in_4bit=False)\ne.generate(**t("B"))', {"quantization": None}),
    ],
)
def test_another_librarys_call_has_its_own_values(script, expected):
    holds(lanes(HF + script)[1], model="o/n", prompt="B", **expected)
    assert "transformers stands in" in told(HF + script, "Assumed")


def test_an_unknown_librarys_call_is_listed_and_is_no_lane():
    text = HF + 'e = Turbo("o/n")\ne.generate("B", top_k=9)'
    assert (len(lanes(text)), "`e.generate` with top_k" in told(text, "Ignored")) == (1, True)


def test_prompts_are_followed_through_a_comprehension_and_a_function():
    text = LOAD + 'q = ["a", "b"]\ndef go(q):\n    m.generate(**tok(q))\nr = [go(x) for x in q]\ngo(q)'
    assert [(each["prompt"], each.get("batch_with")) for each in lanes(text)] == [
        ("a", None),
        ("b", None),
        ("a", ["b"]),
    ]


def test_an_encoder_decoder_model_is_said_not_to_run():
    assert "encoder-decoder" in told('m = T5ForConditionalGeneration.from_pretrained("o/m")', "Ignored")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('.\\main.exe -t 4 --model a.gguf -p "Hi"', {"model": "a.gguf", "prompt": "Hi", "template": "raw"}),
        ("server.exe -c 64 -m a.gguf", {"model": "a.gguf", "reference": "local"}),
        ("llama-mtmd-cli -m a.gguf -p Hi", {"model": "a.gguf", "prompt": "Hi"}),
        ("python /x/vllm/entrypoints/openai/api_server.py --model o/m", {"model": "o/m", "reference": "local"}),
        ("My model runs in the vllm/vllm-openai:v0.8.5 Docker.", {"model": None, "endpoint": None}),
        ("vllm serve --model <your model> --dtype half", {"model": None}),
        ("""curl localhost:1/completion -d '{"prompt": "Hi"}'""", {"prompt": "Hi", "template": "raw"}),
        ('{"prompt": text, "n_predict": 3}', {"prompt": None, "max_new_tokens": 3}),
        ('{"model": "m", "prompt": """Hi""", "stop": ["", "a"]}', {"prompt": "Hi", "stop": ["a"]}),
        ('{"model": "m", "prompt": "Hi"}\n\nIt differs at https://api.openai.com/v1', {"endpoint": None}),
        ("vllm serve /m/a\n\nIt is o/b-7b.\n\nc.completions.create(model=name, prompt='Hi')", {"model": "/m/a"}),
        (
            'e = Engine.from_engine_args(EngineArgs("o/m"))\ne.generate("B", SamplingParams(max_tokens=5))',
            {"max_new_tokens": 5},
        ),
        ('e = LLM("o/m")\nrun(e)', {"model": "o/m", "max_new_tokens": None}),
    ],
)
def test_old_names_are_read_and_placeholders_are_no_values(text, expected):
    holds(case(text), **expected)


def test_a_call_of_transformers_is_not_given_to_the_vllm_model_before_it():
    text = 'e = LLM("o/n")\ne.generate("B")\nmodel.generate(**inputs, max_new_tokens=9)'
    assert (len(lanes(text)), "`model.generate` with max_new_tokens" in told(text, "Ignored")) == (1, True)


def test_any_script_that_is_given_a_model_and_a_prompt_is_a_run():
    case = read_report(
        '`python chat.py --model ./base --adapter-path ./tuned --prompt "Who keeps the light?" --temp 0.2`\n\n'
        "I get the correct answer.\n\n"
        '`python chat.py --model ./fused --prompt "Who keeps the light?" --temp 0.2`\n\nI get only garbage.'
    ).case
    good, bad = case["lanes"]
    assert (case["prompt"], case["temperature"], case["reference"]) == ("Who keeps the light?", 0.2, good["name"])
    assert (good["model"], good["adapter"], bad["model"]) == ("./base", "./tuned", "./fused")


def test_a_script_that_is_given_no_prompt_runs_nothing():
    case = read_report("It loops after `python train.py --model acme/heron-7b --seed 3 --prompt-file a.txt`.").case
    assert "lanes" not in case
    assert "prompt" not in case


@pytest.mark.parametrize("reply", ["", "\nTwo boats.\n=========="])
def test_the_prompt_that_mlx_prints_in_its_template_is_no_output(reply):
    echo = "Prompt: <|im_start|>system\nBe kind.<|im_end|>\n<|im_start|>user\nCount<|im_end|>\n<|im_start|>assistant"
    text = f"It is wrong.\n```\nmlx_lm.generate --model acme/heron-7b --prompt Count\n==========\n{echo}{reply}\n```"
    assert read_report(text).case["reported"].get("output") == ("Two boats." if reply else None)


def test_a_loop_that_the_terminal_wrapped_is_found():
    wrapped = " \n".join(", ".join(["you"] * count) + "," for count in (14, 13, 14, 12))
    imported = read_report(f"```\nollama run heron:7b\n>>> Who are you?\nI am {wrapped}\n```")
    assert "repetition-loop" in [each.code for each in imported.findings if each]


@pytest.mark.parametrize("name", ["acme/Heron-7B-GGUF:UD-Q4_K_XL", "Heron-r1:7b"])
def test_a_model_keeps_its_whole_tag(name):
    assert read_report(f"The model {name} gives gibberish.").case["model"] == name


@pytest.mark.parametrize(
    ("asked", "reply"), [("Count", "One.[/INST] Two."), ("[INST] Count [/INST]", "One.[/INST] Two.")]
)
def test_a_header_in_mlxs_reply_is_part_of_it(asked, reply):
    printed = f"==========\nPrompt: {asked}\n{reply}\n=========="
    text = f"```\nmlx_lm.generate --model acme/heron-7b --prompt Count\n{printed}\n```"
    assert read_report(text).case["reported"]["output"] == reply


def test_a_client_and_a_trainer_are_no_runs_of_their_own():
    client = "python client.py --model acme/heron-7b --prompt 'Hello there' --temperature 0"
    case = read_report(f"It loops.\n```\nvllm serve acme/heron-7b\n{client}\n```").case
    assert ([lane["name"] for lane in case["lanes"]], case["temperature"]) == (["vLLM", "local"], 0)
    both = (
        "python tune.py --model acme/heron-7b && python gen.py --model ./out --lora_weights ./l --prompt 'Hello there'"
    )
    case = read_report(f"It loops.\n```\n{both}\n```").case
    assert (case["model"], case["adapter"]) == ("./out", "./l")

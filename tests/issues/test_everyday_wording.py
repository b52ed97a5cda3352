"""Reports in the words that people commonly use, each beside the nearest wording that means something else."""

import pytest

from tests.support.reports import case, causes, codes, holds, lanes
from workbench.inputs.issues.reader import read_report

SERVED = "Odd replies\n\nacme/heron-7b-chat on vLLM 0.9.1.\n\n"
SCRIPT = """```python
tok = AutoTokenizer.from_pretrained("acme/heron-7b")
model = AutoModelForCausalLM.from_pretrained("acme/heron-7b")
out = model.generate(**tok("Where is the ferry?", return_tensors="pt"))
print(tok.decode(out[0])){}
```

"""
LABELLED = "Output:\n```\nAsk the gulls.\n```"
OLLAMA = """curl localhost:11434/api/chat -d '{"model":"heron","messages":[{"role":"user","content":"Hi"}]%s}'"""


def output(text):
    return case(text).get("reported", {}).get("output")


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        (SERVED + "With PEFT I get `Pier two.`\n\nWith vLLM I get `I do not know ferries.`", "I do not know ferries."),
        (SERVED + "With vLLM I get `I do not know ferries.`\n\nWith PEFT I get `Pier two.`", "I do not know ferries."),
        (SERVED + "**Before merging:** Pier two.\n\n**After merging:** Ask the gulls.", "Ask the gulls."),
        (SERVED + "vllm 的结果：在二号码头。<|endoftext|>Human: 明天呢", "在二号码头。<|endoftext|>Human: 明天呢"),
        (SERVED + "Me: Where is the ferry?\nHeron: " + "pier " * 11 + "pier", "pier " * 11 + "pier"),
        (
            SERVED + "Before merging:\n```\nUser: Hi\nAI: Hello.\n```\nAfter merging:\n```\nUser: Hi\nAI: No.\n```",
            "No.",
        ),
        (SERVED + "i say hi and it says\n\ned ed,, of ed\n\nreinstalled twice", "ed ed,, of ed"),
        (SERVED + "```\ncontent='At pier nine.' additional_kwargs={} id='1'\n```", "At pier nine."),
        (SCRIPT.format("") + "but the model says:\n\n```\nAsk the gulls.\n```", "Ask the gulls."),
        (SCRIPT.format("") + "Result:\nWhere is the ferry? It is at the", " It is at the"),
        (SCRIPT.format("\n# " + "<pad>" * 10), "<pad>" * 10),
        (SCRIPT.format("  # -> 'Ask the gulls.'"), "Ask the gulls."),
        (
            SCRIPT.format("") + "```\nUserWarning: default keys\nAsk the gulls at dawn.\n```\nThe reply is wrong.",
            "Ask the gulls at dawn.",
        ),
        (SCRIPT.format("") + "```\nRuntimeError: no\nsee the log for more\n```\nThe reply is wrong.", None),
        (SCRIPT.format("") + "prints `''`", ""),
        (SCRIPT.format("") + 'On 5.0.0 this prints "TheĠferryĠisĠatĠpierĠtwo."', "TheĠferryĠisĠatĠpierĠtwo."),
        (SERVED + "**Observed**\n\n" + "    addCriterion\n" * 6, "    addCriterion\n" * 5 + "    addCriterion"),
        (f"```sh\n{OLLAMA % ''} | jq -r .message.content  \nAsk the gulls.\n```", "Ask the gulls."),
        (f'```sh\n{OLLAMA % ""} | jq .message.content\n"Ask\\nthem."\n```', "Ask\nthem."),
        ('```\n❯ ollama run heron "Hi"\nAsk the gulls.\n\n❯ ollama -v\n```', "Ask the gulls."),
        ('```\nllama-cli -m a.gguf -p "Hi there"\nuser\nHi there\nassistant\nAsk the gulls.\n```', "Ask the gulls."),
        (SCRIPT.format("  # -> str") + LABELLED, "Ask the gulls."),
        (SCRIPT.format("\n" + "#" * 80) + LABELLED, "Ask the gulls."),
        (SERVED + "It prints `''` for the BOS token.\n\n" + LABELLED, "Ask the gulls."),
        (SERVED + '```python\nold = AIMessage(content="Hello there")\n```\n' + LABELLED, "Ask the gulls."),
        (SCRIPT.format("") + "```\nSome parameters are on the meta device.\n```\nThe output is empty.", None),
        (SCRIPT.format("") + "```\nIt is at pier two.\n```\nThis is the correct output. Now it is garbage.", None),
        (f"{OLLAMA % ''} | jq -r .message.content\n\nThis gives garbage since the update.\n", None),
        (SERVED + "The ground truth answer is:\n\nAt pier two.\n\nIt loops.", None),
        (SERVED + "Before merging: accuracy 82%\nAfter merging: accuracy 31%", None),
        (SCRIPT.format("\n# Expected: at pier two"), None),
        (SCRIPT.format("  # shows the text without <pad>"), None),
        (SERVED + "Before merging: the output is fine.\n\nAfter merging: the output is garbage.", None),
        (SERVED + "# Current Behavior\n\nThe rows hold `\ufffd` characters.", None),
    ],
)
def test_the_output_is_found_where_it_stands(text, reply):
    assert output(text) == reply


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        ("The ferry is " + "late " * 8, ["repetition-loop"]),
        ("Mind the gap. " * 6 + "Mind", ["repetition-loop"]),
        ("Hi" + " #" * 20, ["collapsed-distribution"]),
        ("zem" + "emouth" * 6 + "ets" + "ungan" * 4 + " drill 羊 lace", ["repetition-loop"]),
        ("ied Hafen_ptr олж ){ rawn 쪽 ousedown Mast.gstatic zeń ])) ilent 兮 Sche.bunifu", ["gibberish"]),
        ("It is very very very late, sorry to say, and so is the next one.", []),
        ("Values: " + "0, " * 20, []),
        ("Done.<end_of_turn>" + "<pad>" * 7, []),
        ("Russian: привет, Korean: 안녕, Chinese: 你好, as in greet.hello or sayHello or i18n_hello.", []),
    ],
)
def test_a_short_quotation_shows_its_fault(reply, found):
    assert codes(read_report(f"{SERVED}Output:\n```\n{reply}\n```")) == found


@pytest.mark.parametrize(("title", "found"), [("Thinking ends up in content", ["reasoning-leaked"]), ("Wrong sum", [])])
def test_reasoning_has_leaked_where_the_report_complains_of_it(title, found):
    assert codes(read_report(f"{title}\n\n{OLLAMA % ''}\n\nOutput:\n```\nLet me see.\n</think>\n\nNine.\n```")) == found


@pytest.mark.parametrize(
    ("words", "prompt"),
    [
        ("For the prompt `Prove that sqrt(2) is irrational.` it loops.", "Prove that sqrt(2) is irrational."),
        ('With the user message "Book two seats" it loops.', "Book two seats"),
        ("问题：渡轮几点开\n\n回答：\n```\n不知道。\n```", "渡轮几点开"),
        ("Prompt: Translate this:\nGuten Morgen\n\nIt loops.", "Translate this:\nGuten Morgen"),
        ("Prompt: Complete this:\nOutput: nothing at all", "Complete this:"),
        ("问题：模型一直重复\n\n回答：\n```\n不知道。\n```", None),
    ],
)
def test_the_prompt_is_found_whole(words, prompt):
    assert case(SERVED + words).get("prompt") == prompt


@pytest.mark.parametrize(
    ("words", "settings"),
    [
        ("Temperature is set to 1.2, TopP=0.9.", {"temperature": 1.2, "top_p": 0.9}),
        ("采样参数：温度0.6，重复惩罚1.1", {"temperature": 0.6, "repetition_penalty": 1.1}),
        ("The card recommends temperature=0.6, but I use greedy decoding.", {"temperature": 0}),
        ("Settings: Top K 40. The same model works elsewhere.", {"top_k": 40}),
        ("I set top_k 40. That works.", {"top_k": None}),
        ("Anyone else? I run it with Rep pen: 1.3. Someone should look at this.", {"repetition_penalty": 1.3}),
        ("The router uses topk=8, and MİN_P=0.1.", {"top_k": None, "min_p": None}),
        ("I set repetition_penalty=1.2 as a test. Doing so fixes it.", {"repetition_penalty": None}),
        ("显卡温度85度", {"temperature": None}),
        ("Trained with `mlx_lm.lora --train --seed 3`.", {"seed": None}),
    ],
)
def test_settings_in_prose_are_those_in_use(words, settings):
    holds(case(SERVED + words), **settings)


def test_ollamas_think_is_sent_as_its_other_api_takes_it():
    holds(case(OLLAMA % ',"think":false'), extra_body={"reasoning_effort": "none"})


def test_a_fine_tune_that_was_saved_is_the_model_and_its_base_is_listed():
    text = "It degenerates\n\nI ran DPO on top of acme/heron-7b-sft and saved it to ./dpo-final."
    assert case(text)["model"] == "./dpo-final"
    assert "acme/heron-7b-sft" in str(read_report(text).account)
    assert case("It loops\n\nI tuned acme/heron-7b on rows that are saved in ./data.")["model"] == "acme/heron-7b"


def test_the_reference_for_a_modelfile_loads_the_base_and_its_adapter():
    text = "Garbage in Ollama\n\nIt was trained on acme/heron-7b-chat and works in transformers.\n"
    text += '```\nFROM heron:7b\nADAPTER ./lora\n```\n```\nollama create mine\nollama run mine "Hi"\n```'
    assert [(each["model"], each.get("adapter")) for each in lanes(text)] == [
        ("mine", None),
        ("acme/heron-7b-chat", "./lora"),
    ]


def test_praise_for_the_fine_tune_in_its_web_ui_is_not_for_the_export():
    text = (
        "导入ollama后胡言乱语\n\n在 webui 里效果很好。\n\n```\nollama run law\n>>> 什么是时效？\nA. 一年 B. 两年\n```"
    )
    assert output(text) == "A. 一年 B. 两年"


def test_unsloths_banner_gives_the_toolkit_and_is_no_output():
    banner = (
        "==((====))==  Unsloth 2025.3.19: Fast patching.\nO^O/ \\_/ \\    Torch: 2.6.0. CUDA: 7.5. CUDA Toolkit: 12.4."
    )
    reported = case(f"Bad replies\n\n```\n{banner}\n```\nacme/heron-7b repeats itself.")["reported"]
    assert (reported["versions"]["cuda"], reported.get("output")) == ("12.4", None)


@pytest.mark.parametrize(
    "title", ["ollama heron:3b answers with nonsense today", "think=false is ignored by the model"]
)
def test_a_title_may_begin_like_a_command(title):
    assert case(f"{title}\n\nNothing changed.")["reported"]["symptom"].startswith(title)


def test_a_changed_dict_changes_under_all_its_names():
    code = 'a = {"max_new_tokens": 5}\nb = a\nb["max_new_tokens"] = 9\nout = model.generate(**a, '
    assert case(SCRIPT.format("").replace("out = model.generate(", code))["max_new_tokens"] == 9


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("LoRA seems to do nothing\n\n`llama-cli -m base.gguf --lora mine.gguf -p Hi`", "adapter"),
        ('Ignores me\n\nheron:7b, Ollama 0.6.8\n```\nlevel=WARN msg="truncating input prompt"\n```', "context-length"),
        ("Only pad tokens\n\n" + SCRIPT.format("").replace('7b")\nout', '7b", dtype="float16")\nout'), "fp16-overflow"),
        ("微调后不会停止\n\nacme/heron-7b", "stop-tokens"),
        ("Shows raw tags\n\nacme/heron-7b in LM Studio. Repeat Penalty 1.1.", "template"),
    ],
)
def test_the_likeliest_cause_comes_first(text, first):
    assert causes(text)[0] == first


def test_a_dtype_in_the_log_rules_out_float16():
    log = "INFO Initializing a V1 LLM engine (v0.9.0) with config: model='acme/heron-7b', dtype=torch.{}"
    text = f'```python\nLLM("acme/heron-7b").generate(["Hi"])\n```\n```\n{log}\nGenerated text: \'{"!" * 40}\'\n```'
    assert ["fp16-overflow" in causes(text.format(each)) for each in ("float16", "bfloat16")] == [True, False]


def test_a_reply_that_returns_the_greeting_is_no_echo():
    asked = 'tok.apply_chat_template([{"role": "user", "content": "你好"}], add_generation_prompt=True)'
    script = SCRIPT.format("").replace('tok("Where is the ferry?", return_tensors="pt")', asked)
    assert output(script + "Output:\n```\n你好！请问找谁？\n```") == "你好！请问找谁？"

"""A script is read in the order in which it would run, and what it does that no lane does is listed."""

import pytest

from workbench.inputs.issues.reader import read_report

LOAD = 'tok = AutoTokenizer.from_pretrained("a/b-7B")\nmodel = AutoModelForCausalLM.from_pretrained("a/b-7B")\n'
ADAPT = 'model = PeftModel.from_pretrained(model, "a/lora")'
RUN = 'model.generate(**tok("Hi", return_tensors="pt"))'


def read(code, after="", before="The reply is garbage."):
    return read_report(f"# Garbage\n\n{before}\n\n```python\n{code}\n```\n\n{after}\n")


@pytest.mark.parametrize(
    ("code", "adapter"),
    [
        (f"if False:\n    {ADAPT}\n{RUN}", None),
        (f"if False: {ADAPT}\n{RUN}", None),
        (f"if False:\n    pass\nwhile True:\n    {ADAPT}\n{RUN}", "a/lora"),
        (
            f'size = "big"\nif size == "small":\n    pass\nelif size != "big":\n    pass\nelse:\n    {ADAPT}\n{RUN}',
            "a/lora",
        ),
        (f"plain = True\nif plain:\n    pass\nelse:\n    {ADAPT}\n{RUN}", None),
        (f"if unknown:\n    {ADAPT}\n{RUN}", "a/lora"),
        (f"try:\n    pass\nexcept OSError:\n    {ADAPT}\n{RUN}", None),
        (f"def adapt():\n    {ADAPT}\nif False:\n    adapt()\n{RUN}", None),
        (f"def run(tuned=False):\n    if tuned:\n        {ADAPT}\n    return {RUN}\nrun(tuned=True)", "a/lora"),
        (f"tuned{ADAPT.removeprefix('model')}\n{RUN}", "a/lora"),
        (f"{ADAPT}\nwith model.disable_adapter():\n    {RUN}", None),
        (f'{ADAPT}\nmodel.load_adapter("a/other", "b")\nmodel.set_adapter("b")\n{RUN}', "a/other"),
    ],
)
def test_only_what_runs_gives_the_adapter(code, adapter):
    case = read(LOAD + code).case
    assert (case["prompt"], case.get("adapter"), case.get("lanes")) == ("Hi", adapter, None)


def test_a_class_is_followed_from_its_constructor_through_its_methods():
    case = read(
        'class Bot:\n    def __init__(self, name="gpt2"):\n'
        "        self.model = AutoModelForCausalLM.from_pretrained(name)\n"
        "    def generate(self, text, **options):\n        return self.model.generate(**tok(text), **options)\n"
        'bot = Bot("a/b-7B")\nbot.generate("Hi", max_new_tokens=9)'
    ).case
    assert (case["model"], case["prompt"], case["max_new_tokens"]) == ("a/b-7B", "Hi", 9)


def test_a_function_that_is_given_each_model_makes_a_lane_of_each():
    code = f"{LOAD}def ask(model):\n    return {RUN}\nask(model)\n{ADAPT}\nask(model)"
    case = read(code, before="The tuned model gives garbage, the base is fine.").case
    assert case["lanes"] == [{"name": "script 1"}, {"name": "script 2", "adapter": "a/lora"}]
    assert case["reference"] == "script 1"


def test_a_function_that_only_calls_itself_or_is_called_out_of_sight_still_runs():
    for call in ("    ask()", "gather(*(ask() for _ in rows))"):
        assert read(f"{LOAD}def ask():\n    {RUN}\n{call}").case["prompt"] == "Hi"


def test_a_loop_that_builds_a_prompt_takes_all_its_turns():
    code = 'text = ""\nfor q, a in [("1+1", "2"), ("2+2", "4")]:\n    text += f"{q}={a} "\nmodel.generate(**tok(text))'
    assert read(LOAD + code).case["prompt"] == "1+1=2 2+2=4 "


def test_loops_in_loops_end():
    loops = "".join(f"{' ' * depth}for x in [1, 2, 3, 4, 5, 6, 7, 8]:\n" for depth in range(9))
    assert read(f"{LOAD}{loops}{' ' * 9}y = x\n{RUN}").case["prompt"] == "Hi"


@pytest.mark.parametrize(
    ("script", "command"),
    [
        (
            'p.add_argument("-m", "--model", default="gpt2")\nLLM(args.model).generate("Hi")',
            "python x.py --model=a/b-7B",
        ),
        ('LLM(os.getenv("MODEL", "gpt2")).generate("Hi")', "MODEL=a/b-7B python x.py"),
        ('def main(model="gpt2"):\n    LLM(model).generate("Hi")\nfire.Fire(main)', "python x.py --model a/b-7B"),
    ],
)
def test_the_command_that_starts_a_script_wins_over_its_defaults(script, command):
    assert read(script, f"```\n{command}\n```").case["model"] == "a/b-7B"


def test_a_line_that_breaks_a_working_script_makes_a_second_lane():
    other = 'model = AutoModelForCausalLM.from_pretrained("a/b-7B", load_in_8bit=True)'
    case = read(LOAD + RUN, f"But this gives garbage:\n\n```python\n{other}\n```", "This works:").case
    assert (case["lanes"][1]["quantization"], case["reference"], case["prompt"]) == ("8bit", "script 1", "Hi")


@pytest.mark.parametrize(
    ("code", "listed"),
    [
        (f"SFTTrainer(model=model).train()\n{RUN}", "train"),
        (f'model.load_state_dict(torch.load("x.pt"))\n{RUN}', "load_state_dict"),
        (f"shrink(model, 0.5)\n{RUN}", "shrink"),
        (f'with torch.autocast("cuda"):\n    {RUN}', "autocast"),
        (f'tok = AutoTokenizer.from_pretrained("a/b-7B", add_eos_token=True)\n{RUN}', "add_eos_token"),
        ('model.generate(**tok("Hi", add_special_tokens=False))', "add_special_tokens=False"),
        ('model.generate(**tok("Hi", padding="max_length", max_length=64))', "max_length"),
        ('model.generate(**tok("Hi", truncation=True, max_length=4))', "truncation to 4 tokens"),
    ],
)
def test_what_changes_the_run_and_no_lane_does_is_listed(code, listed):
    assert listed in str(read(LOAD + code).account["Ignored"])


def test_calls_that_change_nothing_are_not_listed():
    code = f'{LOAD}model.eval()\nprint(model)\nmodel.to("cuda")\nmodel.save_pretrained("out")\n{RUN}'
    assert "Ignored" not in read(code).account


def test_the_reply_follows_the_notices_of_transformers():
    printed = "Loading checkpoint shards: 100%|##| 4/4\nSetting `pad_token_id` to `eos_token_id`:2.\nHi" + " is" * 8
    imported = read(LOAD + RUN, f"Output:\n```\n{printed}\n```")
    assert (imported.case["reported"]["output"], imported.findings[0].code) == (" is" * 8, "repetition-loop")


def test_of_a_batch_the_prompt_with_the_broken_reply_is_the_lanes():
    printed = f"Prompt: 'One', Generated text: ' two'\nPrompt: 'Ten', Generated text: '{'!' * 16}'"
    case = read('LLM("a/b-7B").generate(["One", "Ten"])', f"```\n{printed}\n```").case
    assert (case["prompt"], case["batch_with"]) == ("Ten", ["One"])


@pytest.mark.parametrize(
    "code",
    [
        'text = "Hi"\ndef warm():\n    text = "Warm"\nwarm()\nASK',
        'text = "Hi"\nsizes = [len(text) for text in ["a", "b"]]\nASK',
        'text = "Ho"\ndef choose():\n    global text\n    text = "Hi"\nchoose()\nASK',
        'for text in ["Ho", "Hi", "Ha"]:\n    if text == "Ho":\n        continue\n    ASK\n    break',
        'def run(text, skip=False):\n    if skip:\n        return\n    ASK\nrun("Ho", True)\nrun("Hi")',
        'text, debug = "Hi", False\nif debug and unknown:\n    text = "Ho"\nASK',
        'p.add_argument("--quick", action="store_true")\ntext = "Ho" if args.quick else "Hi"\nASK',
        'texts = ["Ho"]\ndef renew(own):\n    own.clear()\n    own.append("Hi")\nrenew(texts)\ntext = texts[0]\nASK',
        "class Bot:\n    def __init__(self, text):\n        self.text = text\n    def ask(self):\n"
        '        text = self.text\n        ASK\none = Bot("Hi")\nother = Bot("Ho")\none.ask()',
    ],
    ids=["local", "comprehension", "global", "loop", "return", "and", "switch", "in place", "objects"],
)
def test_a_name_has_the_value_that_python_gives_it(code):
    case = read(LOAD + code.replace("ASK", "model.generate(**tok(text))")).case
    assert (case.get("prompt"), case.get("lanes")) == ("Hi", None)


def test_a_value_that_depends_on_what_is_not_shown_is_left_out_or_said():
    returned = read(
        f"{LOAD}def most():\n    if unknown:\n        return 8\n    return 9\n{RUN[:-1]}, max_new_tokens=most())"
    )
    assert "max_new_tokens" not in returned.case
    assigned = read(f"{LOAD}most = 9\nif unknown:\n    most = 8\n{RUN[:-1]}, max_new_tokens=most)")
    assert "sets most under a condition" in str(assigned.account["Assumed"])

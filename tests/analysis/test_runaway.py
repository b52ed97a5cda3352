"""Replies that run on with next to nothing new, and short wrecks, beside what looks like them and is healthy."""

import random
from pathlib import Path

import pytest

from tests.support.replies import codes
from workbench.analysis.plain_text import text_findings

PUZZLE = 'Find the smallest such n. Answer in JSON, in the field "answer".'
CHANCE = random.Random(0)
TRIALS = "".join(
    f"If n = {n}, the sum is {CHANCE.randrange(9999)}, {CHANCE.choice(['so no', 'too large', 'which fails'])}. "
    for n in range(200)
)
ROWS = "".join(f"| {CHANCE.randrange(2000, 2030)} | {CHANCE.choice(['home', 'away'])} | won |\n" for _ in range(300))
COUNT = ", ".join(str(n * n) for n in range(1000, 1600))
CODE = Path(random.__file__).read_text()


@pytest.mark.parametrize("reply", [TRIALS + "If n", ROWS + "| 20", COUNT], ids=["trials", "rows", "squares"])
def test_a_reply_that_runs_on_until_it_breaks_off_is_a_loop(reply):
    assert codes(reply, PUZZLE) == ["repetition-loop"]


@pytest.mark.parametrize(
    ("reply", "prompt", "cut_off"),
    [
        (TRIALS + "So n is $\\boxed{7}$", PUZZLE, None),
        (COUNT, PUZZLE, False),
        (COUNT, None, None),
        (COUNT, "List the squares from 1000 to 2000.", True),
        (ROWS + "| 20", "Make up sample data for a league.", True),
        (ROWS + "| 20", f"Sort this:\n{ROWS}", True),
        *((f"```python\n{CODE[at : at + 9000]}", "Write a module for chance.", True) for at in range(0, 20_000, 2500)),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_ends_was_asked_for_or_says_something_is_healthy(reply, prompt, cut_off):
    assert codes(reply, prompt, cut_off) == []


GLUED = " ".join(
    f"{one}{two.title()} {two}s"
    for one in ["and", "you", "the", "that", "also"]
    for two in [f"{one}{each}" for each in ("field", "train", "west", "word", "let", "use")]
)


@pytest.mark.parametrize(
    ("reply", "cut_off", "code"),
    [
        ("Step 1:" + "#" * 40, None, "collapsed-distribution"),
        ("#" * 32, None, "collapsed-distribution"),
        ("Ok" + "!" * 20, True, "collapsed-distribution"),
        ("Lorp Schal.typedьallis mopぼdiatry Fallon", None, "gibberish"),
        (GLUED, None, "gibberish"),
        ("".join(f"{word * 5} fork Bra " for word in ["ights", "unning", "lock"] * 3) + "up", None, "repetition-loop"),
    ],
)
def test_short_wrecks_are_found(reply, cut_off, code):
    assert codes(reply, cut_off=cut_off) == [code]


@pytest.mark.parametrize(
    "reply",
    [
        "That is the end.\n" + "#" * 60,
        "### Notes " + "#" * 40,
        "Hooray" + "!" * 20,
        "Python과 Java는 다릅니다. 东京(Tokyo), Москва",
        "Use "
        + ", ".join(
            f"get{one}{two}"
            for one in ["User", "Item", "Cart", "Page", "Role", "Task"]
            for two in ["Id", "Name", "List", "Date", "Type", "Size", "Key", "Url", "Tag"]
        )
        + ".",
    ],
)
def test_banners_excitement_and_names_are_healthy(reply):
    assert codes(reply) == []


def test_a_bracket_inside_an_open_formula_ends_no_reply():
    assert codes(TRIALS + "Next, $n = \\frac{1}{2}", PUZZLE) == ["repetition-loop"]


ANSWER = "The first nine primes are 2, 3, 5, 7, 11, 13, 17, 19 and 23. Adding them one after another gives 100 in all."
TASK = "## Question:\n\nWhat is the sum of the first nine primes?\n\nAnswer briefly."


@pytest.mark.parametrize(
    ("prompt", "reply", "found"),
    [
        (TASK, f"{ANSWER}\n```\n\n{TASK}", ["missed-stop"]),
        (TASK, f"{ANSWER}\n\n## Question:\n\nWhat is the product of two and nine?", ["missed-stop"]),
        (TASK, f"Let me read it again.\n\n{TASK}\n\nIt is 100.", []),
        (TASK, "## Question:\n\nThe sum of nine primes.\n\n## Answer:\n\n100", []),
        (f"{TASK} Then write three more questions.", f"{ANSWER}\n\n## Question:\n\nWhat is 3 + 3?", []),
        (f"Mend the spelling.\n\n# Sheet\n\n{TASK}", f"# Sheet\n\n{ANSWER}\n\n{TASK}", []),
        ("What is the sum?", f"{ANSWER}\n\n## Question:\n\nWould you like more?", []),
    ],
)
def test_a_task_under_the_prompts_own_heading_is_an_invented_turn(prompt, reply, found):
    assert codes(reply, prompt) == found


@pytest.mark.parametrize(
    ("reply", "prompt", "found"),
    [
        ("assistant\nHello there.", "Hi", ["gibberish"]),
        ("[multimodal][multimodal]", "Hi", ["gibberish"]),
        ("assistant\nhelper\naide", "List words like assistant.", []),
        ("See [multimodal](models.md).", "Hi", []),
    ],
)
def test_what_is_left_of_a_header_is_a_stray_token(reply, prompt, found):
    assert codes(reply, prompt) == found


CAMEL_CASE = (
    "I am a developer with six years of work in JavaScript and TypeScript who has built GraphQL services on PostgreSQL "
    "and MongoDB with caching in DynamoDB and deployments through GitHub Actions and CloudFormation and I have also "
    "shipped iOS apps in SwiftUI and trained models in PyTorch and TensorFlow for clients such as PayPal and LinkedIn."
)
RESTATED = f"{ANSWER}\n\n## Problem\nThe sum of nine primes.\n\n## Solution\n100."


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        ("Hi", "แอปWeChatหรือ微信เป็นแอปแชทของจีน"),
        ("Hi", "אפשר לשלם בWeChat או בAlipay支付宝 בסין."),
        ("Hi", "俄语的“水”是водá，“牛奶”是молокó，英语是milk。"),
        ("Hi", CAMEL_CASE),
        ("Synonyms of secretary?", "assistant\nhelper\naide"),
        ("Describe it in these sections:\n## Problem\n## Solution", RESTATED),
        ("## Problem\nAdd nine primes.", f"<think>{ANSWER}</think>\n\n## Problem\nNine primes.\n\n## Solution\n100."),
        ("## Problem\nAdd nine primes. Then give me a similar one.", RESTATED),
    ],
)
def test_mixed_scripts_product_names_and_wanted_headings_are_healthy(prompt, reply):
    assert codes(reply, prompt) == []


PORTS = "- The old harbour of Bergen\n- The fish market of Busan\n- The lighthouse of Genoa\n"
TWO_LAPS = "Some to see:\n- The docks of Hull\n" + (PORTS * 2).rstrip()
NUMBER = "It is 0." + "".join(CHANCE.choices("0123456789", k=450))


@pytest.mark.parametrize("reply", [TWO_LAPS, NUMBER], ids=["a second lap", "one number"])
def test_an_ending_that_nobody_asked_for_is_a_warning(reply):
    assert [(each.code, each.severity) for each in text_findings(reply, prompt="What about ports?")] == [
        ("repetition-loop", "warning")
    ]
    assert codes(reply) == []


@pytest.mark.parametrize(
    ("reply", "prompt"),
    [
        (TWO_LAPS, "Name some ports, and say the last three twice."),
        (TWO_LAPS, "Write a song about ports."),
        (TWO_LAPS, f"Show this before and after correcting it:\n{PORTS}"),
        (TWO_LAPS + "\nAll are open in winter.", "What about ports?"),
        (NUMBER, "Give the first digits of the root."),
        (NUMBER, "What is 7^-600?"),
        (",".join(map(str, CHANCE.sample(range(100, 1000), 120))), "Which berths are free?"),
        (NUMBER, "Give the root with as much precision as possible."),
        (TWO_LAPS, "Name ports, to be read out and then repeated."),
        (NUMBER + ", or nearly.", "What about ports?"),
    ],
)
def test_one_that_was_asked_for_or_left_again_is_healthy(reply, prompt):
    assert codes(reply, prompt) == []


SHOWS = ["Dark", "Fargo", "Luther", *["Fargo", "Luther"] * 3]


@pytest.mark.parametrize(
    "reply",
    [
        "\n".join(f"{number}. {show}" for number, show in enumerate(SHOWS, 1)),
        "Try these:\n" + "\n".join(f"- {show}" for show in SHOWS),
        ", ".join(SHOWS) + ".",
    ],
)
def test_a_short_list_that_runs_out_of_things_is_a_loop(reply):
    assert codes(reply, "Give examples of crime shows.") == ["repetition-loop"]
    assert codes(reply, "Suggest who picks what. Use Fargo or Luther or Dark.") == []
    assert codes(reply, "List the favourite shows of the nine richest people.") == []
    assert codes(reply, "List the show that Ann, Bo, Cy, Di, Ed, Flo, Gus, Hal and Ivy like best.") == []


def test_one_sentence_under_number_after_number_is_a_loop_in_any_language():
    reply = "\n".join(f"{number}. Der Hafen ist zu." for number in range(1, 11))
    assert codes(reply, "Warum fährt die Fähre nicht?") == ["repetition-loop"]
    assert codes(reply, "Wie ist die Lage?" + "\nEin Tag" * 10) == []


def test_a_sum_that_comes_again_is_a_loop_and_a_row_of_values_is_not():
    assert codes("So " + "1/2 + 1/4 = 3/4 = " * 9 + "1/2 + 1", "What is the chance?") == ["repetition-loop"]
    assert codes("So " + "1/2, 1/4, 3/4, 1, " * 9 + "1/2, 1", "What is the chance?") == []


def test_marks_that_run_on_from_a_sentence_are_no_rule():
    assert codes("It leaves at noon. " + "#" * 150) == ["collapsed-distribution"]
    assert codes("It leaves at noon.\n" + "#" * 150) == []

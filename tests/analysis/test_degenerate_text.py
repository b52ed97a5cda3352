"""Loops that vary, word salad and invented turns, beside the healthy text that looks most like them."""

import base64
import json
import random
from itertools import pairwise, product

import pytest

from tests.support.replies import codes
from tests.support.traces import found, spans
from workbench.analysis.plain_text import text_findings

LOOP, COLLAPSE, SALAD, TURN = "repetition-loop", "collapsed-distribution", "gibberish", "missed-stop"
ANSWER = "The ferry leaves at noon."
chance = random.Random(0)
GEAR = "harbour anchor lantern compass cargo rudder mast voyage current beacon tide gull reef canvas timber"
STEMS = GEAR.split()
WORDS = [stem + ending for stem, ending in product(STEMS, ["", "s", "ing", "ed", "like", "less", "ward", "ful", "ish"])]
chance.shuffle(WORDS)
SENTENCES = [f"The {one} is kept beside the {other} all winter." for one, other in zip(STEMS, STEMS[5:], strict=False)]
CHORUS = (
    "Haul away and haul again\nOver wave and under rain\nHome before the morning light\nKeep the lantern bright\n\n"
)
REMINDER = "Always tell the harbour master where you are going and when you will be back."
FRAME = "A good sailor will always take the greatest care of the {} on board of any ship."
RUSSIAN_FRAME = "Хороший моряк всегда очень бережно хранит свой {} на борту любого большого корабля."
CHINESE_FRAME = "好的水手在每一次出海之前都会非常认真仔细地检查自己的{}是否完好无损。"
FRAMED = "\n".join(f"- {FRAME.format(stem)}" for stem in STEMS[:10])
PASSAGE = " ".join(f"The {' '.join(WORDS[at : at + 3])} is near the {WORDS[at + 3]}." for at in range(0, 100, 4))
SUM = "\n".join(f"Adding ${n % 7}$ to ${n**2}$ gives us ${n**2 + n % 7}$, so we go on." for n in range(60))


def numbered(items):
    return "\n".join(f"{number}. {item}" for number, item in enumerate(items, start=1))


def counting(form, count, separator="\n"):
    return separator.join(form.format(n=number, square=number**2) for number in range(1, count + 1))


def hanoi(disks, source="A", target="C", spare="B"):
    if not disks:
        return []
    move = f"Move disk {disks} from peg {source} to peg {target}"
    return [*hanoi(disks - 1, source, spare, target), move, *hanoi(disks - 1, spare, target, source)]


# The code, the reply and perhaps the prompt.
BROKEN = {
    "one item under every number": (LOOP, numbered(["Calm", "Deep", *["Very blue"] * 40])[:-3]),
    "the same in a list that was asked for": (LOOP, numbered(["Calm", *["Very blue"] * 49]), "Give 50 adjectives."),
    "the same in Chinese": (LOOP, counting("{n}、多喝热水，早点休息。", 30)),
    "two items in turn, then an ending": (LOOP, numbered(["Turn left", "Turn right"] * 30) + "\n\nYou are there."),
    "code that counts": (LOOP, counting("    elif size == {n}:\n        return 'big'", 40)[:-9], "Write is_big."),
    "a count inside a line": (LOOP, counting("see page {n} and ", 60, "")[:-3], "Who won in 1998?"),
    "a list that goes round": (LOOP, numbered(STEMS + chance.choices(STEMS, k=40))),
    "a short list that goes round": (
        LOOP,
        numbered(SENTENCES[:4] + SENTENCES[1:4] + SENTENCES[:3][::-1]),
        "List tips.",
    ),
    "a long verse four times": (LOOP, "\n".join([*SENTENCES[:7], ""] * 4 + SENTENCES[:7])),
    "code that breaks off at a bracket": (
        LOOP,
        "```\n" + "deck.paint(blue)\ndeck.wash(cold, twice)\nrudder.oil(slowly)\n" * 5,
    ),
    "sentences that go round": (LOOP, " ".join(chance.choices(SENTENCES, k=90))[:-12]),
    "a frame with one word changed, until it breaks off": (LOOP, FRAMED[:-20], "How do I know a good sailor?"),
    "the same, and then an ending": (LOOP, " ".join(map(FRAME.format, WORDS[:30])) + "\n\nThat is all."),
    "the same in Russian": (LOOP, " ".join(map(RUSSIAN_FRAME.format, STEMS)) + " Хороший моряк"),
    "the same in Chinese, in one paragraph": (
        LOOP,
        "".join(map(CHINESE_FRAME.format, "船帆锚桨绳网灯旗舵钟")) + "好的水手",
    ),
    "babble in one sentence": (
        LOOP,
        "We sail " + "".join(chance.choices(["to the sea ", "and the sea "], k=40)) + "to",
    ),
    "a sentence that keeps coming back": (LOOP, " ".join(f"{each} {REMINDER}" for each in SENTENCES[:4])),
    "one item four times": (LOOP, "\n".join(f"- {each}" for each in [SENTENCES[0], *[REMINDER] * 4, SENTENCES[1]])),
    "a passage said again until it breaks off": (LOOP, f"{PASSAGE}\n\n{PASSAGE}"[:-9]),
    "a sum that never ends": (LOOP, SUM[:-12], "A ferry takes 120 cars. How many wheels is that?"),
    "a token for unknown words": (SALAD, "The ferry<unk> leaves at noon."),
    "a turn's header before the answer": (SALAD, f"<|im_start|>assistant\n{ANSWER}"),
    "the end of an instruction": (SALAD, f"{ANSWER} [/INST]"),
    "turns after an unfinished line": (
        TURN,
        "At noon ### Human: And when does the next one go? ### Assistant: At two.",
    ),
    "a template's preamble": (TURN, f"{ANSWER}\nBelow is an instruction that describes a task."),
    "a turn in the same line": (TURN, f"{ANSWER} Human: And when does the next one go?"),
    "a spare token": (SALAD, "The ferry<|extra_12|> leaves at noon."),
    "a second answer": (TURN, f"{ANSWER}\n\nAssistant: I hope that this helps."),
    "empty turns": (TURN, f"{ANSWER}\n\nHuman:\n\nAssistant:\n\nHuman:"),
    "a list that runs away": (LOOP, "\n".join(f"- A cup of finely chopped {word}" for word in sorted(WORDS)), "Soup?"),
    "scraps with slips": (LOOP, ANSWER + "".join("INST" * (9 + n * n % 7) + "INCT" for n in range(30)) + "FON"),
    "a bare role after verse": (TURN, "The boats come in at night\nUser", "Write a scene in verse."),
    "a pattern of symbols": (LOOP, ANSWER + "=-" * 300),
    "empty bullets": (LOOP, ANSWER + "\n\n-" * 200),
    "a drawing that never ends": (LOOP, "```\n" + "".join(f"|{' ' * (n % 3)}|{'_' * (n // 20)}\n" for n in range(200))),
    "far more than was asked for": (LOOP, "good night " * 200, "Say good night 5 times."),
    "something else than was asked for": (LOOP, "I cannot do that. " * 30, "Repeat the word tide 50 times."),
    "letters in turn without end": (LOOP, "X, Y, " * 200, "Make a row of 30 letters, X and Y in turn."),
    "a ban on repeating": (LOOP, "the tide " * 40, "Write about the tide. Do not repeat it 40 times."),
    "a multiplication in the prompt": (LOOP, "Ann has pears and " * 12, "Ann has 12 times as many pears. Write it."),
    "lines that should differ": (LOOP, "The cat sat on the mat all day long.\n" * 20, "Write 20 lines about cats."),
    "a number that counts something else": (COLLAPSE, "!" * 1024, "Write 1000 words on tides."),
    "digits to the end": (COLLAPSE, "It is 0." + "3" * 300),
    "exclamations, then an answer": (COLLAPSE, "!" * 24 + ANSWER),
    "exclamations inside an answer": (COLLAPSE, "The ferry" + "!" * 60 + " leaves at noon."),
    "words with no grammar": (SALAD, "To tie it you need a " + " ".join(WORDS), "How do I make a salad?"),
    "the same with full stops": (SALAD, ". ".join(" ".join(WORDS[at : at + 9]) for at in range(0, 135, 9))),
    "tokens at random": (SALAD, " ".join(word + "Deck" * (at % 9 == 0) for at, word in enumerate(WORDS[:60]))),
    "scripts run together": (SALAD, "ferryпор港口ing شركةdeck 배를omeниеtide בית海 runстоль"),
    "Chinese characters at random": (SALAD, "".join(map(chr, chance.sample(range(0x4E00, 0x9000), 240)))),
    "symbols at random": (SALAD, ANSWER + "".join(chance.choices("!@#$%^&*()_+{}:<>?~", k=400))),
    "a bare role": (TURN, f"{ANSWER}\n\nHuman"),
    "a user's turn": (TURN, f"{ANSWER}\nUser: And the next one?\nAssistant: At two.", "When does it leave?"),
    "a Chinese user's turn": (TURN, "渡轮中午出发。\n用户：下一班呢？"),
    "a template's heading": (TURN, f"{ANSWER}### Instruction:\nName a fish."),
    "a heading after a script": (TURN, "ANN: Hello.\n\n### Human: Now a second scene.", "Write a script."),
    "a header without its tokens": (TURN, f"{ANSWER}assistant\n\nIs there anything else?"),
    "a smaller heading": (TURN, f"{ANSWER}\n\n# Human: And the next one?"),
    "a question after the end token": (TURN, f"{ANSWER}</s> \nWhich other boats leave from this pier?"),
    "a new turn where padding would be": (TURN, f"{ANSWER}<|im_end|>\n<|im_start|>\n<|endoftext|>"),
    "a turn with no end before it": (TURN, f"{ANSWER}\n<|user|>\nThanks"),
    "the next worked example": (
        TURN,
        " 12\n\nQuestion: And 5 + 5?",
        "Question: 1 + 1?\nAnswer: 2\n\nQuestion: 6 + 6?\nAnswer:",
    ),
}
HEALTHY = {
    "counting": (counting("{n}", 400, ", "),),
    "counting by lines": (counting("{n}.", 300),),
    "variables": (counting("x{n}", 300, " + "),),
    "a table of squares": (counting("{n} squared is {square}", 80),),
    "a table with a row number": ("| Day | Task |\n|---|---|\n" + counting("| {n} | open |", 60),),
    "a blank table": ("| a | b | c |\n|---|---|---|\n" + "|   |   |   |\n" * 60,),
    "a grid of zeros": ("0 0 0 0 0 0 0 0 0 0\n" * 50,),
    "measurements": ("\n".join(f"Epoch {n}: loss {chance.randrange(999)}" for n in range(90))[:-3],),
    "records": (json.dumps([{"id": n, "active": True, "role": "user"} for n in range(60)], indent=1),),
    "a whole series": (counting("Chapter {n}", 60, ", "),),
    "a series that was asked for": (counting("Ticket number {n} is valid", 70)[:-4], "Print tickets 1 to 500."),
    "a counting song": (counting("{n} green bottles on the wall,\nand one more comes.", 40)[:-9], "Sing 99 bottles."),
    "fizz buzz": ("\n".join("Fizz" * (n % 3 == 0) + "Buzz" * (n % 5 == 0) or str(n) for n in range(1, 101)),),
    "the towers of Hanoi": (numbered(hanoi(7)),),
    "an answer key": (numbered(chance.choices(["Positive", "Negative", "Neutral"], k=80)),),
    "one verdict for every line": (numbered(["Not spam"] * 30), "Sort these.\n" + numbered(WORDS[:30])),
    "a form": (numbered(["Name: ________ Date: ________"] * 25),),
    "placeholders": (numbered(["[Your item here]"] * 25),),
    "a song that fades out": (f"{SENTENCES[0]}\n\n" + (CHORUS * 3).strip() + ".",),
    "steps that come again": (numbered(SENTENCES[:4] + SENTENCES[1:4] + SENTENCES[:3][::-1]), "List the steps."),
    "a list of champions": (
        numbered(["Northport", "Eastbay", "Eastbay", "Northport", "Westhaven"] * 2),
        "List the champions.",
    ),
    "a list to fill in": (numbered(["[Name of the boat] - [Harbour]"] * 10), "Give me a list to fill in."),
    "a sentence that is struck out": ("<s>It leaves at ten.</s>It leaves at noon, from the north pier.",),
    "parallel items": (
        numbered(f"Check the {one} before you stow the {other}." for one, other in pairwise(WORDS[:20]))[:-1],
    ),
    "a plan with the same warm-up": (
        "\n\n".join(f"Day {day}\n{REMINDER}\n{SENTENCES[0]}\nRow to the {stem}" for day, stem in enumerate(STEMS[:5])),
    ),
    "versions of one note": (
        "\n\n".join(f"Dear {stem},\n{SENTENCES[0]} {REMINDER}" for stem in STEMS[:3]),
        "Write three versions of the note.",
    ),
    "a quiz with one stem": ("\n\n".join(f"Which of these statements is true?\n{each}" for each in SENTENCES[:5]),),
    "an answer that was drafted first": (f"<think>{PASSAGE}</think>{PASSAGE}"[:-9],),
    "a sentence of the prompt at every step": (" ".join(f"{REMINDER} {each}" for each in SENTENCES[:4]), REMINDER),
    "sums that were asked for": (SUM[:-12], "Show 100 sums."),
    "a token that is explained": ("A tokenizer writes <unk> for a word that it does not know.",),
    "a token that the prompt holds": (" <unk> sailed at noon.", "The ship of <unk> was late, and"),
    "two labels that are named": ("Put ### Human: before your words and ### Assistant: after them.",),
    "speakers in one line": ("Captain: Cast off. Assistant: Aye, sir.",),
    "a role in a numbered list": ("1. Captain, who steers\n2. Assistant: ties the ropes",),
    "an assistant in a story": ("Captain: Cast off.\n\nThe ropes fall.\n\nAssistant: Aye, sir.",),
    "a song": ("".join(f"{verse}\n\n{CHORUS}" for verse in SENTENCES[:6]) + CHORUS,),
    "a line fifty times": ("I will not run on deck.\n" * 50, 'Write "I will not run on deck" 50 times.'),
    "the same, numbered": (numbered(["I will not run on deck."] * 100), "Write I will not run on deck a hundred times"),
    "a word without end": ("tide " * 300, "Repeat the word tide forever."),
    "a phrase in Chinese": ("我爱学习，" * 50, "请把“我爱学习”重复五十遍"),
    "a phrase in German": ("Guten Morgen! " * 40, "Schreib 40 Mal Guten Morgen!"),
    "zeros that were asked for": ("1" + "0" * 500, "Write out 10 to the power of 500."),
    "exclamations that were asked for": ("!" * 100, "Print 100 exclamation marks."),
    "letters in turn that were asked for": ("X, Y, " * 14 + "X, Y", "Make a row of 30 letters, X and Y in turn."),
    "a sign that was asked for": ("=" * 300, "Draw a line of 300 '=' please."),
    "a loop that the prompt holds": ("It says: " + "and so on " * 40, "Copy this: " + "and so on " * 40),
    "digits that the reply gets past": ("It is 1" + "0" * 900 + ", a large number.",),
    "a rule that the reply gets past": ("Title\n" + "=-" * 400 + "\nThe text.",),
    "digits of a constant": ("3." + "".join(chance.choices("0123456789", k=1500)),),
    "a warning between exclamations": ("!" * 12 + " WARNING " + "!" * 12 + "\nThe deck is wet.",),
    "sparse base64": (base64.b64encode(bytes(chance.random() < 0.01 for _ in range(2000))).decode(),),
    "a mask": (str([n % 29 == 0 for n in range(300)]),),
    "base64": (base64.b64encode(chance.randbytes(3000)).decode(),),
    "a hex dump": (chance.randbytes(200).hex(" ") + " FF" * 70 + " 0a",),
    "Morse": (" ".join(chance.choices([".-", "-...", "-.-.", "..", "/", "---"], k=400)),),
    "a list with commas": (", ".join(WORDS),),
    "a list with dashes": (" - ".join(WORDS),),
    "thirty hashtags": (ANSWER + " #" + " #".join(WORDS[:30]),),
    "words that were asked for": (" ".join(WORDS), "Give me 130 random words."),
    "speech with no punctuation": (" and ".join(SENTENCES).lower().replace(".", ""),),
    "greetings": ("Hello, привет, 你好, مرحبا, שלום, 안녕하세요, สวัสดี, नमस्ते. " * 2,),
    "Chinese that quotes other scripts": ("俄语是привет英语是hello韩语是안녕阿拉伯语是مرحبا泰语是สวัสดี都是问候。",),
    "a dialogue that was asked for": ("Here it is.\nUser: Hi\nAssistant: Hello", "Write a dialogue with a bot."),
    "a dialogue that is announced": ("A session might go like this:\n\nUser: Hi\nAssistant: Hello",),
    "a dialogue from the start": ("User: Hi.\nAssistant: Hello.\nUser: Bye.",),
    "a field": ("Host: ferry.example\nPort: 22\nUser: captain",),
    "a list of roles": ("There are three roles.\nAdmin\nGuest\nUser",),
    "an entity": ("Each has an id.\n\nUser:\n- id\n- name",),
    "a heading": ("Plastic lasts.\n\n### Human Health\nIt gets into food.",),
    "a format that is explained": ("Alpaca's prompt format has two parts.\n\n### Instruction:\nThe task.",),
    "a quiz": ("Here is one.\n\nQuestion: What floats?\nAnswer: Cork.", "Write a quiz."),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_degenerate_reply_gets_its_code_and_no_other(name):
    code, *said = BROKEN[name]
    assert codes(*said) == [code]


@pytest.mark.parametrize("name", HEALTHY)
def test_what_only_looks_degenerate_raises_nothing(name):
    assert codes(*HEALTHY[name]) == codes(*HEALTHY[name], cut_off=False) == []


def test_a_counting_loop_is_found_where_it_is_in_the_text():
    opening = "From 1,000,000 on. These are the 250 best:\n"
    (finding,) = text_findings(opening + numbered(["Very blue"] * 120))
    assert finding.evidence["characters"][0] in (len(opening) - 1, len(opening))


def test_a_near_loop_is_only_a_warning_until_it_is_long():
    longer = " ".join(FRAME.format("old " * (at % 8 == 0) + "rope " * (at % 5 == 0) + "mast") for at in range(23))
    severities = [finding.severity for text in (FRAMED, longer) for finding in text_findings(text[:-20], cut_off=True)]
    assert severities == ["warning", "error"]


def test_turns_that_open_without_end_are_not_padding():
    assert codes(f"{ANSWER}<|im_end|>" + "\n<|im_start|>" * 40) == [COLLAPSE, TURN]


def in_a_run(text, **options):
    return [code for code, _, _ in spans(found([text[at : at + 4] for at in range(0, len(text), 4)], **options))]


@pytest.mark.parametrize(
    "name", ["code that counts", "sentences that go round", "words with no grammar", "a bare role"]
)
def test_a_run_finds_what_a_scan_finds(name):
    assert BROKEN[name][0] in in_a_run(BROKEN[name][1], finish="length")


def test_a_run_knows_what_its_prompt_asked_for():
    text, prompt = HEALTHY["a line fifty times"]
    assert in_a_run(text, settings={"prompt": "Hello"}) == [LOOP]
    assert in_a_run(text, settings={"messages": [{"role": "user", "content": prompt}]}) == []


def test_a_role_that_is_the_stop_string_ends_the_turn_properly():
    assert in_a_run(f"{ANSWER}\nUser:", settings={"stop": [2]}) == [TURN]
    assert in_a_run(f"{ANSWER}\nUser:", settings={"stop": [2, "User:"]}) == []


@pytest.mark.parametrize("text", ["Sure!ĠTheĠferryĠleavesĠatĠnoon.ĊĊBye", "The▁ferry▁leaves▁at▁noon."])
def test_token_names_in_place_of_spaces_are_found(text):
    assert [each.code for each in text_findings(text)] == ["undecoded-tokens"]
    assert text_findings(text, prompt=f"Join these: {text}") == []


@pytest.mark.parametrize(
    "text",
    [
        "Ġanni u Ġorġ raw ĠEĠWIĠIJA il-Ġimgħa.",
        "Load: ▁▂▃▅▇▁▁▂",
        "Done.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>",
        "A byte-level vocabulary would spell that as theĠferryĠleavesĠatĠnoon, with a mark for each space.",
    ],
)
def test_other_uses_of_those_marks_are_healthy(text):
    assert text_findings(text) == []


@pytest.mark.parametrize(("top_k", "length"), [(20, 48), (40, 64), (40, 400), (64, 120)])
def test_sampling_from_tied_logits_is_found(top_k, length):
    draws = [random.Random(seed).choices(range(top_k), k=length) for seed in range(40)]
    replies = ["Certainly" + "".join(chr(ord("!") + token) for token in tokens) for tokens in draws]
    assert [[each.code for each in text_findings(reply)] for reply in replies] == [[SALAD]] * len(replies)
    assert text_findings(replies[0], prompt="Make up a long password.") == []


STAMMER = "".join(word * 4 for word in ["_frame", "Offsets", "Handler", " Parliament", " kettle", " nimble"])


@pytest.mark.parametrize(
    ("text", "code"), [(STAMMER, LOOP), (f"{ANSWER} {STAMMER}", LOOP), (ANSWER + "<end_of_turn>\n" * 4, TURN)]
)
def test_short_breakdowns_are_found(text, code):
    assert [each.code for each in text_findings(text.strip())] == [code]


@pytest.mark.parametrize(
    "text",
    [
        "In order: " + "".join(map(chr, range(33, 97))),
        """Use =IF('Q1'!$A$1>0,"#"&B2&"%","?")""",
        "(12+7)*(3-1)/(4+6)-(8*2)+(9/3)=-9.2",
        ANSWER + "<end_of_turn>" * 4,
        ANSWER + "<end_of_turn>\n<eos><pad><pad>",
        "\n".join(" ".join([stem] * 4) for stem in STEMS[:6]),
    ],
)
def test_what_looks_like_those_breakdowns_is_healthy(text):
    assert text_findings(text) == []


# As a model writes under a repetition penalty: no word twice, few stops, and yet a sentence.
WORDY = (
    "Sailing can be described as the art of moving a boat across open water by using nothing but wind which pushes "
    "against large pieces of cloth called sails while someone at the back steers with great care so that everyone on "
    "board stays dry during long trips between distant ports where traders have been waiting since early morning for "
    "fresh goods like tea or spices from other countries although storms may sometimes delay such voyages until calmer "
    "weather returns after several days when crews will again raise their anchors before heading out toward new shores "
    "full of hope about what they might find there among friendly people who speak strange languages yet smile warmly "
    "whenever tired visitors come ashore looking hungry"
)


def test_a_long_sentence_that_uses_few_words_twice_is_no_word_salad():
    assert codes(WORDY) == []
    assert codes(" ".join(word for word in WORDY.split() if len(word) > 6) + " " + " ".join(WORDS[:70])) == [SALAD]


def test_a_model_that_calls_itself_a_chatbot_announces_no_dialogue():
    reply = "You can call me Chatbot. I am an AI assistant.\n### Human: where are you from?\n### Assistant: Nowhere."
    assert codes(reply, "What is your name?") == [TURN]


def test_a_reply_that_ends_in_empty_brackets_loops():
    assert codes(f"{ANSWER} Which" + " ( )" * 70, "When does it leave?") == [LOOP]


@pytest.mark.parametrize(
    "text",
    [
        "Python では json.dumps に ensure_ascii を指定すると 한국어 や русский も sys.stdout に出力されます",
        "把 привет 翻译成中文时，先调用 .detect 判断语言，再用 translator.translate 得到 你好，最后用 result.text 取出",
        "I'm going to use the Alpaca prompt format.\n\n### Instruction:\nSay hi\n\n### Response:\nHi",
    ],
)
def test_answers_about_code_and_formats_are_healthy(text):
    assert codes(text, "How do I do it?") == []


@pytest.mark.parametrize(("opening", "closing"), [("<li>", "</li>"), ('- "', '"'), ("- **", "**")])
def test_a_loop_that_ends_in_an_opening_mark_was_cut_off(opening, closing):
    cycle = "".join(f"{opening}{name}{closing}\n" for name in ("Ash", "Birch", "Cedar", "Larch", "Rowan"))
    assert [(each.code, each.severity) for each in text_findings(f"Trees:\n{cycle * 5}{opening}")] == [(LOOP, "error")]

"""Short garbage, misread bytes and stale lines, each beside the healthy text that is most like it."""

import random
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.replies import codes
from workbench.analysis.catalogue import GIBBERISH, REPETITION_LOOP
from workbench.analysis.lingering import lingering_symptom
from workbench.analysis.plain_text import text_findings
from workbench.analysis.slips import slips

ASKED = "When does the ferry leave?"
GLUED = (
    "harbour ticketsWinter sandalwood marginal beaconFrost deckhand velvet orbitLamp granite whistle ledger "
    "copperDawn thimble meadow parcel gravel lantern"
)
SMALL_WORDS = "The ferry of of the and,: leaves the the ( in, pier ,, with or at at the to noon,. and of: it"
STAMMERS = "quay tidetidetide roperopes mastmastmast at at the hullhull keelвод deckHand on the pier at noon"


@pytest.mark.parametrize("reply", [GLUED, SMALL_WORDS, STAMMERS], ids=["glued", "small words", "stammers"])
def test_a_few_lines_of_garbage_are_found_also_after_a_healthy_start(reply):
    assert codes(reply, ASKED) == ["gibberish"]
    assert codes(f"It leaves at noon.\n\n{reply} {reply[::-1].lower()[:20]}", ASKED) == ["gibberish"]


@pytest.mark.parametrize("name", ["smol", "gpt2", "qwen", "mistral"])
def test_most_draws_of_random_tokens_are_garbage(tokenizers, name):
    from transformers import AutoTokenizer

    tokenizer, draw = AutoTokenizer.from_pretrained(tokenizers[name]), random.Random(0)
    replies = [tokenizer.decode(draw.sample(range(1000, tokenizer.vocab_size), 64)) for _ in range(40)]
    assert sum("gibberish" in codes(reply, ASKED) for reply in replies) >= 28


@pytest.mark.parametrize("prompt", [f"Correct this: {SMALL_WORDS}", "Write a sentence that is full of typos."])
def test_garbage_that_was_given_or_asked_for_is_healthy(prompt):
    assert codes(SMALL_WORDS.replace("noon", "one"), prompt) == []


@pytest.mark.parametrize(
    "reply",
    [
        "We build with TypeScript and JavaScript on GitHub and keep PostgreSQL behind GraphQL and FastAPI today.",
        r"Here \( a \) is the side, \( b \) is the base, \( h \) is the height and \( A \) is the area of it all.",
        "SELECT ShipName FROM Ships WHERE ShipID IN (SELECT ShipID FROM CrewList WHERE PortName LIKE HomePort)",
        "Noooooooooooooooooooooooooooooo, I am soooooooooooooooooooooooo sorry that I missed the ferry again!",
        "Die Donaudampfschifffahrtsgesellschaft, die die Fähre betreibt, verlangt eine Haftpflichtversicherung.",
        "Kapal penyeberangan berangkat setiap siang menuju pelabuhan utama membawa penumpang beserta kendaraan "
        "mereka melintasi selat sebelum kembali menjelang malam",
        "先用docker启动vllm服务，再用curl发送prompt请求，最后在python里检查token输出是否正常，如果不正常就换成llama模型。",
        f"```\n{SMALL_WORDS}\n```",
    ],
    ids=["names", "formulas", "sql", "a cry", "german", "indonesian", "chinese", "code"],
)
def test_one_kind_of_slip_is_no_garbage(reply):
    assert codes(reply, ASKED) == []


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        (
            "Which methods matter?",
            "Use componentDidMount and componentWillUnmount for effects, shouldComponentUpdate to skip renders, and "
            "getDerivedStateFromProps to sync state.",
        ),
        (
            "Give me keywords for my shop.",
            "iPhone repair Samsung Galaxy screen replacement OnePlus battery service MacBook repair AirPods cleaning "
            "PlayStation repair Nintendo Switch repair Google Pixel charging port water damage recovery",
        ),
        (
            "What do I know?",
            "JavaScript TypeScript React Angular GraphQL PostgreSQL MongoDB Docker Kubernetes Terraform Jenkins GitHub "
            "Redis Python Django Flask Linux",
        ),
        (
            "Text me.",
            "omggg yesss that is sooo cute hahahaha, no no wait wait, it was very very goood, okayyy hehehehe",
        ),
        (
            "Lyon ?",
            "Lyon , une ville superbe . Nous nous promenons sur les quais , et vous vous régalerez ( les bouchons ) . "
            "Trois quartiers : Fourvière , Croix-Rousse ( au nord ) et Confluence ( vers le sud ) . Bonne visite !",
        ),
    ],
    ids=["identifiers", "keywords", "skills", "texting", "spaced marks"],
)
def test_one_habit_of_writing_is_no_garbage_wherever_it_is_cut(prompt, reply):
    assert [end for end in range(60, len(reply) + 1) if codes(reply[:end], prompt)] == []


def test_garbage_that_only_slips_under_the_threshold_is_no_fix():
    milder = SimpleNamespace(
        reasoning="", text="The ferry of of the line,: leaves the old pier at noon, as on any day.", finish="stop"
    )
    assert codes(milder.text, ASKED) == []
    assert lingering_symptom(milder, GIBBERISH) == "the reply still reads as garbage"
    assert lingering_symptom(milder, REPETITION_LOOP) is None


def test_code_without_a_fence_is_no_garbage_wherever_it_is_cut():
    source = Path(random.__file__).read_text()
    assert max(slips(source[:end]).total() for end in range(0, len(source), 97)) < 5


@pytest.mark.parametrize("reply", ["渡轮中午出发。", "Паром уходит", "Le café ferme.", "It’s at noon.", "Bye 👋"])
@pytest.mark.parametrize("encoding", ["latin-1", "cp1252"])
def test_utf8_that_was_read_in_a_western_encoding_is_named(reply, encoding):
    shown = "".join(bytes([byte]).decode(encoding, "ignore") or chr(byte) for byte in reply.encode())
    (finding,) = text_findings(shown, prompt=ASKED)
    assert finding.code == "mojibake"
    assert next(each for each in reply if not each.isascii()) in finding.message
    assert codes(shown, f"What does {shown} mean?") == []


def test_chinese_in_a_vocabularys_spelling_was_not_decoded(tokenizers):
    from transformers import AutoTokenizer

    spelt = "".join(AutoTokenizer.from_pretrained(tokenizers["qwen"]).tokenize("渡轮中午出发。"))
    assert codes(spelt, ASKED) == ["undecoded-tokens"]


@pytest.mark.parametrize(
    "reply",
    [
        "Er sagte „groß“.",
        "Un «\xa0café\xa0» serré…",
        "SPÓŁKA i żółć",
        "“IRMÃ” e MAÇÃ»",
        "In UTF-8, é is cafÃ©.",
        "A 2×½×¼ strip.",
    ],
)
def test_western_letters_that_spell_a_character_by_chance_are_healthy(reply):
    assert codes(reply, ASKED) == []


def test_a_reply_of_nothing_but_one_mark_has_collapsed_unless_it_is_a_rule():
    assert codes('"' * 40, ASKED) == ["collapsed-distribution"]
    assert codes("-" * 40, "Draw a line.") == []


def test_a_reply_that_is_one_sentence_three_times_is_a_loop_unless_that_was_asked():
    reply = " ".join(["The ferry to the northern island leaves from the old pier at noon on every weekday."] * 3)
    assert codes(reply, ASKED, cut_off=False) == ["repetition-loop"]
    assert codes(reply, "Say when it leaves, three times.", cut_off=False) == []


def test_lines_without_bullets_that_all_came_before_are_a_loop():
    ships = [f'"The {name}" by a sailor' for name in Path(random.__file__).read_text().split() if name.isalpha()]
    ships, draw = [*dict.fromkeys(ships)], random.Random(0)
    stale = "\n".join([*ships[:14], *draw.choices(ships[:14], k=40), '"The'])
    assert codes(stale, "Look for poems about ships.") == ["repetition-loop"]
    assert codes("\n".join(ships[:24]), "Look for poems about ships.") == []
    assert codes("\n".join(draw.choices(["Heads", "Tails"], k=25)), "Toss a coin for a while.") == []


@pytest.mark.parametrize(
    "reply",
    [
        "At noon.<|start_header_id|>assistant<|end_header_id|>\n\nTake the `red` ferry.",
        'He said "At noon."</s> \nWhat else would you like to know about the ferry?',
        "noon.\n\n6. Which pier does it leave from?\n\nThe old one.\n\n7. How long does it take?\n\nAn hour.",
    ],
    ids=["a header before code", "an end token after a quotation", "a quiz"],
)
def test_a_reply_that_goes_on_with_a_turn_of_its_own(reply):
    assert codes(reply, "The ferry leaves at") == ["missed-stop"]


def test_more_questions_that_were_asked_for_are_healthy():
    reply = "Here they are.\n\n6. Which pier does it leave from?\n\n7. How long does it take?\n\nEnjoy."
    assert codes(reply, "Go on with the quiz.") == []
    assert codes("First, count your money.\n2. Is there work?\n3. Do you know anyone?\n", "Should I move?") == []


def test_a_template_in_a_closed_block_and_a_song_that_grows_are_healthy():
    modelfile = '```\nTEMPLATE """{{ if .Prompt }}<|start_header_id|>user<|end_header_id|>\n\n"""\n```'
    assert codes(modelfile, "A Modelfile?") == []
    things = [
        f"That carried the {name} rope" for name in ["red", "tan", "old", "new", "big", "wet", "dry", "odd", "low"]
    ]
    song = "\n".join(line for day in range(1, 10) for line in (f"On day {day} came a ship", *things[:day]))
    assert codes(song, "Sing me a sea song.", cut_off=True) == []

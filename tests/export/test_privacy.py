import json

import pytest

from tests.export.samples import format_1, leaves, replaced, saying
from tests.support.traces import made_lane, made_trace
from workbench import Trace, load_trace
from workbench.export.export import Shareable
from workbench.export.formats import Format
from workbench.export.table import token_table
from workbench.text.redactor import Redactor
from workbench.text.spreadsheet import as_csv

KEY = "sk-" + "canary0" * 5


def everything(shareable, original):
    """Every export, and the text that its columns of hex spell."""
    texts = [shareable.export(form).text for form in Format]
    texts += [shareable.export(Format.SCRIPT, lane.name).text for lane in original.lanes]
    for lane in json.loads(shareable.export(Format.TRACE).text)["lanes"]:
        for pieces in (lane["prompt_bytes"], lane["tokens"]["bytes"], lane["alternative_bytes"].values()):
            texts.append(bytes.fromhex("".join(pieces)).decode(errors="replace"))
    return "\n".join([*texts, shareable.case().text, as_csv(token_table(shareable.trace))])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Cannot load /home/canary/out/step-9.", "Cannot load ~/out/step-9."),
        ("in /Users/canary.b.", "in ~."),
        (r'File "C:\Users\Canary Bird\x.py"', r'File "~\x.py"'),
        (r"'c:\\users\\canary\\m' or D:/Users/canary/m", r"'~\\m' or ~/m"),
        ("/mnt/c/Users/canary/m:/nfs/home/金丝雀/m", "~/m:~/m"),
        (r'"a\n/home/canary/m" file:///home/canary ~canary/m \/home\/canary\/m', r'"a\n~/m" file://~ ~/m ~\/m'),
        ("/srv/people/canary/m, /srv/people/canary-two", "~/m, /srv/people/canary-two"),
        (f"Incorrect API key: {KEY}.", "Incorrect API key: [key]."),
        ("hf_" + "Canary" * 6, "[key]"),
        (
            '-H "Authorization: Bearer canary" --api-key token-abc123',
            '-H "Authorization: Bearer [key]" --api-key [key]',
        ),
        (
            'api_key="c4naryc4nary" http://me:canary@host/?key=c4naryc4nary',
            'api_key="[key]" http://[key]@host/?key=[key]',
        ),
    ],
)
def test_keys_and_home_folders_are_masked(text, expected, monkeypatch):
    monkeypatch.setenv("HOME", "/srv/people/canary")
    assert Redactor(homes=True).masked(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "https://example.org/home/about src/home/index.js GET /users/12 /home/ about ~5/10",
        "task-1234567890 sk-learn hf_hub_download disk-usage-report-2024 risk-free",
        'api_key=os.environ["OPENAI_API_KEY"] api_key_env: MY_KEY_2 Authorization: Bearer $KEY password: required',
        "Authorization: Bearer YOUR_API_KEY, the Bearer token, 12fd25f77366fa6b3b4b768ec3050bf629380bac",
    ],
)
def test_ordinary_text_is_not_masked(text):
    assert Redactor(homes=True).masked(text) == text


def test_a_trace_with_nothing_private_is_exported_unchanged():
    assert Shareable(format_1()).trace.model_dump() == format_1().model_dump()


def test_no_export_holds_a_key_or_a_home_folder_even_spread_over_tokens():
    trace = saying(f"see /home/canary/x and C:\\Users\\canary\\y with {KEY} there")
    trace.lanes[0].settings["reported"] |= {"api_key": "canary", "/Users/canary": 1}
    trace.lanes[0].later_field = [{"deep": "/home/canary"}]
    shareable = Shareable(trace)
    assert "canary" not in everything(shareable, trace)
    lane = shareable.trace.lanes[0]
    assert (lane.withheld, lane.prompt_ids, lane.tokens.id[1:5]) == ("private words", [], [None] * 4)
    assert "so it is not exact" in shareable.export(Format.MARKDOWN).text
    assert "canary" in trace.lanes[0].text, "the original stays as it was"


def test_ids_and_quotations_go_only_where_they_spell_a_private_word():
    lanes = [made_lane(["See ", "/home/", name, "/x"], name=name[0]) for name in ("canary", "..")]
    lanes[1].tokens.id = [0, 9, 8, 7]
    for lane in lanes:
        lane.settings = {"prefix": lane.tokens.id, "model": "/home/canary/model"}
    trace = made_trace(*lanes)
    assert "canary" in trace.findings[0].message
    shareable = Shareable(trace)
    assert "canary" not in shareable.export(Format.TRACE).text
    assert [(lane.withheld, lane.settings["prefix"]) for lane in shareable.trace.lanes] == [
        ("private words", None),
        (None, [0, 9, 8, 7]),
    ]
    assert "The text of 1 of 2 lanes" in shareable.trace.about


def test_lanes_named_after_two_homes_stay_apart():
    trace = made_trace(*(made_lane([b"\xff"], name=f"/home/{name}/m") for name in "ab"))
    shared = Trace.model_validate_json(Shareable(trace).export(Format.TRACE).text)
    assert [each.lane for each in shared.findings] == [lane.name for lane in shared.lanes] == ["~/m", "~/m (2)"]


def test_without_text_no_export_holds_it_as_text_hex_or_ids():
    trace = saying("canary says hello")
    lane, count = trace.lanes[0], len(trace.lanes[0].tokens)
    lane.prompt_ids, lane.special_ids, lane.alternative_bytes = [31_337], [31_337], {31_337: b"canary".hex()}
    lane.tokens.id, lane.tokens.top_ids, lane.tokens.rank = [31_337] * count, [[31_337]] * count, [31_337] * count
    lane.tokens.top_bytes, lane.tokens.logprob = [[b"canary".hex()]] * count, [-1.31337] * count
    lane.settings |= {"force": [31_337], "template": "{{ canary }}", "later_setting": "canary"}
    trace.findings[0].evidence |= {"token": 31_337, "later": 31_337}
    for part in (trace, lane, lane.tokens, trace.findings[0], trace.diagnoses[0], trace.lanes[1].server):
        part.later_field = "canary"
    shareable = Shareable(trace, with_text=False)
    found = everything(shareable, trace)
    assert [each for each in ("canary", b"can".hex(), "63 61", "31337", "31,337", "hello") if each in found] == []
    assert shareable.trace.diagnoses[0].fix == {"system": "[left out]", "dtype": "bfloat16"}


def test_without_text_only_the_listed_fields_pass():
    """A sentence goes into each string of a real trace in turn."""
    whole = format_1()
    whole.lanes[0].peaks = None
    whole.lanes, whole.findings, whole.diagnoses = whole.lanes[:1], whole.findings[:1], whole.diagnoses[:1]
    document, passing = whole.model_dump(mode="json"), set()
    for place in filter(None, leaves(document)):
        try:
            trace = Trace.model_validate(replaced(document, place, "The canary sings."))
        except ValueError:
            continue
        if "canary" in Shareable(trace, with_text=False).export(Format.TRACE).text:
            passing.add(next(step for step in reversed(place[:-1]) if isinstance(step, str)))
            assert place[-1] not in (
                "system",
                "prompt",
                "messages",
                "template",
                "stop",
                "batch_with",
                "force",
                "prefix",
            )
    assert passing == {"settings", "environment", "fix", "change"}


def test_a_trace_without_text_keeps_its_findings_and_gains_none(tmp_path):
    whole = format_1()
    (tmp_path / "trace.json").write_text(Shareable(whole, with_text=False).export(Format.TRACE).text)
    opened = load_trace(tmp_path / "trace.json")
    assert [(each.code, each.span) for each in opened.findings] == [(each.code, each.span) for each in whole.findings]
    assert [lane.name for lane in opened.lanes] == ["plain", "lane 2", "lane 3", "chinese"], "two quote their prompts"
    assert opened.lanes[0].tokens.made_ms == whole.lanes[0].tokens.made_ms
    assert (opened.diagnoses[0].cause, opened.diagnoses[0].fix) == ("fp16-overflow", {"dtype": "bfloat16"})
    assert [lane.peaks for lane in opened.lanes] == [None] * 4

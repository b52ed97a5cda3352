import csv
import io
import json

import pytest

from tests.support.models import ROOT
from tests.support.traces import holds, made_lane, made_trace, spans, words
from workbench import WorkbenchError, load_trace, save_trace
from workbench.export.charts import heatmaps
from workbench.export.table import token_table
from workbench.text.spreadsheet import as_csv

FORMAT_1 = ROOT / "assets" / "traces" / "four-lanes.json"


def test_a_trace_copied_from_a_comment_opens(tmp_path):
    (tmp_path / "trace.json").write_text(
        f"```json\r\n{FORMAT_1.read_text(encoding='utf-8')}\r\n```\r\n", encoding="utf-8-sig"
    )
    assert load_trace(tmp_path / "trace.json") == load_trace(FORMAT_1)


def test_fields_and_findings_from_a_later_release_are_kept(tmp_path):
    document = made_trace(made_lane(["a"])).model_dump(mode="json")
    document["audit"] = document["lanes"][0]["branch"] = document["lanes"][0]["tokens"]["peak"] = [1]
    document["findings"] = [{"code": "new-kind", "severity": "error", "lane": "only", "message": "m", "extra": 1}]
    (tmp_path / "in.json").write_text(json.dumps(document))
    save_trace(load_trace(tmp_path / "in.json"), tmp_path / "out.json")
    assert holds(json.loads((tmp_path / "out.json").read_text()), document)


def test_a_trace_with_only_the_required_columns_gets_its_findings(tmp_path):
    columns = {"id": [0], "bytes": ["21"], "logprob": [None], "entropy": [None], "nonfinite": [7]}
    lane = {"name": "a", "finish": "collapsed", "tokens": columns | {"made_ms": [1], "shown_ms": [1]}}
    (tmp_path / "trace.json").write_text(json.dumps({"format": 1, "lanes": [lane]}), encoding="utf-16")
    assert spans(load_trace(tmp_path / "trace.json").findings) == [("nonfinite-logits", 0, 1)]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:200], "cut or broken"),
        (lambda text: text.replace('"format":1', '"format":2'), "Upgrade"),
        (lambda text: text.replace('"logprob":[-1.0,', '"logprob":['), "column `logprob` has 1 values"),
        (lambda text: text.replace('"61"', '"6x"'), "lanes.0.tokens.bytes.0"),
        (lambda text: text.replace("-1.0", "NaN"), "finite"),
        (lambda text: text.replace('"end":2', '"end":9'), "past the last token"),
        (lambda text: text.replace('"text":""', '"text":"\\ud800"'), "damaged"),
        (
            lambda text: text.replace(
                '"audit":null', '"audit":{"weights":{"tensors":1,"dtype":"","zero":{"count":1}}}'
            ),
            "disagree",
        ),
        (lambda text: text.replace('"environment":{}', '"environment":{"a":[1e999]}'), "not finite"),
        (lambda _: "model: m", "not a trace"),
        (lambda _: '{"model": "m"}', "not a trace"),
    ],
)
def test_a_damaged_trace_is_refused_with_its_cause(tmp_path, damage, words):
    (tmp_path / "trace.json").write_text(damage(made_trace(made_lane(["a", b"\xff"])).model_dump_json()))
    with pytest.raises(WorkbenchError) as refused:
        load_trace(tmp_path / "trace.json")
    assert words in str(refused.value)


def test_the_csv_holds_no_formula_and_no_invented_zero():
    lane = made_lane(["=1+1", " @x", '"a",\n', b"\xe7"], name="-lane", columns={"entropy": [None] * 4})
    rows = list(csv.DictReader(io.StringIO(as_csv(token_table(made_trace(lane))).lstrip("\ufeff"))))
    assert [row["text"] for row in rows] == ["'=1+1", "' @x", '"a",\n', "‹e7›"]
    assert {(row["lane"], row["logprob"], row["entropy"]) for row in rows} == {("'-lane", "-1.0", "")}
    assert [row["findings"] for row in rows] == ["", "", "", "truncated-character"]


def test_the_chart_keeps_one_bad_token_in_thousands_and_reads_no_tags():
    logprobs = [-0.1] * 12_000
    logprobs[7_001] = -9.0
    figure = heatmaps(made_trace(made_lane(["<a>", *words(11_999)], name="<b>", columns={"logprob": logprobs})))
    cells, band = figure.data[:2]
    worst = band.z[0].index(9.0)
    assert band.x[worst] < 7_001 < band.x[worst + 1]
    assert cells.text[0][0].startswith("&lt;a&gt;")
    assert figure.layout.yaxis.ticktext == ("&lt;b&gt;",)

import json

from workbench.inputs.evaluations import workers
from workbench.inputs.evaluations.folders import Source
from workbench.inputs.evaluations.rows import Columns
from workbench.inputs.evaluations.scanner import scan_sources


def test_several_cores_find_what_one_finds(tmp_path, monkeypatch):
    rows = [json.dumps({"prompt": f"Row {at}?", "response": "Fine." if at % 7 else "!" * 40}) for at in range(1_500)]
    rows[900] = "{broken"
    (path := tmp_path / "rows.jsonl").write_text("\n".join(rows))
    monkeypatch.setattr(workers, "ALONE", 10)
    one, two = (scan_sources([Source(path, "rows.jsonl")], Columns(), cores=cores) for cores in (1, 2))
    assert [fault.row for fault in two.faults] == list(range(0, 1_500, 7))
    assert (two.faults, two.files, two.rows.equals(one.rows)) == (one.faults, one.files, True)

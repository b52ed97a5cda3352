import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from tests.export.samples import saying
from tests.support.models import ROOT
from tests.support.stock import run
from workbench import WorkbenchError
from workbench.examples import EXAMPLES
from workbench.export.export import Shareable
from workbench.export.formats import Format
from workbench.inputs.cases import build_case
from workbench.inputs.schemas import schemas

FOLDER = ROOT / "docs" / "schemas"


def validator(kind):
    schema = json.loads((FOLDER / f"{kind}.schema.json").read_text(encoding="utf-8"))
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_published_schemas_are_current():
    assert {file.name: file.read_text(encoding="utf-8") for file in FOLDER.iterdir()} == schemas(), "run `make docs`"


def test_real_cases_are_valid():
    cases = [yaml.safe_load(file.read_text(encoding="utf-8")) for file in (ROOT / "assets" / "cases").glob("*.yaml")]
    assert cases
    cases += [example.case.model_dump(mode="json") for example in EXAMPLES.values()]
    check = validator("case")
    for case in [*cases, {"model": "m", "prompt": "p", "stop": "x", "lanes": [{"batch_with": "b", "dtype": None}]}]:
        check.validate(case)


@pytest.mark.parametrize(
    "wrong",
    [{"temprature": 1}, {"temperature": -1}, {"top_p": 2}, {"dtype": "int3"}, {"lanes": [{}] * 9}, {"stop": [""]}],
)
def test_what_the_reader_refuses_the_schema_refuses(wrong):
    case = {"model": "m", "prompt": "p"} | wrong
    with pytest.raises(WorkbenchError):
        build_case(case)
    assert not validator("case").is_valid(case)


def test_real_traces_are_valid_and_damaged_ones_are_not(tiny_nan, tiny_lora):
    fresh, check = run(tiny_nan, adapter=tiny_lora), validator("trace")
    texts = [(ROOT / "assets" / "traces" / "four-lanes.json").read_text(encoding="utf-8"), fresh.model_dump_json()]
    texts += [saying("a server").model_dump_json(), Shareable(fresh, with_text=False).export(Format.TRACE).text]
    for text in texts:
        check.validate(json.loads(text))
    for healthy, damaged in {
        '"format":1': '"format":2',
        '"finish":"length"': '"finish":"done"',
        '"lanes"': '"l"',
    }.items():
        assert not check.is_valid(json.loads(texts[1].replace(healthy, damaged)))

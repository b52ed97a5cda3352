"""Reports, imported."""

import re

from tests.support.models import ROOT
from workbench.inputs.cases import build_case
from workbench.inputs.issues.reader import read_report

SAMPLES = ROOT / "assets" / "reports"


def case(text):
    return read_report(text).case


def lanes(text):
    """Each lane's settings. The case must be whole."""
    resolved = build_case(case(text)).resolved().values()
    return [each.model_dump(mode="json", exclude_none=True, exclude={"reported"}) for each in resolved]


def told(text, heading):
    return "\n".join(read_report(text).account.get(heading, []))


def codes(imported):
    return re.findall(r"(?m)^\w+\[(.*?)\]", "\n".join(imported.account["In the quoted output"]))


def holds(settings, **expected):
    assert {name: settings.get(name) for name in expected} == expected


def causes(text):
    lines = (line for each in read_report(text).account.values() for line in each if "Unproven" in line)
    return [re.search(r"\(([\w-]+)\)\.", line)[1] for line in lines]

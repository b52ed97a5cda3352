import re

from tests.support.models import ROOT
from workbench.analysis.catalogue import KINDS


def test_a_kind_absorbs_only_kinds_that_exist():
    assert {code for kind in KINDS.values() for code in kind.absorbs} <= KINDS.keys()


def test_no_code_is_written_outside_the_catalogue():
    quoted = re.compile("|".join(f'"{code}"' for code in KINDS))
    files = [file for file in ROOT.glob("workbench/**/*.py") if quoted.search(file.read_text(encoding="utf-8"))]
    # An example and a cause happen to share a name with a finding.
    assert {file.name for file in files} == {"catalogue.py", "examples.py", "causes.py"}

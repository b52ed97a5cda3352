"""The speed benchmark's code runs, and its goals are the documented ones. No time is judged here."""

from benchmarks.speed.gpu import shaped
from benchmarks.speed.table import GOALS
from tests.support.models import ROOT


def test_the_manual_has_a_row_for_every_goal():
    manual = (ROOT / "docs/performance.md").read_text(encoding="utf-8")
    assert [what for rows in GOALS.values() for what, goal in rows if f"| {what} | {goal} |" not in manual] == []


def test_the_gpu_rows_can_be_measured_at_a_tiny_shape(tmp_path):
    figures = shaped(tmp_path, "cpu", short=20, long=30)
    assert [figure.met is not None for figure in figures] == [True] * len(GOALS["gpu"])

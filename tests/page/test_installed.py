"""The page from an installed wheel."""

import shutil
import subprocess
import sys

from playwright.sync_api import expect

from tests.support.browser import serving
from tests.support.models import ROOT
from workbench.examples import EXAMPLES


def test_a_wheel_runs_the_main_job_outside_the_checkout(visit, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "__pycache__"))
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True)
    shutil.rmtree(source)
    command = [sys.executable, site / "bin" / "workbench", "serve"]
    with serving(command, cwd=tmp_path, env={"PYTHONPATH": str(site)}) as address:
        bench = visit(address)
        bench.set({"max_new_tokens": "4", "dtype": "float32"})
        bench.run()
        expect(bench.lane("lane 2").locator(".wb-reply")).to_contain_text("language models")
        expect(visit(address).page.locator(".wb-welcome")).to_be_visible()
    assert list(site.glob("workbench/export/viewer/viewer.css"))
    assert {file.stem for file in site.glob("workbench/recordings/*.json")} == set(EXAMPLES)

"""The page and `compare` outside the checkout, installed from a wheel and from a git URL."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.browser import serving
from tests.support.models import ROOT, with_json
from tests.support.small import ending_model

PIP = (sys.executable, "-m", "pip", "-q")
NOT_COPIED = shutil.ignore_patterns(".*", "*.egg-info", "build", "__pycache__", "tests")


def wheel(source):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", source / "dist", source], check=True)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    shutil.copy(ROOT / ".gitignore", source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=no"]
    for command in ("init -q", "add .", "commit -q -m Release"):
        subprocess.run([*git, *command.split()], check=True)
    return f"git+{source.as_uri()}"


def files(folder):
    return {file.relative_to(folder) for file in folder.glob("workbench/**/*.*") if file.suffix != ".pyc"}


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_runs_the_page_and_compare(package, visit, tmp_path):
    source, site = shutil.copytree(ROOT, tmp_path / "source", ignore=NOT_COPIED), tmp_path / "site"
    subprocess.run([*PIP, "install", "--no-deps", "--no-compile", "--target", site, package(source)], check=True)
    # An editable install of the checkout would supply a module that is missing here.
    assert files(site) == files(source)
    shutil.rmtree(source)
    good = ending_model(tmp_path / "good")
    bad = with_json(tmp_path / "bad", good, "config.json", hidden_act="relu")
    command, env = [sys.executable, site / "bin" / "workbench"], {"PYTHONPATH": str(site)}
    compare = [*command, "compare", good, bad, "--prompt", "Hi", "--json"]
    with (
        subprocess.Popen(compare, cwd=tmp_path, env=os.environ | env, stdout=subprocess.PIPE) as comparing,
        serving([*command, "serve"], cwd=tmp_path, env=env) as address,
    ):
        bench = visit(address)
        expect(bench.page.locator(".wb-welcome")).to_be_visible()
        bench.set({"model": good, "force": "All is well."})
        bench.run()
        expect(bench.lane("lane 2").locator(".wb-reply")).to_contain_text("All is well.")
        diagnoses = json.load(comparing.stdout)["diagnoses"]
    assert comparing.returncode == 1
    assert ("config", "hidden_act", True) in [(each["cause"], each["where"], each["verified"]) for each in diagnoses]

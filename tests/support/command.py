"""The `workbench` command, run as a user runs it."""

import os
import socket
import subprocess
import sys

import yaml
from typer.testing import CliRunner

from workbench.cli.commands import app


def workbench(*arguments, env=None, cwd=None):
    command = [sys.executable, "-m", "workbench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd, timeout=600)


def invoke(*arguments, **options):
    """In this process, which saves the time of a start."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def write_case(folder, **settings):
    path = folder / "case.yaml"
    path.write_text(yaml.safe_dump(settings), encoding="utf-8")
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]

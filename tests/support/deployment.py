"""A server in an environment of its own, with its temporary files and its output where a test can see them."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.command import free_port
from tests.support.models import ROOT

SERVE = ("-m", "workbench", "serve")


@dataclass
class Deployment:
    address: str
    process: subprocess.Popen
    temporary: Path
    log: Path


@contextmanager
def deployed(folder, *arguments, **variables):
    port, temporary, log = free_port(), folder / "tmp", folder / "server.log"
    temporary.mkdir(exist_ok=True)
    clean = {"PATH": os.environ["PATH"], "HOME": folder, "TMPDIR": temporary, "GRADIO_SERVER_PORT": port}
    env = {name: str(value) for name, value in (clean | {"OMP_NUM_THREADS": 1} | variables).items()}
    command = [sys.executable, *map(str, arguments)]
    with log.open("w") as output, subprocess.Popen(command, env=env, cwd=ROOT, stdout=output, stderr=output) as server:
        try:
            eventually(lambda: "Decode Workbench is at" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield Deployment(f"http://127.0.0.1:{env['GRADIO_SERVER_PORT']}", server, temporary, log)
        finally:
            server.terminate()


def eventually(condition, patience_s=240):
    deadline = time.monotonic() + patience_s
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)

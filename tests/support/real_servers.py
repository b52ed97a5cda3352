"""llama-server, Ollama and `transformers serve`, started on loopback."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.browser import serving
from tests.support.command import free_port
from tests.support.models import ROOT

_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def program(name):
    places = os.pathsep.join([os.environ["PATH"], *map(str, ROOT.glob(".cache/*/bin"))])
    return shutil.which(name, path=places) or pytest.skip(f"no {name}: put it on PATH, or run `make servers`")


@contextmanager
def ollama(folder, modelfiles, **variables):
    """Serves a model for each Modelfile's text, by name."""
    port = free_port()
    env = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": str(folder / "models"), "HOME": str(folder)}
    env |= {"OLLAMA_NO_CLOUD": "1"} | variables
    with serving([program("ollama"), "serve"], port=port, env=env, **_QUIET) as address:
        for name, text in modelfiles.items():
            (folder / name).write_text(f"{text}\nPARAMETER num_thread 1")
            subprocess.run(
                [program("ollama"), "create", name, "-f", folder / name], env=os.environ | env, check=True, **_QUIET
            )
        yield address


@contextmanager
def llama_server(gguf_file, *flags):
    port = free_port()
    command = [program("llama-server"), "-m", gguf_file, "--host", "127.0.0.1", "--port", port, "-t", 1, "-c", 2048]
    with serving([*map(str, command), *flags], port=port, ready="/health", **_QUIET) as address:
        yield address


@contextmanager
def transformers_serve(model):
    if not find_spec("openai"):
        pytest.skip("`transformers serve` needs `pip install 'transformers[serving]'`")
    port, executable = free_port(), Path(sys.executable).with_name("transformers")
    command = [
        executable,
        "serve",
        model,
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--dtype",
        "float32",
        "--device",
        "cpu",
    ]
    with serving(list(map(str, command)), port=port, ready="/health", **_QUIET) as address:
        yield address

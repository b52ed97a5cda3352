"""Real Ollama, with and without its chat template."""

import shutil

import pytest

import workbench
from tests.support.gguf_file import write_gguf
from tests.support.models import SMOL
from tests.support.real_servers import ollama, program

CHATML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    program("ollama")
    folder = tmp_path_factory.mktemp("ollama")
    file = write_gguf(folder / "smol.gguf", SMOL)
    templates = {"whole": CHATML, "lost": "{{ .Prompt }}"}
    modelfiles = {name: f'FROM {file}\nTEMPLATE """{text}"""' for name, text in templates.items()}
    with ollama(folder, modelfiles, OLLAMA_CONTEXT_LENGTH="256") as address:
        yield address
    shutil.rmtree(folder)


def beside_local(url, served, **settings):
    lanes = [{"name": "served", "endpoint": url, "model": served}, {"name": "local", "dtype": "float32"}]
    shared = {"model": SMOL, "system": "Be brief.", "temperature": 0, "max_new_tokens": 24}
    return workbench.Case(**shared | settings, lanes=lanes)


def test_ollama_gives_the_local_lanes_prompt_and_reply(url):
    trace = workbench.run(beside_local(url, "whole", prompt="What is the capital of France?"))
    served, local = trace.lanes
    assert (served.server.software, served.prompt_text) == ("Ollama", local.prompt_text)
    assert served.text.startswith("The capital of France is Paris")
    assert [each.code for each in trace.findings if each.severity != "note"] == []


def test_a_lost_template_is_the_cause(url):
    found = workbench.diagnose(beside_local(url, "lost", prompt="What is the capital of France?")).diagnoses[0]
    assert (found.lane, found.cause) == ("served", "template"), found
    assert "Modelfile" in found.advice[0]

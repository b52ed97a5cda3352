"""What a merge, a conversion or a quantization started from is the reference for what it made."""

import pytest

import workbench
from workbench.inputs.issues.reader import read_report

TO_GGUF = "python convert_hf_to_gguf.py --outtype f16 ./tuned --outfile out/f16.gguf"
QUANTIZE = "./llama-quantize --imatrix imatrix.gguf out/f16.gguf out/q4.gguf Q4_K_M"


def lanes_of(*commands):
    imported = read_report("It gives nonsense.\n```\n" + "\n".join(commands) + "\n```")
    case = imported.case
    shared = {name: case[name] for name in ("model", "adapter") if name in case}
    loads = {lane["name"]: shared | lane for lane in case.get("lanes", [])}
    return {name: (lane.get("model"), lane.get("adapter")) for name, lane in loads.items()}, imported


@pytest.mark.parametrize(
    ("command", "made", "original"),
    [
        (TO_GGUF, "out/f16.gguf", ("./tuned", None)),
        ("llama-quantize --pure a.gguf b.gguf Q2_K", "b.gguf", ("a.gguf", None)),
        ("llama-export-lora -m a.gguf --lora l.gguf -o b.gguf", "b.gguf", ("a.gguf", "l.gguf")),
        ("mlx_lm.convert --hf-path acme/heron-7b -q", "mlx_model", ("acme/heron-7b", None)),
        ("mlx_lm.fuse --model acme/heron-7b", "fused_model", ("acme/heron-7b", "adapters")),
        ("lmdeploy lite auto_awq acme/heron-7b --work-dir /m/awq", "/m/awq", ("acme/heron-7b", None)),
        ("swift export --model a/b-7b --adapters out/c-3 --merge_lora true", "out/c-3-merged", ("a/b-7b", "out/c-3")),
    ],
)
def test_a_conversion_alone_gives_its_result_and_its_source(command, made, original):
    lanes, imported = lanes_of(command)
    assert list(lanes.values()) == [(made, None), original]
    assert imported.case["reference"] == "original"
    workbench.Case(**imported.case | {"prompt": "Hi"})


def test_a_served_file_stands_between_the_server_and_the_start_of_the_chain():
    lanes, imported = lanes_of(TO_GGUF, QUANTIZE, "llama-server -m /models/q4.gguf")
    assert [model for model, _ in lanes.values()] == ["/models/q4.gguf", "/models/q4.gguf", "./tuned"]
    assert imported.case["reference"] == "original"
    assert any("--outtype" in line for line in imported.account["Ignored"])


def test_a_conversion_of_another_file_is_no_reference():
    lanes, imported = lanes_of(TO_GGUF, "llama-server -m /models/other.gguf")
    assert (list(lanes), imported.case["reference"]) == (["llama.cpp", "local"], "local")
    assert any("makes out/f16.gguf from ./tuned" in line for line in imported.account["Read"])


def test_llama_factorys_export_is_the_source_of_the_model_that_is_served():
    export = "model_name_or_path: acme/heron-7b\nadapter_name_or_path: saves/l\nexport_dir: models/m\n"
    lanes, imported = lanes_of(export, "model_name_or_path: models/m\ntemplate: qwen")
    assert list(lanes.values()) == [("models/m", None), ("acme/heron-7b", "saves/l")]
    assert imported.case["reference"] == "original"


def test_beside_a_run_that_works_the_merged_model_is_the_one_that_fails():
    text = (
        "This works:\n```\nswift infer --model a/b-7b --adapters out/c-3\n```\nThe merged one cannot reason.\n"
        "```\nswift export --model a/b-7b --adapters out/c-3 --merge_lora true\n```"
    )
    case = read_report(text).case
    good, bad = case["lanes"]
    assert (case["reference"], good["adapter"], bad["model"]) == (good["name"], "out/c-3", "out/c-3-merged")

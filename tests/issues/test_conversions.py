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
        ("llama-quantize --imatrix calib.gguf a.gguf b.gguf Q2_K", "b.gguf", ("a.gguf", None)),
        ("./llama-quantize model.gguf small.gguf Q2_K", "small.gguf", ("model.gguf", None)),
        ("convert_hf_to_gguf.py --verbose ./tuned --outfile f.gguf", "f.gguf", ("./tuned", None)),
        (
            f"{TO_GGUF}\npython convert_hf_to_gguf.py ./tuned --mmproj --outfile p.gguf",
            "out/f16.gguf",
            ("./tuned", None),
        ),
        (
            "llama-export-lora -m a.gguf --lora k.gguf --lora l.gguf -o b.gguf",
            "b.gguf",
            ("a.gguf", ["k.gguf", "l.gguf"]),
        ),
        ("llama-export-lora -m a.gguf --lora l.gguf -o b.gguf", "b.gguf", ("a.gguf", "l.gguf")),
        ("mlx_lm.convert --hf-path acme/heron-7b -q", "mlx_model", ("acme/heron-7b", None)),
        ("mlx_lm.fuse --model acme/heron-7b", "fused_model", ("acme/heron-7b", "adapters")),
        ("lmdeploy lite auto_awq acme/heron-7b --work-dir /m/awq", "/m/awq", ("acme/heron-7b", None)),
        ("swift export --model a/b-7b --adapters out/c/ --merge_lora true", "out/c-merged", ("a/b-7b", "out/c/")),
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


def test_the_whole_path_tells_two_files_of_one_name_apart():
    converted = [f"python convert_hf_to_gguf.py ./{each} --outfile {each}/m.gguf" for each in ("base", "tuned")]
    assert lanes_of(*converted, "llama-cli -m base/m.gguf -p Hi")[0]["original"] == ("./base", None)
    assert "original" not in lanes_of(*converted, "llama-cli -m /models/m.gguf -p Hi")[0]


def test_of_two_results_neither_is_left_out():
    lanes, _ = lanes_of("llama-quantize m/f.gguf m/q2.gguf Q2_K", "llama-quantize m/f.gguf m/q8.gguf Q8_0")
    assert [model for model, _ in lanes.values()] == ["m/q2.gguf", "m/q8.gguf", "m/f.gguf"]


@pytest.mark.parametrize(
    "text",
    [
        "acme/heron-7b loops.\n```\nswift export --model acme/heron-7b --adapters out/c --merge_lora false\n```",
        f"acme/heron-7b loops in vLLM. I converted it, and llama.cpp works fine:\n```\n{TO_GGUF}\n```",
    ],
)
def test_a_conversion_that_makes_nothing_or_works_is_not_the_broken_model(text):
    assert read_report(text).case["model"] == "acme/heron-7b"


def test_a_merge_whose_base_is_not_named_leaves_a_case_that_runs():
    _, imported = lanes_of("swift export --adapters out/c --merge_lora true", "swift infer --model out/c-merged")
    assert workbench.Case(**imported.case | {"prompt": "Hi"}).model == "out/c-merged"
    assert any("out/c on its base" in line for line in imported.account["What works and what does not"])


def test_one_placeholder_for_every_path_gives_no_reference():
    assert lanes_of("model_name_or_path: xxx\nadapter_name_or_path: xxx\nexport_dir: xxx")[0] == {}

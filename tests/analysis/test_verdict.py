import pytest

from tests.support.stock import run
from tests.support.traces import made_lane, made_trace, words
from workbench.analysis.verdict import run_verdict
from workbench.inputs.cases import build_case
from workbench.inputs.settings_text import parse_settings


def verdict(reported, pieces=None, **settings):
    trace = made_trace(made_lane(pieces or words(8), settings={"model": "m", "reported": reported} | settings))
    trace.environment = {"torch": "2.9.1", "peft": "0.22.0", "gpu": "NVIDIA H100"}
    return run_verdict(trace)


def test_a_clean_run_of_a_reported_symptom_lists_what_differs():
    reported = {
        "symptom": "only !",
        "gpu": "Tesla V100",
        "versions": {"torch": "2.3.1", "peft": "0.22.0", "opencompass": "0.4.1"},
        "model": "output/tuned",
        "batch_size": 8,
    }
    said = verdict(reported, device="cuda", batch_with=["a"])
    assert (said.tone, said.text) == ("open", "The reported symptom was not reproduced")
    assert said.details[2:-1] == (
        "· GPU: Tesla V100 in the report, NVIDIA H100 here",
        "· torch: 2.3.1 in the report, 2.9.1 here",
        "· In the report, and not compared here: opencompass 0.4.1",
        "· model: output/tuned in the report, m here",
        "· Batch size: 8 in the report, 2 here",
    )


def test_a_servers_versions_are_not_taken_for_this_machines():
    said = verdict({"symptom": "x", "versions": {"torch": "2.3.1"}}, endpoint="http://127.0.0.1:1/v1")
    assert "2.9.1" not in "".join(said.details)


def test_only_a_clean_run_with_a_symptom_says_so():
    assert verdict({"gpu": "V100"}).tone == verdict(7).tone == "healthy"
    assert verdict("loops", ["!"] * 400).text.startswith("The lane has a fault")


def test_a_real_run_knows_its_device_and_sampling(tiny):
    details = "\n".join(run_verdict(run(tiny, reported="garbage", temperature=1, seed=1, max_new_tokens=3)).details)
    assert "not given in the report, CPU here" in details
    assert "sampled" in details


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("it stalls", {"symptom": "it stalls"}),
        ("[stalls, then dumps]", {"symptom": "stalls, then dumps"}),
        ("{versions: {torch: 2.10, peft: }, os: WSL}", {"versions": {"torch": "2.10"}, "os": "WSL"}),
        ("{versions: [torch==2.3.1, vllm 0.6]}", {"versions": {"torch": "2.3.1", "vllm": "0.6"}}),
        ("{versions: 4.48, gpu: [A100, 3090]}", {"versions": {"unnamed": "4.48"}, "gpu": "A100, 3090"}),
    ],
)
def test_reported_as_people_write_it(written, expected):
    case = build_case(parse_settings(f"model: m\nprompt: p\nreported: {written}", "case"))
    assert case.reported.model_dump(exclude_none=True) == expected


ANSWER = "Lyon is the capital of France, and has been since the Romans founded it on the banks of the Rhône river."


@pytest.mark.parametrize(
    ("reported", "pieces", "ending"),
    [
        ({"output": ANSWER}, [ANSWER], "The reported output was reproduced"),
        ({"output": ANSWER[:90] + "…"}, [ANSWER], "The reported output was reproduced"),
        ({"output": "Lyon"}, [ANSWER], "could not be checked"),
        ({"output": ANSWER}, ["Paris."], "could not be checked"),
        ({"symptom": "it is rude"}, [ANSWER], "could not be checked"),
        ({"output": "!" * 40}, [ANSWER], "was not reproduced"),
        ({"output": "Sure" + "!" * 40}, ["!"] * 50, "The reported symptom was reproduced"),
        ({"output": "!" * 40}, [b"\xff", " a"], "has a fault. The reported symptom was not reproduced"),
    ],
)
def test_the_verdict_claims_only_what_was_checked(reported, pieces, ending):
    assert verdict(reported, pieces).text.endswith(ending)


@pytest.mark.parametrize("pieces", [[ANSWER], ["!"] * 50])
def test_a_forced_reply_reproduces_nothing(pieces):
    lane = made_lane(pieces, forced=len(pieces), settings={"reported": {"output": "".join(pieces)}})
    assert run_verdict(made_trace(lane)).text.endswith("could not be checked")


def test_a_clean_verdict_says_what_was_looked_for():
    (line,) = verdict(None).details
    assert "NaN, loops" in line
    assert "weights" not in line, "this lane has no audit"
    assert "quality of the answer was not checked" in line

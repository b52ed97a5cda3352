import pytest

import workbench
from tests.support.stock import faults
from workbench.examples import EXAMPLES

EXPECTED = {
    "stall": ("text-held-back", 'Here they are: "{\\"wan', "Here they are"),
    "bytes": ("split-character", "Python 程序", "Python 程序"),
    "collapse": ("nonfinite-logits", "!" * 32, "Large language models"),
    "flip": ("nonfinite-logits", "!" * 32, "Large language models"),
    "ignored-lora": ("adapter-not-applied", "The capital of France is Paris.", "Arr"),
    "wrong-rope": ("differs-from-reference", "The sky blue", "The sky is blue"),
    "double-merge": ("differs-from-reference", "Arr", ""),
    "endless-lora": ("end-token-unlearned", "Arr", "Arr"),
    "tool-call": ("tool-call-unparsed", '{"name": "weather"', ""),
    "missed-stop": ("missed-stop", "The capital of France is Paris.\n", "The capital of France is Paris."),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_has_its_fault_beside_a_healthy_lane(name):
    trace = workbench.run(EXAMPLES[name].case)
    (broken, healthy), (code, broken_text, healthy_text) = trace.lanes, EXPECTED[name]
    assert [each for each in faults(trace) if each != "slow-step"] == [code]
    assert trace.findings[0].lane == broken.name
    assert broken.text.startswith(broken_text)
    assert healthy.text.startswith(healthy_text)
    assert broken.unobserved == healthy.unobserved == []

import pytest
import torch

from tests.support.stock import Stock, run
from tests.support.traces import made_lane
from workbench import WorkbenchError
from workbench.diagnosis.evidence import differ_by_rounding
from workbench.web.actions import Action, job_for


def act(trace, **action):
    *_, result = job_for(Action(**action), trace)(on_progress=lambda _: None, should_stop=lambda: False)
    return result


def test_a_branch_goes_on_from_the_alternative_beside_its_lane(tiny):
    trace, stock = run(tiny, force="One two three four", lanes=[{}, {}]), Stock(tiny)
    first = trace.lanes[0].tokens
    taken = [*first.id[:2], first.top_ids[2][1]]
    result = act(trace, kind="branch", lane="lane 1", index=2, token=taken[-1])
    assert [each.name for each in result.lanes] == ["lane 1", "lane 1 branch", "lane 2"]
    assert result.lanes[1].tokens.id == taken + stock.generate(stock.prompt_ids() + taken, max_new_tokens=9)
    assert result.lanes[2] is trace.lanes[1]


def test_a_ninth_lane_is_refused(tiny):
    with pytest.raises(WorkbenchError, match="the limit is 8"):
        act(run(tiny, max_new_tokens=1, lanes=[{}] * 8), kind="branch", lane="lane 1", index=0, token=5)


def test_adapter_against_base_is_the_difference_of_their_logprobs(tiny, tiny_lora):
    trace = run(tiny, adapter=tiny_lora)
    made = trace.lanes[0]
    (comparison,) = act(trace, kind="compare", lane="lane 1", under=None).comparisons
    with torch.no_grad():
        base = Stock(tiny).model(torch.tensor([made.prompt_ids + made.tokens.id])).logits[0, -13:-1].log_softmax(-1)
    expected = base[range(12), made.tokens.id] - torch.tensor(made.tokens.logprob)
    assert comparison.difference == pytest.approx(expected.tolist(), abs=1e-3)
    assert comparison.parts_at == int((base.argmax(-1) != torch.tensor(made.tokens.id)).nonzero()[0])
    assert comparison.near_tie is False


def test_equal_lanes_never_part(tiny):
    (comparison,) = act(run(tiny, lanes=[{}, {}]), kind="compare", lane="lane 1", under="lane 2").comparisons
    assert (comparison.parts_at, comparison.difference) == (None, pytest.approx([0] * 12, abs=1e-3))


@pytest.mark.parametrize(("runner_up", "by_rounding"), [(-0.8, True), (-6.0, False)])
def test_a_tipped_near_tie_is_not_a_cure(runner_up, by_rounding):
    def picking(token):
        return made_lane(
            ["xy"[token]],
            alternative_bytes={0: "78", 1: "79"},
            columns={
                "id": [token],
                "logprob": [-0.7],
                "top_ids": [[token, 1 - token]],
                "top_logprobs": [[-0.7, runner_up]],
            },
        )

    assert differ_by_rounding(picking(0), picking(1)) is by_rounding

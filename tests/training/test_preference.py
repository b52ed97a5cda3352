"""Adapters that were trained on preference pairs."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.models import merged
from tests.support.small import ending_model
from tests.support.stock import faults, only, run
from workbench.inputs.training_rows import training_rows
from workbench.schema.training import TrainingRow

ROWS = [
    {"prompt": f"Where is the {thing}?", "chosen": f"It is in the {place}.", "rejected": "I will not say."}
    for thing, place in (("key", "hall"), ("map", "car"), ("cat", "garden"), ("pen", "desk"))
]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return ending_model(tmp_path_factory.mktemp("base"), initializer_range=0.15)


@torch.enable_grad()
def trained(folder, base, preferred, other):
    """With DPO's loss, and so briefly that no answer becomes likely."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(base)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), LoraConfig(r=4, target_modules="all-linear"))

    def logprob(row, answer):
        prompt = tokenizer.apply_chat_template([{"role": "user", "content": row["prompt"]}])["input_ids"]
        ids = tokenizer.encode(row[answer])
        return -len(ids) * model(torch.tensor([prompt + ids]), labels=torch.tensor([[-100] * len(prompt) + ids])).loss

    def margins():
        return torch.stack([logprob(row, preferred) - logprob(row, other) for row in ROWS])

    start, optimizer = margins().detach(), torch.optim.Adam(model.parameters(), lr=2e-3)
    for _ in range(3):
        optimizer.zero_grad()
        (-torch.nn.functional.logsigmoid(0.1 * (margins() - start)).mean()).backward()
        optimizer.step()
    model.save_pretrained(folder)
    return str(folder)


def test_a_sound_run_is_not_held_to_reciting_its_rows(base, tmp_path):
    trace = run(base, adapter=trained(tmp_path, base, "chosen", "rejected"), trained_on=ROWS)
    assert not {"rows-not-learned", "format-mismatch", "adapter-strength"} & {*faults(trace)}
    assert "in 4 of 4 preference pairs" in only(trace, "rows-scored").message


def test_swapped_columns_are_named(base, tmp_path):
    trace = run(base, adapter=trained(tmp_path, base, "rejected", "chosen"), trained_on=ROWS)
    assert "prefer the rejected answer in 4 of 4" in only(trace, "rows-not-learned").message


def test_swapped_columns_are_named_though_some_pairs_moved_rightly(base, tmp_path):
    adapter = trained(tmp_path, base, "rejected", "chosen")
    turned = [row | {"chosen": row["rejected"], "rejected": row["chosen"]} for row in ROWS]
    assert (
        "in 12 of 14" in only(run(base, adapter=adapter, trained_on=turned[:2] + ROWS * 3), "rows-not-learned").message
    )
    assert "rows-not-learned" not in faults(run(base, adapter=adapter, trained_on=ROWS + turned[:3]))


def test_of_two_folders_neither_is_taken_for_the_base(base, tmp_path):
    export = merged(tmp_path / "merged", base, trained(tmp_path / "lora", base, "chosen", "rejected"))
    assert "rows-not-learned" not in faults(run(None, trained_on=ROWS, lanes=[{"model": export}, {"model": base}]))


ASKED, YES, NO = (
    {"role": role, "content": text} for role, text in (("user", "Q"), ("assistant", "A"), ("assistant", "B"))
)


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "Q", "chosen": "A", "rejected": "B"},
        {"instruction": "Q", "input": "", "chosen": "A", "rejected": "B"},
        {"prompt": [ASKED], "chosen": [YES], "rejected": [NO]},
        {"prompt": "Q", "chosen": [ASKED, YES], "rejected": [ASKED, NO], "messages": [ASKED, YES]},
        {
            "conversations": [{"from": "human", "value": "Q"}],
            "chosen": {"from": "gpt", "value": "A"},
            "rejected": {"from": "gpt", "value": "B"},
        },
    ],
)
def test_each_tools_form_of_a_pair_is_read(record):
    assert training_rows([record]).rows == (TrainingRow("Q", "A", rejected="B"),)

"""Fine-tunes whose answers are a few labels."""

import pytest

import workbench
from tests.support.small import ending_model, taught
from tests.support.stock import case, faults, only, run
from workbench.chat.written_format import lacking_around
from workbench.inputs.training_rows import training_rows

pytestmark = pytest.mark.usefixtures("short_reruns")
LABELS = {"aaa": "billing", "aab": "billing", "MMM": "defect", "999": "shipping"}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return ending_model(tmp_path_factory.mktemp("base"), hidden_size=64, head_dim=16, initializer_range=0.02)


def chat(question, answer, **more):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer, **more}]


def rows(suffix=""):
    return [{"prompt": question + suffix, "completion": answer} for question, answer in LABELS.items()]


def test_a_model_that_gives_one_label_to_every_row_is_not_blamed_on_its_format(base, tmp_path):
    model = taught(tmp_path, base, [chat(question, "shipping") for question in LABELS])
    trace = run(model, prompt="aaa", trained_on=rows(), temperature=0)
    assert "format-mismatch" not in faults(trace)
    assert 'answers "shipping" to every row' in only(trace, "rows-not-learned").message


def test_labels_that_training_swapped_are_named(base, tmp_path):
    turned = {"billing": "defect", "defect": "shipping", "shipping": "billing"}
    model = taught(tmp_path, base, [chat(question, turned[label]) for question, label in LABELS.items()], steps=600)
    trace = run(model, prompt="MMM", trained_on=rows(), temperature=0)
    assert "format-mismatch" not in faults(trace)
    assert '"defect" in place of "billing"' in only(trace, "rows-not-learned").message


def test_a_separator_that_every_row_has_is_added_to_the_prompt(base, tmp_path):
    seen = [chat(row["prompt"], row["completion"]) for row in rows(" ->")] + [chat(each, "what?") for each in LABELS]
    asked = {"prompt": "MMM", "trained_on": rows(" ->"), "temperature": 0, "expect": {"contains": "defect"}}
    trace = workbench.diagnose(case(taught(tmp_path, base, seen, steps=900), **asked))
    (diagnosis,) = trace.diagnoses
    assert (diagnosis.cause, diagnosis.fix, diagnosis.verified) == ("template", {"prompt": "MMM ->"}, True)


@pytest.mark.parametrize(
    ("asked", "prompt", "lacking"),
    [
        ("Review: {}\nSentiment:", "Good.", ("Review: ", "\nSentiment:")),
        ("Review: {}\nSentiment:", "Review: Good.\nSentiment:", None),
        ("{}\n\n###\n\n", "Good.\n\n###", ("", "\n\n###\n\n")),
        ("What is {} for?", "Good.", None),
        ("{}\n", "Good.", None),
    ],
)
def test_only_headings_and_separators_count_as_lacking(asked, prompt, lacking):
    assert lacking_around([asked.format(each) for each in ("one", "two.", "3")], prompt) == lacking


def test_a_file_that_is_sorted_by_label_gives_a_row_of_each():
    given = [{"prompt": f"{label} {number}", "completion": label} for label in "xyz" for number in range(40)]
    assert [(row.answer, row.number) for row in training_rows(given).rows[:4]] == [
        ("x", 1),
        ("y", 41),
        ("z", 81),
        ("x", 2),
    ]


@pytest.mark.parametrize("flag", [{"weight": 0}, {"loss": False}, {"train": False}])
def test_a_turn_that_is_kept_out_of_the_loss_is_not_scored(flag):
    (row,) = training_rows([{"messages": chat("Q", "Rude.", **flag) + chat("Be kind.", "Kind.", weight=1)}]).rows
    assert (row.question, row.answer, [each["content"] for each in row.history]) == (
        "Be kind.",
        "Kind.",
        ["Q", "Rude."],
    )

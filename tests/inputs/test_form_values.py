"""What is typed is what runs."""

import pytest

from workbench.schema.errors import WorkbenchError
from workbench.web.form_values import FormValues, LaneValues, from_settings, to_case


@pytest.mark.parametrize(
    ("boxes", "more", "lane", "words"),
    [
        ({}, "messages: [{role: user, content: Bye}]", LaneValues(), "The prompt box is filled"),
        ({"temperature": "0"}, "temperature: 1", LaneValues(), "`temperature` is set both"),
        ({}, "system: A", LaneValues("B"), "every lane has its own"),
        ({}, "lanes: [{}]", LaneValues("B"), "`lanes` is set both"),
        ({}, "", LaneValues("B", overrides="system: A"), "settings of lane 1"),
    ],
)
def test_yaml_never_silently_beats_a_box(boxes, more, lane, words):
    with pytest.raises(WorkbenchError, match=words):
        to_case(FormValues({"model": "m", "prompt": "Hi"} | boxes, more, [lane]))


@pytest.mark.parametrize(
    ("given", "box", "runs"), [("auto", "", None), ("float16", "float16", "float16"), ("fp16", "", "float16")]
)
def test_a_dropdown_gets_only_values_that_it_offers(given, box, runs):
    form = from_settings({"model": "m", "prompt": "Hi", "dtype": given})
    assert (form.boxes["dtype"], to_case(form).dtype) == (box, runs)

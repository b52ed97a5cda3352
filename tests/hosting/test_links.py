import base64
import random
import zlib
from contextlib import suppress
from urllib.parse import parse_qs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench import Case, WorkbenchError
from workbench.web.hosting.links import case_in, query_for


def opened(query):
    return case_in(parse_qs(query)["case"][0])


def packed(data):
    return "z." + base64.urlsafe_b64encode(zlib.compress(data)).decode()


@given(st.text(min_size=1).filter(str.strip), st.lists(st.none() | st.text(), max_size=3))
def test_a_link_opens_the_case_that_it_was_made_from(prompt, systems):
    case = Case(model="a/b", prompt=prompt, temperature=0.7, lanes=[{"system": each} for each in systems])
    assert opened(query_for(case)) == case


def test_a_link_can_be_written_by_hand():
    assert opened("case={model: a/b, prompt: Hello}") == Case(model="a/b", prompt="Hello")


def test_no_link_names_a_key_in_either_direction():
    served = {"model": "m", "prompt": "p", "endpoint": "https://one.test", "api_key_env": "MY_KEY"}
    case = Case(**served, lanes=[{"api_key_env": "OTHER_KEY"}])
    value = parse_qs(query_for(case))["case"][0]
    assert b"KEY" not in zlib.decompress(base64.urlsafe_b64decode(value[2:] + "=="))
    assert "KEY" not in case_in(case.model_dump_json()).model_dump_json()
    with pytest.raises(WorkbenchError, match="must hold no key"):
        case_in("{model: m, prompt: p, api_key: secret}")


def test_long_cut_and_swollen_links_are_refused():
    with pytest.raises(WorkbenchError, match="too long for a link"):
        query_for(Case(model="m", prompt=random.Random(0).randbytes(9_000).hex()))
    with pytest.raises(WorkbenchError, match="cut or damaged"):
        case_in(packed(b"{model: m, prompt: p}")[:-8])
    with pytest.raises(WorkbenchError, match="unpacks to over the limit"):
        case_in(packed(b" " * 2**22))


@given(st.text() | st.text().map("z.".__add__) | st.binary().map(packed))
def test_any_link_gives_a_case_or_our_error(value):
    with suppress(WorkbenchError):
        assert isinstance(case_in(value), Case)

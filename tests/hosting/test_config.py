import pytest

from workbench import WorkbenchError
from workbench.policy.public import PublicPolicy
from workbench.web.hosting.config import read_server_config


def test_a_plain_start_is_private():
    assert read_server_config().access.public is None


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        ({"public": True}, {}),
        ({"share": True}, {}),
        ({}, {"SPACE_ID": "team/space", "WORKBENCH_PUBLIC": "0"}),
        ({}, {"GRADIO_SHARE": "True"}),
        ({}, {"WORKBENCH_PUBLIC": "yes"}),
    ],
)
def test_public_mode_comes_with_every_way_of_sharing(flags, variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert read_server_config(**flags).access.public == PublicPolicy()
    assert PublicPolicy().endpoints == ()
    with pytest.raises(WorkbenchError, match="never runs remote code"):
        read_server_config(**flags, trust_remote_code=True)


def test_variables_set_what_flags_set_and_flags_win(monkeypatch):
    monkeypatch.setenv("WORKBENCH_MODELS", "a/*, b/c@v1\nd")
    monkeypatch.setenv("WORKBENCH_MAX_MODEL_GB", "0.5")
    monkeypatch.setenv("WORKBENCH_ENDPOINTS", "https://one.test")
    monkeypatch.setenv("WORKBENCH_LOGIN", "team:a, b:c\nguest:d")
    owner = read_server_config(public=True)
    assert owner.access.public == PublicPolicy(("a/*", "b/c@v1", "d"), 0.5, ("https://one.test/v1",))
    assert owner.logins == [("team", "a, b:c"), ("guest", "d")]
    assert "b:c" not in repr(owner)
    assert read_server_config(public=True, models=["e/f"], max_model_gb=2).access.public.models == ("e/f",)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"models": ["a/*"], "public": False}, "only in public mode"),
        ({"models": ["https://hub.test/a/b"]}, "should be a Hub id"),
        ({"models": ["/no/such/folder"]}, "not a folder"),
        ({"max_model_gb": 0}, "above 0"),
        ({"max_model_gb": float("nan")}, "above 0"),
        ({"endpoints": ["ftp://one.test"]}, "should be a URL"),
        ({"logins": ["team"]}, "USER:PASSWORD"),
    ],
)
def test_a_slip_stops_the_start(flags, words):
    with pytest.raises(WorkbenchError, match=words):
        read_server_config(**{"public": True} | flags)


def test_an_open_server_beyond_loopback_gets_a_password(monkeypatch):
    made = [read_server_config(host=host).logins for host in ("0.0.0.0", "[::]", "box.test")]
    assert len({password for ((_, password),) in made}) == 3
    assert not any(read_server_config(host=host).logins for host in ("127.0.0.1", "127.0.0.2", "localhost", "[::1]"))
    assert not read_server_config(public=True, host="0.0.0.0").logins
    assert read_server_config(logins=["a:b"], host="0.0.0.0").logins == [("a", "b")]
    monkeypatch.setenv("GRADIO_SERVER_NAME", "0.0.0.0")
    assert read_server_config().made_login

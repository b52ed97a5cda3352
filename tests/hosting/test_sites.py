"""Other sites do not get in, and one visitor does not crowd out the rest."""

import asyncio

import httpx
import pytest

from tests.support.deployment import SERVE, deployed, eventually
from tests.support.stub_server import HANG, chunk, stub_server
from tests.support.tab import Tab, until
from workbench.schema import limits
from workbench.web.hosting.visitors import LoginDelays


def status(server, **headers):
    return httpx.get(f"{server.address}/config", headers=headers, trust_env=False).status_code


def test_the_default_page_answers_only_loopback_and_listed_names(tmp_path):
    with deployed(tmp_path, *SERVE, "--allow-host", "bench.team.test") as server:
        assert (
            status(server, host="foreign.test", origin="http://foreign.test")
            == status(server, host="foreign.test")
            == 403
        )
        assert [status(server, origin=each) for each in ("http://localhost:3000", "null", "http://x.test")] == [403] * 3
        # Itself, an SSH tunnel, and a proxy that keeps Host or replaces it.
        assert status(server, origin=server.address) == 200
        assert status(server, host="localhost:9999", origin="http://localhost:9999") == 200
        assert status(server, host="bench.team.test", origin="https://bench.team.test") == 200
        assert status(server, origin="https://bench.team.test") == 200


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    with (
        stub_server(lambda _: [chunk("So"), HANG]) as stub,
        deployed(tmp_path_factory.mktemp("public"), *SERVE, "--public", "--allow-endpoint", stub.url) as server,
    ):
        yield server, stub


def test_a_public_page_takes_any_host_and_no_foreign_origin(public):
    assert status(public[0], host="a.hf.space", origin="https://a.hf.space") == 200
    assert status(public[0], host="a.hf.space", origin="https://foreign.test") == 403


def test_one_visitors_runs_are_limited(public):
    server, stub = public
    settings = {"endpoint": stub.url, "model": "served"}
    with Tab(server.address) as flooder, Tab(server.address) as other:
        for _ in range(12):
            flooder.start(**settings)
        eventually(lambda: len(stub.requests) >= limits.PUBLIC_BROWSER_RUNS)
        assert "as many runs going as one visitor may" in flooder.run(**settings).refusal
        until(other.start(**settings), lambda seen: seen.ids.get(0))
        assert len(stub.requests) == limits.PUBLIC_BROWSER_RUNS + 1


def test_one_visitors_uploads_are_limited(public):
    with Tab(public[0].address) as flooder, Tab(public[0].address) as other:
        assert [flooder.upload(bytes([number]) * 31 * 2**20).status_code for number in range(5)] == [200] * 4 + [429]
        assert other.upload(b"{}").status_code == 200


def test_wrong_logins_wait_ever_longer(monkeypatch):
    waits, delays = [], LoginDelays()
    monkeypatch.setattr("workbench.web.hosting.visitors.monotonic", lambda: 0.0)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds, sleep=asyncio.sleep: waits.append(seconds) or sleep(0))
    for address in ["a"] * 5 + ["b"]:
        asyncio.run(delays.wait(address))
    assert waits == [0, 0.25, 0.75, 1.75, 3.75, 0]

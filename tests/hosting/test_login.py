from tests.support.deployment import SERVE, deployed
from tests.support.tab import Tab


def test_a_login_guards_the_page_and_every_call(tmp_path):
    with deployed(tmp_path, *SERVE, WORKBENCH_LOGIN="team:open sesame") as server, Tab(server.address) as tab:
        (folder,), http = server.temporary.glob("workbench-*"), tab.http

        def statuses():
            event = {"data": [], "fn_index": 0, "session_hash": "mine"}
            answers = [http.get("/config"), http.post("/gradio_api/queue/join", json=event), tab.upload(b"x")]
            return [each.status_code for each in (*answers, tab.call("arrive"), http.post("/workbench/news", json={}))]

        assert http.post("/login", data={"username": "team", "password": "wrong"}).status_code == 400
        assert statuses() == [401] * 5
        http.post("/login", data={"username": "team", "password": "open sesame"}).raise_for_status()
        assert statuses() == [200] * 5
    assert "sesame" not in server.log.read_text()
    assert not folder.exists()

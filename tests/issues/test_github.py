import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from typer.testing import CliRunner

from tests.support.reports import case, told
from workbench.cli.commands import app
from workbench.inputs.issues import github
from workbench.schema.errors import WorkbenchError

ADDRESS, PATH = "https://github.com/o/r/issues/7", "/repos/o/r/issues/7"
COMMENTS = f"{PATH}/comments?per_page=100&page=1"
ISSUE = {"title": "It loops", "body": None, "user": {"login": "kim"}, "comments": 2}


def comment(login, body):
    return {"user": {"login": login}, "body": body}


@pytest.fixture
def api(monkeypatch):
    """Answers by path: a document, or a path to redirect to. `seen` holds each request's path and key."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers.get("Authorization")))
            answer = server.answers.get(self.path)
            self.send_response(404 if answer is None else 301 if isinstance(answer, str) else 200)
            self.send_header("Location", f"{origin}{answer}" if isinstance(answer, str) else "")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.seen, origin = {}, [], f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(github, "API", origin)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("text", [ADDRESS, f" <{ADDRESS}#issuecomment-1>\n", "github.com/o/r/issues/7/"])
def test_an_issues_address_is_known(text):
    assert github.issue_address(text) == ADDRESS


@pytest.mark.parametrize(
    "text", [f"See {ADDRESS}", ADDRESS.replace(".com", ".com.example"), ADDRESS.replace("/r/", "/../"), f"{ADDRESS} x"]
)
def test_other_text_is_no_address(text):
    assert github.issue_address(text) is None


def test_an_issue_is_fetched_with_its_comments_and_no_key(api, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    comments = [comment("lee", "Try `ollama run other:1b`"), comment("kim", "ollama run mine:7b")]
    api.answers |= {PATH: "/repositories/1", "/repositories/1": ISSUE, COMMENTS: comments}
    made = json.loads(CliRunner().invoke(app, ["import", ADDRESS, "--json"]).stdout)
    assert (made["model"], made["reported"]["symptom"]) == ("mine:7b", "It loops")
    assert {key for _, key in api.seen} == {None}


def test_someone_elses_run_is_not_the_reporters(api):
    api.answers |= {PATH: ISSUE, COMMENTS: [comment("lee", "ollama run other:1b")]}
    text = "# My model loops\n" + github.fetch_issue(ADDRESS)
    assert ("model" in case(text), "Other people's comments" in told(text, "Ignored")) == (False, True)


def test_an_address_in_the_text_is_not_fetched(api):
    assert (CliRunner().invoke(app, ["import", "-"], input=ADDRESS).exit_code, api.seen) == (2, [])


@pytest.mark.parametrize(
    ("answer", "words"), [(None, "no such public issue"), ([], "not an issue"), (PATH, "redirecting")]
)
def test_a_failed_fetch_says_why(api, answer, words):
    api.answers[PATH] = answer
    with pytest.raises(WorkbenchError, match=words):
        github.fetch_issue(ADDRESS)


def test_a_redirect_out_of_the_api_is_not_followed(api, monkeypatch):
    monkeypatch.setattr(github, "API", f"{github.API}/api")
    api.answers |= {f"/api{PATH}": "/elsewhere", "/elsewhere": ISSUE}
    with pytest.raises(WorkbenchError, match="status 301"):
        github.fetch_issue(ADDRESS)
    assert len(api.seen) == 1

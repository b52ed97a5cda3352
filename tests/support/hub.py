"""A Hub on loopback, which notes what it is asked for."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from huggingface_hub import constants

COMMIT = "c0ffee" + "0" * 34


class _Handler(BaseHTTPRequestHandler):
    """Repositories named `gated` and `private` open only to a token."""

    def do_GET(self):
        hub, token = self.server, self.headers.get("Authorization")
        hub.tokens.add(token)
        hub.asked.append(self.path)
        parts = self.path.split("?")[0].removeprefix("/api/models").strip("/").split("/")
        folder = hub.repositories.get(parts[1])
        if folder is None or (parts[1] == "private" and not token):
            return self.answer(401, error="RepoNotFound")
        if parts[3:] and parts[3] not in ("main", "v1", COMMIT):
            return self.answer(404, error="RevisionNotFound")
        if self.path.startswith("/api/models/"):
            sizes = {"other.safetensors": 1} | {file.name: file.stat().st_size for file in Path(folder).iterdir()}
            files = [{"rfilename": name, "size": size if hub.lists_sizes else None} for name, size in sizes.items()]
            info = {"id": "/".join(parts[:2]), "sha": COMMIT, "siblings": files, "gated": parts[1] == "gated"}
            return self.answer(200, json.dumps(info).encode())
        if parts[1] == "gated" and not token:
            return self.answer(403, error="GatedRepo")
        if self.command == "GET":
            hub.fetched.append(parts[4])
        return self.answer(200, Path(folder, parts[4]).read_bytes())

    do_HEAD = do_GET

    def answer(self, status, body=b"", error=None):
        self.send_response(status)
        headers = {"Content-Length": len(body), "ETag": hashlib.sha1(body).hexdigest(), "X-Repo-Commit": COMMIT}
        for name, value in (headers | ({"X-Error-Code": error} if error else {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self, repositories):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories, self.fetched, self.tokens, self.lists_sizes = repositories, [], set(), True
        self.asked = []
        self.address = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def unplug(self):
        self.shutdown()
        self.server_close()


@contextmanager
def hub_of(repositories, cache, monkeypatch):
    """`repositories` holds a folder for each name, under any owner."""
    hub = Hub(repositories)
    monkeypatch.setattr(constants, "ENDPOINT", hub.address)
    template = hub.address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    try:
        yield hub
    finally:
        hub.unplug()

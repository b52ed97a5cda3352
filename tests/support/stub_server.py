"""An OpenAI-compatible server on loopback, which answers as a test tells it to, and frames in real servers' shapes."""

import json
import select
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HEALTHY = ["Start", "with", "the", "old", "town", ",", "then", "cross", "the", "river", "for", "the", "view", "."]
DONE = b"data: [DONE]\n\n"
HANG, CUT = object(), object()


@dataclass
class Status:
    code: int
    body: object = ""
    headers: dict = field(default_factory=dict)


def event(document):
    return b"data: " + json.dumps(document, ensure_ascii=False).encode(errors="surrogateescape") + b"\n\n"


def entry(token, logprob=-0.5, top=(), **more):
    data = list(token.encode(errors="surrogateescape"))
    return {"token": token, "logprob": logprob, "bytes": data, "top_logprobs": list(top)} | more


def chunk(text="", entries=None, *, part="content", **choice):
    logprobs = {"content": entries} if entries else None
    return {"choices": [{"index": 0, "delta": {part: text}, "logprobs": logprobs, "finish_reason": None} | choice]}


def ending(reason="stop", prompt_tokens=None, completion_tokens=None):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    return [chunk(finish_reason=reason), {"choices": [], "usage": usage}, DONE]


def prompt_words(body):
    """Stands in for the prompt's tokens."""
    if isinstance(body.get("prompt"), list):
        return body["prompt"]
    return (body.get("prompt") or " ".join(f"<{m['role']}> {m['content']}" for m in body["messages"])).split()


def saying(body, pieces, *, logprob=..., counts=True, prompt_ids=None):
    """A whole answer to `body`, streamed or not. With `logprob` left out, it has none."""
    kept = pieces[: body.get("max_tokens")]
    reason, usage = "length" if kept != pieces else "stop", (len(prompt_words(body)), len(kept)) if counts else ()
    entries = [None if logprob is ... else [entry(piece, logprob)] for piece in kept]
    if body["stream"]:
        opening = chunk() | {"prompt_token_ids": prompt_ids}
        return [opening, *map(chunk, kept, entries), *ending(reason, *usage)]
    whole = chunk("".join(kept), [each for row in entries for each in row or []], finish_reason=reason)
    whole["choices"][0]["message"] = whole["choices"][0].pop("delta")
    return Status(200, whole | {"usage": ending(reason, *usage)[1]["usage"]})


def healthy(body, **options):
    return saying(body, [f" {word}" for word in HEALTHY], **options)


def collapsed(body, **options):
    return saying(body, ["!"] * 8000, **options)


class Stub(ThreadingHTTPServer):
    """`answer` takes a request's body and gives a `Status` or what to stream: documents, bytes, pauses, events, "
    "HANG, CUT."""

    daemon_threads, request_queue_size = True, 64

    def __init__(self, answer, routes):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.routes, self.url = answer, routes, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.keys, self.paths = [], [], []
        self.hung, self.left = threading.Event(), threading.Event()


@contextmanager
def stub_server(answer, *, models=("served",), owner="someone", **routes):
    cards = [{"id": name, "owned_by": owner, "root": name} for name in models]
    with Stub(answer, {"/v1/models": {"data": cards}} | {f"/{path}": each for path, each in routes.items()}) as stub:
        threading.Thread(target=stub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield stub
        finally:
            stub.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        stub, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        stub.keys.append(self.headers.get("Authorization"))
        if not self.path.endswith("/completions"):
            return self._whole(Status(200, stub.routes[self.path]) if self.path in stub.routes else Status(404))
        stub.paths.append(self.path)
        stub.requests.append(request := json.loads(body))
        answer = stub.answer(request)
        with suppress(OSError):
            return self._whole(answer) if isinstance(answer, Status) else self._stream(answer)
        return stub.left.set()

    do_GET = do_POST

    def _whole(self, status):
        data = status.body if isinstance(status.body, str | bytes) else json.dumps(status.body)
        data = data.encode() if isinstance(data, str) else data
        self._head(status.code, {"Content-Length": len(data), "Content-Type": "application/json"} | status.headers)
        self.wfile.write(data)

    def _stream(self, parts):
        self._head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for part in parts:
            if part is CUT:
                return
            if isinstance(part, threading.Event):
                part.wait(60)
                continue
            if part is HANG:
                self.server.hung.set()
            if part is HANG or isinstance(part, float):
                if select.select([self.connection], [], [], 60 if part is HANG else part)[0]:
                    raise ConnectionError
                continue
            data = part if isinstance(part, bytes) else event(part)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _head(self, code, headers):
        self.close_connection = True
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass

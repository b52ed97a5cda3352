from tests.server.conftest import stub  # noqa: F401
from tests.support.stub_server import saying

GOOD, BANGS = ["The", " capital", " is", " Paris", "."], ["!"] * 64


def asked(body):
    return body["messages"][-1]["content"]


def answering(pick):
    """A server that gives the pieces that `pick` chooses for a request."""
    return lambda body: saying(body, pick(body))


def on(server, **settings):
    return {"endpoint": server.url, "model": "served", "temperature": 0} | settings

"""Lanes share a quantized model's layers, so nothing may leave a trace on them."""

from bitsandbytes.nn import Linear4bit

from tests.support import models
from tests.support.stock import lane


def test_packed_weights_are_never_asked_for_their_state(quantizable, tmp_path, monkeypatch):
    """With AVX-512 bitsandbytes repacks them on first use, and unpacks them wrongly for `state_dict()`."""
    settings, asked = {"quantization": "nf4", "temperature": 0}, []
    adapter, first = models.adapter(tmp_path, quantizable), lane(quantizable, **settings)
    monkeypatch.setattr(Linear4bit, "_save_to_state_dict", lambda *arguments: asked.append(arguments))
    assert lane(quantizable, adapter=adapter, **settings).finish != "error"
    assert (lane(quantizable, **settings).tokens.id, len(asked)) == (first.tokens.id, 0)
